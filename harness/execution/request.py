"""What a user asks `run` or `sweep` for."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from harness.backbones.base import Backbone
from harness.data.dataset import Dataset
from harness.errors import HarnessError, unknown
from harness.plugins.discovery import Kind, Plugin, discover, find
from harness.runs.overrides import describe_changes, spelt

MOST_SEEDS = 1_000
# Each count's least and greatest value.
LIMITS = {
    "seeds": (1, MOST_SEEDS),
    "pretrain_seeds": (1, MOST_SEEDS),
    "jobs": (1, 1_000),
    "threads": (1, 1_000),
    "gpus": (0, 64),
    "time_limit": (1, 100_000),
}
RECIPES = ("backbone", "method")
EXECUTORS = ("local", "slurm")
FOR_SLURM = ("partition", "account", "gpus", "time_limit", "sbatch", "detach")
# These say where jobs run and are stored, not which.
PLACING = ("results", "device", "compile", "tensorboard", "jobs", "threads", "executor", *FOR_SLURM)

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


def _option(name: str) -> str:
    return "--set" if name == "settings" else f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Request:
    method: Names | None = None
    protocol: Names | None = None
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
    device: Names | None = None
    precision: str | None = None
    compile: str = "auto"
    deterministic: bool = False
    tensorboard: bool = False
    jobs: int | None = None
    threads: int | None = None
    executor: str = "local"
    partition: str | None = None
    account: str | None = None
    gpus: int | None = None
    time_limit: int | None = None
    sbatch: dict[str, str] = field(default_factory=dict)
    detach: bool = False
    ablation: Names | None = None
    grid: dict[str, Any] = field(default_factory=dict)
    default_dataset: str | None = None  # an ablation's, in place of the protocol's own

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            if (count := getattr(self, name)) is not None and not least <= count <= most:
                raise HarnessError(f"{_option(name)} must be between {least} and {most:,}, not {count}.")
        if file := next((path for path in (self.results, *self.results.parents) if path.is_file()), None):
            raise HarnessError(f"--results needs a folder, and {file} is a file.")
        if self.recipe not in RECIPES:
            raise unknown("recipe", self.recipe, RECIPES)
        self._check_subject()
        self._check_placing()

    def _check_subject(self) -> None:
        has_weights = self.checkpoint is not None or self.encoder is not None
        if self.checkpoint is not None and self.encoder is not None:
            raise HarnessError("Score a checkpoint and an encoder in separate runs, as each takes the name.")
        if self.name is not None and not has_weights:
            raise HarnessError("--name is the name to score a --checkpoint under. Add one, or leave it out.")
        if listed(self.ablation):
            if self.method or has_weights:
                raise HarnessError("An ablation names its own method. Leave out --method and --checkpoint.")
        elif not listed(self.method):
            if not has_weights:
                methods = ", ".join(discover("method"))
                raise HarnessError(f"Name a --method or a --checkpoint. Choose a method from: {methods}, all.")
            if self.pretrain_seeds > 1 or self.pretrain_data is not None:
                option = "--pretrain-seeds" if self.pretrain_seeds > 1 else "--pretrain-data"
                raise HarnessError(f"A checkpoint is already pretrained. Leave out {option}, or add a --method.")
        if self.protocol is not None and not listed(self.protocol):
            raise HarnessError(f"Name a --protocol. Choose from: {', '.join(discover('protocol'))}, all.")

    def _check_placing(self) -> None:
        if self.executor not in EXECUTORS:
            raise unknown("executor", self.executor, EXECUTORS)
        if self.executor != "slurm" and (given := [name for name in FOR_SLURM if name in self._given()]):
            raise HarnessError(f"{_option(given[0])} is for Slurm. Add --executor slurm, or leave it out.")
        # Each becomes a comment line of a shell script.
        for key, value in {"partition": self.partition, "account": self.account, **self.sbatch}.items():
            if not re.fullmatch(r"[a-z][a-z_-]*", key) or not str(value).isprintable():
                raise HarnessError(f"{key}={value!r} is not an option of sbatch. One is mem=32G.")
        in_memory = self.encoder or any(
            isinstance(each, Dataset) for each in (*listed(self.dataset), self.pretrain_data)
        )
        if in_memory and (self.executor == "slurm" or (self.jobs or len(listed(self.device))) > 1):
            raise HarnessError(
                "Other processes cannot see a dataset or encoder that is a Python object. "
                "Save the shapes to a folder and the encoder under methods/, or run one job at a time."
            )

    def _given(self) -> dict[str, Any]:
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self)}
        return {
            name: value
            for name, (value, default) in values.items()
            if value is not default and value not in (default, {})
        }

    def command(self, without: Sequence[str] = ()) -> str:
        """As it would be typed."""
        words = ["sweep", *listed(self.ablation)] if self.ablation or self.grid else ["run"]
        for name, value in self._given().items():
            if name == "ablation" or name in without:
                continue
            if name == "grid":
                value = {
                    key: each if isinstance(each, str) else [_bracketed(v) for v in each] for key, each in value.items()
                }
            if isinstance(value, Mapping):
                words += [word for pair in describe_changes(value) for word in (_option(name), pair)]
            elif value is True:
                words.append(_option(name))
            else:
                named = (each.name if isinstance(each, Dataset | type) else each for each in listed(value))  # type: ignore[union-attr]
                words += [_option(name), ",".join(map(str, named))]
        return f"python -m harness {shlex.join(words)}"


def _bracketed(value: Any) -> str:
    return f"[{spelt(value)}]" if isinstance(value, list | tuple) else spelt(value)
