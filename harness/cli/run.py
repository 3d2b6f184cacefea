import inspect
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.cli import options


def _call(function: Callable[..., object], arguments: dict[str, Any]) -> None:
    arguments["settings"] = options.parse_settings(arguments["settings"])
    arguments["sbatch"] = options.parse_settings(arguments["sbatch"], "--sbatch")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are stopped, and bars closed
    try:
        function(**arguments)
    except KeyboardInterrupt:
        print("\nStopped. Finished work is kept, and the same command goes on from there.", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def run(
    method: Annotated[list[str] | None, Option(metavar="NAMES", help="A name, a comma list or all.")] = None,
    protocol: Annotated[
        list[str] | None, Option(metavar="NAMES", help="A name, a comma list or all. Default: linear-probe.")
    ] = None,
    backbone: Annotated[
        list[str] | None, Option(metavar="NAMES", help="A name, a comma list or all. Default: the method's own.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Weights to score, ours or another repository's.")
    ] = None,
    name: Annotated[
        str | None,
        Option(
            help="The checkpoint's name in the tables. Default: the file's. METHOD@LABEL adds that paper's figures."
        ),
    ] = None,
    recipe: Annotated[
        str, Option(metavar="backbone|method", help="Fine-tune all methods alike, or each as its own paper does.")
    ] = "backbone",
    dataset: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Names or folders to score on. Default: the protocol's own.")
    ] = None,
    pretrain_data: Annotated[str | None, Option(help="A name or a folder. Default: the method's own.")] = None,
    data: options.Data = None,
    up_axis: options.UpAxis = "y",
    preset: Annotated[
        str | None, Option(metavar="demo|small|paper", help="Default: demo without data, small without a GPU.")
    ] = None,
    seeds: Annotated[int | None, Option(help="Seeds or folds of each score. Default: 10, or 3 in the demo.")] = None,
    pretrain_seeds: Annotated[int, Option(help="Pretraining runs of each method.")] = 1,
    settings: options.Set = None,
    results: Annotated[Path, Option(metavar="DIR", help="Where records and weights go.")] = Path("results"),
    device: Annotated[
        str | None, Option(help="cpu, cuda, mps, or a list such as cuda:0,cuda:1. Default: cuda where there is one.")
    ] = None,
    precision: options.Precision = None,
    compile: options.Compile = "auto",
    deterministic: Annotated[bool, Option("--deterministic", help="Repeatable kernels on CUDA. Slower.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log pretraining curves to TensorBoard.")] = False,
    jobs: Annotated[int | None, Option(help="Jobs at a time, over the GPUs or cores. Default: one a device.")] = None,
    threads: Annotated[int | None, Option(help="CPU threads of each job. Default: its share of the cores.")] = None,
    executor: Annotated[str, Option(metavar="local|slurm", help="Run jobs here, or submit them.")] = "local",
    partition: Annotated[str | None, Option(help="Slurm: the partition.")] = None,
    account: Annotated[str | None, Option(help="Slurm: the account.")] = None,
    gpus: Annotated[
        int | None, Option(help="Slurm: GPUs of each pretraining; other jobs take one. Default: 1.")
    ] = None,
    time_limit: Annotated[
        int | None, Option(metavar="MINUTES", help="Slurm: when a job saves and is queued again. Default: 240.")
    ] = None,
    sbatch: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Slurm: any other option, such as mem=32G.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Slurm: return once the jobs are submitted.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and the time it will take here.")] = False,
) -> None:
    """Pretrain where needed, then score. Finished jobs are not run again."""
    arguments = dict(locals())
    from harness.runs import api

    _call(api.run, arguments)


def sweep(
    ablation: Annotated[
        list[str] | None, Argument(metavar="[ABLATION]...", help="Ablations that `list` shows, or all.")
    ] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Values of a --set key. Several give every combination.")
    ] = None,
    **arguments: Any,
) -> None:
    """Run a paper's ablation, or a grid of settings. Takes the options of `run`."""
    from harness.runs import api

    _call(api.sweep, arguments | {"ablation": ablation, "grid": options.parse_settings(grid, "--grid")})


# Typer reads a command's options from its signature.
_own, _shared = (list(inspect.signature(command).parameters.values()) for command in (sweep, run))
sweep.__signature__ = inspect.Signature(_own[:-1] + _shared)  # type: ignore[attr-defined]
sweep.__annotations__ |= run.__annotations__
