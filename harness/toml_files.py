"""Facts kept as TOML, such as published figures and ablations. Users write these files too."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from harness.errors import HarnessError


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


@contextmanager
def reading(path: Path, page: str = "report") -> Iterator[dict[str, Any]]:
    """The file's content. A fault met while using it names the file, and the `page` of the manual on its layout."""
    try:
        yield tomllib.loads(path.read_text(encoding="utf-8"))
    except ValidationError as error:
        first = error.errors()[0]
        raise HarnessError(f"Fix {path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise HarnessError(f"Fix {path}, laid out as in docs/{page}.md: {error}.") from error
