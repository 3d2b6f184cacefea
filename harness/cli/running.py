"""The commands that compute: `run`, `sweep`, `embed`, `predict` and `bench`."""

import inspect
import json
import signal
import sys
from collections.abc import Callable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import harness
from harness.errors import HarnessError
from harness.execution.request import Request, flag

OPTIONS = {each.name: each for each in fields(Request) if each.metadata}
RUN_OPTIONS = [name for name in OPTIONS if name != "grid"]


def _pairs(name: str, pairs: list[str] | None) -> dict[str, str]:
    for pair in (pair for pair in pairs or () if "=" not in pair):
        raise HarnessError(f"{flag(name)} takes KEY=VALUE, not {pair!r}.")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs or ())}


def _parameter(name: str) -> inspect.Parameter:
    """An option of `Request`, as Typer reads it from a signature."""
    about, default = OPTIONS[name].metadata, OPTIONS[name].default
    typed = list[str] if about["typed"] in (list, dict) else about["typed"]
    metavar = about["metavar"] or ("KEY=VALUE" if about["typed"] is dict else None)
    text = about["help"] + ("" if default in (None, MISSING, False) else f" Default: {default}.")
    annotation = Annotated[typed | None, Option(flag(name), help=text, metavar=metavar)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _with_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command these options of `Request`. It receives those that were typed, as keywords."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def parsed(**arguments: Any) -> None:
            pairs = {name: _pairs(name, arguments[name]) for name in names if OPTIONS[name].metadata["typed"] is dict}
            command(**{name: value for name, value in (arguments | pairs).items() if value not in (None, {})})

        parameters = [*list(inspect.signature(command).parameters.values())[:-1], *map(_parameter, names)]
        parsed.__doc__, parsed.__annotations__ = command.__doc__, {each.name: each.annotation for each in parameters}
        parsed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return parsed

    return decorate


def _interruptible(function: Callable[..., object], **arguments: Any) -> None:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are stopped, and bars closed
    try:
        function(**arguments)
    except KeyboardInterrupt:
        print("\nStopped. Finished work is kept, and the same command goes on from there.", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


@_with_options(*RUN_OPTIONS)
def run(**options: Any) -> None:
    """Pretrain where needed, then score. Finished jobs are not run again."""
    _interruptible(harness.run, **options)


@_with_options("grid", *RUN_OPTIONS)
def sweep(
    ablation: Annotated[
        list[str] | None, Argument(metavar="[ABLATION]...", help="Ablations that `list` shows, or all.")
    ] = None,
    **options: Any,
) -> None:
    """Run a paper's ablation, or a grid of settings. Takes the options of `run`."""
    _interruptible(harness.sweep, ablation=ablation, **options)


@_with_options("checkpoint", "results", "data", "up_axis", "columns", "settings", "device")
def embed(
    dataset: Annotated[str, Option(help="A name or a folder.")],
    method: Annotated[
        str | None, Option(help="In place of a --checkpoint: a method that `run` has pretrained.")
    ] = None,
    backbone: Annotated[str | None, Option(help="Only the method's pretrainings on this backbone.")] = None,
    preset: Annotated[str | None, Option(metavar="demo|small|paper", help="Only weights of this preset.")] = None,
    pretrain_seed: Annotated[int, Option(help="The seed of the pretraining to use.")] = 0,
    seed: Annotated[int, Option(help="The seed of the points and patches that are drawn.")] = 0,
    out: Annotated[Path, Option(metavar="FILE", help="The .npz file to write.")] = Path("features.npz"),
    **options: Any,
) -> None:
    """Export the features of a dataset, with its labels, as .npz."""
    choice = {"method": method, "backbone": backbone, "preset": preset, "pretrain_seed": pretrain_seed}
    harness.embed(dataset, **choice, seed=seed, out=out, **options)


@_with_options("checkpoint", "results", "up_axis", "columns", "device")
def predict(
    files: Annotated[list[Path], Argument(metavar="FILES...", help="Clouds or meshes, or folders of them.")],
    method: Annotated[
        str | None, Option(help="In place of a --checkpoint: a method that `run` has fine-tuned.")
    ] = None,
    protocol: Annotated[str | None, Option(metavar="finetune|part-seg", help="Only models of this protocol.")] = None,
    backbone: Annotated[str | None, Option(help="Only models on this backbone.")] = None,
    preset: Annotated[str | None, Option(metavar="demo|small|paper", help="Only weights of this preset.")] = None,
    category: Annotated[str | None, Option(help="For parts: the shapes' class. Default: each file's folder.")] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The .csv file to write.")] = Path("labels.csv"),
    **options: Any,
) -> None:
    """Label new files with a fine-tuned classifier or segmenter."""
    choice = {"method": method, "protocol": protocol, "backbone": backbone, "preset": preset}
    harness.predict(files, **choice, category=category, out=out, **options)


@_with_options("settings", "device", "precision", "compile")
def bench(
    job: Annotated[str, Argument(help="One of the benchmark jobs in `list`.")],
    batch: Annotated[int | None, Option(help="Clouds a step. Default: the paper's.")] = None,
    steps: Annotated[int, Option(help="Timed steps, after a warm-up.")] = 5,
    **options: Any,
) -> None:
    """Time the step that `run` uses, at paper size, and print one line of JSON."""
    print(json.dumps(harness.bench(job, batch, steps, **options)))
