"""The TOML file beside a method: its paper's figures and ablations."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from harness.errors import HarnessError
from harness.plugins.discovery import discover

CLAIM_SIGN = "@"


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """A TOML file's content. A fault met while using it becomes an error that names the file."""
    try:
        yield tomllib.loads(path.read_text(encoding="utf-8"))
    except ValidationError as error:
        first = error.errors()[0]
        raise HarnessError(f"Fix {path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise HarnessError(f"Fix {path}, whose layout is not as the manual shows: {error}.") from error
    except OSError as error:
        raise HarnessError(f"Cannot read {path}: {error.strerror}.") from error


class Figure(Entry):
    """One published number."""

    method: str
    backbone: str
    protocol: str
    dataset: str
    setting: str
    metric: str
    selection: Literal["best", "last"]
    mean: float
    std: float | None = None
    n: int | None = None  # None where the paper does not say
    spread: str = "seeds"
    pretrain_data: str | None = None
    hardware: str = ""
    precision: Literal["", "float32", "bfloat16", "float16"] = ""
    paper: str
    where: str  # the table or section
    rule: str  # how the paper chose the number, in words
    note: str = ""  # any doubt about the number
    misprint: str = ""  # why the number is probably a misprint, which rules out a verdict
    rivals: dict[str, float] = Field(default_factory=dict)  # other methods' figures that a verdict must tell it from
    differences: tuple[str, ...] = ()  # how all our runs differ from the paper's; these rule out a verdict
    departures: tuple[str, ...] = ()  # likewise, but they leave the verdict standing
    accepted: tuple[str, ...] = ()  # patterns of a run's differences that leave the verdict standing
    # Patterns of differences that the paper's run has too, and what to say without one.
    needs: dict[str, str] = Field(default_factory=dict)

    @property
    def source(self) -> str:
        return f"{self.paper}, {self.where}"

    @property
    def subject(self) -> tuple[str, ...]:
        """What a score must share with the figure to stand beside it."""
        return self.backbone, self.protocol, self.dataset, self.setting, self.metric, self.selection


class AblationRow(Entry):
    label: str
    settings: dict[str, Any]  # of the method; those not named keep the preset's values
    mean: float | None = None  # as published


class Ablation(Entry):
    name: str
    method: str
    title: str
    where: str = ""  # the paper's table
    backbone: str
    protocol: str
    dataset: str
    setting: str  # the reading that the paper prints
    note: str = ""
    rows: list[AblationRow] = Field(min_length=1)

    @property
    def keys(self) -> set[str]:
        return {key for row in self.rows for key in row.settings}


class Published(NamedTuple):
    name: str = ""  # as tables display it
    figures: tuple[Figure, ...] = ()
    ablations: tuple[Ablation, ...] = ()


def read_published(path: Path, method: str) -> Published:
    """A method's TOML file. A figure inherits the keys of its `[[published.tables]]` entry, and of `[published]`."""
    with reading(path) as content:
        shared, owner = content.get("published", {}), {"method": method}
        merged = (shared | table | own for table in shared.get("tables", []) for own in table.get("figures", [{}]))
        figures = ({key: each[key] for key in each.keys() - {"tables", "figures"}} for each in merged)
        return Published(
            str(content.get("name", "")),
            tuple(Figure.model_validate(each | owner) for each in figures),
            tuple(Ablation.model_validate(each | owner) for each in content.get("ablations", [])),
        )


def claimed_method(name: str) -> str:
    """The method whose figures apply. Imported weights claim one by the name `METHOD@LABEL`."""
    return name.partition(CLAIM_SIGN)[0]


def figure_files() -> dict[str, Path]:
    """The TOML file of each method that can be run from the current folder."""
    paths = {name: plugin.path.with_suffix(".toml") for name, plugin in discover("method").items()}
    return {name: path for name, path in paths.items() if path.is_file()}


def ablations() -> dict[str, Ablation]:
    """The ablations of every method that can be run from the current folder, by name."""
    found: dict[str, Ablation] = {}
    for method, path in figure_files().items():
        for ablation in read_published(path, method).ablations:
            if (first := found.setdefault(ablation.name, ablation)) is not ablation:
                raise HarnessError(f"{first.method} and {method} both have an ablation {ablation.name}. Rename one.")
    return found
