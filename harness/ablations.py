"""The papers' ablations, read from the TOML file beside each method."""

from pathlib import Path
from typing import Any

from pydantic import Field

from harness.errors import HarnessError
from harness.plugins.discovery import discover
from harness.toml_files import Entry, reading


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


def _read(path: Path, method: str) -> list[Ablation]:
    with reading(path, "ablations") as content:
        return [Ablation.model_validate(entry | {"method": method}) for entry in content.get("ablations", [])]


def ablations() -> dict[str, Ablation]:
    """Of every method, by name."""
    found: dict[str, Ablation] = {}
    for method, plugin in discover("method").items():
        path = plugin.path.with_suffix(".toml")
        for ablation in _read(path, method) if path.is_file() else []:
            if (first := found.setdefault(ablation.name, ablation)) is not ablation:
                raise HarnessError(f"{first.method} and {method} both have an ablation {ablation.name}. Rename one.")
    return found
