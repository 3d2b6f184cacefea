"""What a user asks `run` for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.contracts.backbone import Backbone
from harness.data.dataset import Dataset
from harness.discovery import Kind, Plugin, discover, find
from harness.errors import HarnessError, unknown

MOST_SEEDS = 1_000
RECIPES = ("backbone", "method")

Names = str | Sequence[str]
Source = str | Path | Dataset


def listed(value: Source | Sequence[Source] | None) -> list[Any]:
    """One item, several, or a comma list, as a list."""
    if isinstance(value, str):
        return [value] if Path(value).is_dir() else list(dict.fromkeys(filter(None, map(str.strip, value.split(",")))))
    if isinstance(value, Sequence):
        return [item for each in value for item in listed(each)]
    return [] if value is None else [value]


def plugins(kind: Kind, names: Names | None) -> list[Plugin]:
    chosen = listed(names)
    found = (plugin for name in chosen for plugin in (discover(kind).values() if name == "all" else [find(kind, name)]))
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Request:
    method: Names | None = None
    protocol: Names = "linear-probe"
    backbone: Names | None = None
    checkpoint: Path | None = None
    encoder: type[Backbone] | None = None
    name: str | None = None
    recipe: str = "backbone"
    dataset: Source | Sequence[Source] | None = None
    pretrain_data: Source | None = None
    data: Path | None = None
    up_axis: str = "y"
    preset: str | None = None
    seeds: int | None = None
    pretrain_seeds: int = 1
    settings: dict[str, Any] = field(default_factory=dict)
    results: Path = Path("results")
    device: str | None = None
    precision: str | None = None
    compile: str = "auto"
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for option, count in (("--seeds", self.seeds), ("--pretrain-seeds", self.pretrain_seeds)):
            if count is not None and not 1 <= count <= MOST_SEEDS:
                raise HarnessError(f"{option} must be between 1 and {MOST_SEEDS:,}, not {count}.")
        if file := next((path for path in (self.results, *self.results.parents) if path.is_file()), None):
            raise HarnessError(f"--results needs a folder, and {file} is a file.")
        if self.recipe not in RECIPES:
            raise unknown("recipe", self.recipe, RECIPES)
        has_weights = self.checkpoint is not None or self.encoder is not None
        if self.checkpoint is not None and self.encoder is not None:
            raise HarnessError("Score a checkpoint and an encoder in separate runs, as each takes the name.")
        if self.name is not None and not has_weights:
            raise HarnessError("--name is the name to score a --checkpoint under. Add one, or leave it out.")
        if not listed(self.method):
            if not has_weights:
                methods = ", ".join(discover("method"))
                raise HarnessError(f"Name a --method or a --checkpoint. Choose a method from: {methods}, all.")
            if self.pretrain_seeds > 1 or self.pretrain_data is not None:
                option = "--pretrain-seeds" if self.pretrain_seeds > 1 else "--pretrain-data"
                raise HarnessError(f"A checkpoint is already pretrained. Leave out {option}, or add a --method.")
        if not listed(self.protocol):
            raise HarnessError(f"Name a --protocol. Choose from: {', '.join(discover('protocol'))}, all.")
