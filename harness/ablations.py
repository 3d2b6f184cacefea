"""The papers' ablations, read from the TOML file beside each method."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from harness.discovery import discover
from harness.errors import HarnessError


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class AblationRow(_Entry):
    label: str
    settings: dict[str, Any]  # of the method; those not named keep the preset's values
    mean: float | None = None  # as published


class Ablation(_Entry):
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


def _read(path: Path, method: str) -> list[Ablation]:
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8")).get("ablations", [])
        return [Ablation.model_validate(entry | {"method": method}) for entry in entries]
    except ValidationError as error:
        first = error.errors()[0]
        raise HarnessError(f"Fix the ablations in {path}: {first['loc'][-1]}: {first['msg']}.") from error
    except (ValueError, TypeError) as error:
        raise HarnessError(f"Fix the ablations in {path}, laid out as in docs/ablations.md: {error}.") from error


def ablations() -> dict[str, Ablation]:
    """Of every method, by name."""
    found: dict[str, Ablation] = {}
    for method, plugin in discover("method").items():
        path = plugin.path.with_suffix(".toml")
        for ablation in _read(path, method) if path.is_file() else []:
            if (first := found.setdefault(ablation.name, ablation)) is not ablation:
                raise HarnessError(f"{first.method} and {method} both have an ablation {ablation.name}. Rename one.")
    return found
