"""What a user asks `run` or `sweep` for. Each option is declared here once, for the command line and for Python."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from harness.errors import HarnessError, unknown
from harness.plugins.discovery import Kind, Plugin, discover, find
from harness.settings import assignments, spelt
from harness.words import split_names

DEFAULT_PROTOCOL = "linear-probe"
MOST_SEEDS = 1_000
Names = str | Sequence[str]
Source = Any  # a dataset's name, a folder, or a `Dataset`

# The options that say where jobs run and are stored, not which jobs there are.
FOR_SLURM = ("partition", "account", "gpus", "time_limit", "sbatch", "detach")
PLACING = ("results", "device", "compile", "tensorboard", "jobs", "threads", "executor", "accept_edits", *FOR_SLURM)


def option(typed: type, help: str, default: Any = None, metavar: str | None = None, **rules: Any) -> Any:
    """A field of `Request` that is also an option of the command line.

    `typed` is its type there: a `list` can be repeated, and a `dict` takes KEY=VALUE pairs.
    The rules are `choices`, and for a count its `limits`.
    """
    metadata = {"typed": typed, "help": help, "metavar": metavar or "|".join(rules.get("choices", ())) or None} | rules
    if typed is dict:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--set" if name == "settings" else f"--{name.replace('_', '-')}"


def listed(value: Any) -> list[Any]:
    """One item, several, or a comma list, as a list."""
    if isinstance(value, str):
        is_folder = value and Path(value).is_dir()  # whose name may hold a comma
        return [value] if is_folder else list(dict.fromkeys(split_names(value)))
    if isinstance(value, Sequence):
        return [item for each in value for item in listed(each)]
    return [] if value is None else [value]


def plugins(kind: Kind, names: Names | None) -> list[Plugin]:
    chosen = map(str, listed(names))
    found = (plugin for name in chosen for plugin in (discover(kind).values() if name == "all" else [find(kind, name)]))
    return list(dict.fromkeys(found))


def methods_and_protocols(method: Names | None, protocol: Names | None) -> tuple[list[Plugin], list[Plugin]]:
    """The plug-ins that a request runs. Their names are those that a setting's key may start with."""
    return plugins("method", method), plugins("protocol", protocol or DEFAULT_PROTOCOL)


@dataclass
class Request:
    method: Names | None = option(list, "A name, a comma list or all.", metavar="NAMES")
    protocol: Names | None = option(list, f"A name, a comma list or all. Default: {DEFAULT_PROTOCOL}.", metavar="NAMES")
    backbone: Names | None = option(list, "A name, a comma list or all. Default: the method's own.", metavar="NAMES")
    config: Path | None = option(Path, "A TOML file of options. Those on the command line win.", metavar="FILE")
    checkpoint: Path | None = option(Path, "Weights to score, ours or another repository's.", metavar="FILE")
    encoder: Any = None  # from Python only: a module to score with the weights that it has
    name: str | None = option(
        str, "The checkpoint's name in the tables. Default: the file's. METHOD@LABEL adds that paper's figures."
    )
    recipe: str = option(
        str, "Fine-tune all methods alike, or each as its own paper does.", "backbone", choices=("backbone", "method")
    )
    dataset: Source = option(list, "Names or folders to score on. Default: the protocol's own.", metavar="NAMES")
    split: str | None = option(
        str, "Where scores are taken. Default: test, or val for a grid.", choices=("val", "test")
    )
    pretrain_data: Source = option(str, "A name or a folder. Default: the method's own.")
    allow_overlap: bool = option(bool, "Pretrain even on shapes that are scored. The report says so.", False)
    data: Path | None = option(Path, "The folder of the benchmarks. Default: HARNESS_DATA.", metavar="DIR")
    up_axis: str | None = option(
        str, "Which way is up in your own clouds. Default: the files', or y.", metavar="[-]x|y|z"
    )
    columns: str | None = option(str, "The columns of your own clouds, such as id,x,y,z.", metavar="NAMES")
    preset: str | None = option(
        str, "Default: demo without data, small without a GPU.", choices=("demo", "small", "paper")
    )
    seeds: int | None = option(
        int, "Seeds or folds of each score. Default: 10, or 3 in the demo.", limits=(1, MOST_SEEDS)
    )
    pretrain_seeds: int = option(int, "Pretraining runs of each method.", 1, limits=(1, MOST_SEEDS))
    settings: dict[str, Any] = option(dict, "A method's KEY, backbone.KEY or PROTOCOL.KEY. See `list NAME`.")
    tag: Names | None = option(list, "Labels for these jobs, by which to choose them later.", metavar="NAMES")
    accept_edits: bool = option(bool, "Keep finished jobs, although the code has changed since they ran.", False)
    results: Path = option(Path, "Where records and weights go.", Path("results"), "DIR")
    device: Names | None = option(
        str, "cpu, cuda, mps, or a list such as cuda:0,cuda:1. Default: cuda if there is one."
    )
    precision: str | None = option(str, "Default: 16 bits on CUDA only.", choices=("float32", "bfloat16", "float16"))
    compile: str = option(str, "auto compiles long runs on CUDA.", "auto", choices=("auto", "always", "never"))
    deterministic: bool = option(bool, "Repeatable kernels on CUDA. Slower.", False)
    tensorboard: bool = option(bool, "Also log pretraining curves to TensorBoard.", False)
    jobs: int | None = option(int, "Jobs at a time, over the GPUs or cores. Default: what fits.", limits=(1, 1_000))
    threads: int | None = option(int, "CPU threads of each job. Default: its share of the cores.", limits=(1, 1_000))
    executor: str = option(str, "Run jobs here, or submit them.", "local", choices=("local", "slurm"))
    partition: str | None = option(str, "Slurm: the partition.")
    account: str | None = option(str, "Slurm: the account.")
    gpus: int | None = option(int, "Slurm: GPUs of each pretraining; other jobs take one. Default: 1.", limits=(0, 64))
    time_limit: int | None = option(
        int, "Slurm: when a job saves and is queued again. Default: 240.", metavar="MINUTES", limits=(1, 100_000)
    )
    sbatch: dict[str, str] = option(dict, "Slurm: any other option, such as mem=32G.")
    detach: bool = option(bool, "Slurm: return once the jobs are submitted.", False)
    dry_run: bool = option(bool, "Print the plan and the time that it will take here.", False)
    # Those of `sweep` alone.
    ablation: Names | None = None
    grid: dict[str, Any] = option(dict, "Values of a --set key. Several give every combination.", metavar="KEY=A,B")

    def __post_init__(self) -> None:
        for each in fields(self):
            value, rules = getattr(self, each.name), each.metadata
            if value is None:
                continue
            if rules.get("typed") in (Path, dict):
                setattr(self, each.name, Path(value).expanduser() if rules["typed"] is Path else dict(value))
            if "choices" in rules and value not in rules["choices"]:
                raise unknown(each.name, value, rules["choices"])
            if "limits" in rules:
                least, most = rules["limits"]
                if not (isinstance(value, int) and least <= value <= most):
                    raise HarnessError(f"{flag(each.name)} must be between {least} and {most:,}, not {value!r}.")
        if file := next((path for path in (self.results, *self.results.parents) if path.is_file()), None):
            raise HarnessError(f"--results needs a folder, and {file} is a file.")
        self._check_what_is_scored()
        self._check_placing()

    def _check_what_is_scored(self) -> None:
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
                needless = "--pretrain-seeds" if self.pretrain_seeds > 1 else "--pretrain-data"
                raise HarnessError(f"A checkpoint is already pretrained. Leave out {needless}, or add a --method.")
        if self.protocol is not None and not listed(self.protocol):
            raise HarnessError(f"Name a --protocol. Choose from: {', '.join(discover('protocol'))}, all.")

    def _check_placing(self) -> None:
        if self.executor != "slurm" and (given := [name for name in FOR_SLURM if name in self.given()]):
            raise HarnessError(f"{flag(given[0])} is for Slurm. Add --executor slurm, or leave it out.")
        # Each becomes a comment line of a shell script.
        for key, value in {"partition": self.partition, "account": self.account, **self.sbatch}.items():
            if not re.fullmatch(r"[a-z][a-z_-]*", key) or not str(value).isprintable():
                raise HarnessError(f"{key}={value!r} is not an option of sbatch. One is mem=32G.")
        if self.holds_objects and (self.executor == "slurm" or (self.jobs or len(listed(self.device))) > 1):
            raise HarnessError(
                "Other processes cannot see a dataset or encoder that is a Python object. "
                "Save the shapes to a folder and the encoder under methods/, or run one job at a time."
            )

    @property
    def holds_objects(self) -> bool:
        sources = listed([self.dataset, self.pretrain_data])
        return self.encoder is not None or not all(isinstance(each, str | os.PathLike) for each in sources)

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        pairs = ((each, getattr(self, each.name)) for each in fields(self))
        return {
            each.name: value for each, value in pairs if value is not each.default and value not in (each.default, {})
        }

    def command(self, without: Sequence[str] = ()) -> str:
        """The command line that makes this request."""
        words = ["sweep", *listed(self.ablation)] if self.ablation or self.grid else ["run"]
        given = {name: value for name, value in self.given().items() if name not in ("ablation", "encoder", *without)}
        if self.grid:
            given["grid"] = {k: v if isinstance(v, str) else list(map(_bracketed, v)) for k, v in self.grid.items()}
        return f"python -m harness {shlex.join(words + as_words(given))}"


def as_words(options: Mapping[str, Any]) -> list[str]:
    """Options as the words of a command line."""
    words = []
    for name, value in options.items():
        if isinstance(value, Mapping):
            words += [word for pair in assignments(value) for word in (flag(name), pair)]
        elif value is True:
            words.append(flag(name))
        elif isinstance(value, str):
            words += [flag(name), value]
        else:
            texts = (str(each) if isinstance(each, str | int | os.PathLike) else each.name for each in listed(value))
            words += [flag(name), ",".join(texts)]
    return words


def _bracketed(value: Any) -> str:
    return f"[{spelt(value)}]" if isinstance(value, list | tuple) else spelt(value)
