"""`run` and `sweep`, for the command line and for Python."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate
from torch import nn

from harness import ranks
from harness.ablations import ablations
from harness.backbones.adapter import as_backbone
from harness.backbones.base import Backbone
from harness.errors import HarnessError
from harness.progress import console, duration, silence
from harness.runs.execute import execute
from harness.runs.executors import slurm
from harness.runs.forecast import forecast
from harness.runs.overrides import describe_changes
from harness.runs.plan import Plan
from harness.runs.planner import make_plan
from harness.runs.request import PLACING, Names, Request, Source
from harness.runs.status import note_plan

MOST_FAILURES_LISTED = 10


def _show(plan: Plan, table: pd.DataFrame) -> None:
    if len(table):
        totals: dict[str, Any] = {"jobs": "sum", "left": "sum"}
        if "seconds" in table:
            totals["seconds"] = lambda seconds: "unknown" if seconds.isna().any() else duration(seconds.sum())
        shown = table.groupby(["method", "backbone", "protocol", "dataset"], sort=False).agg(totals).reset_index()
        shown = shown.rename(columns={"seconds": "time"})
        console.print(f"\n{tabulate(shown.to_numpy().tolist(), list(shown.columns))}\n")
    jobs = [step.job for step in plan.steps.values()]
    asked_for = {f"{plan.preset} preset", *(change for job in jobs for change in describe_changes(job.overrides))}
    for note in dict.fromkeys(note for job in jobs for note in job.differences if note not in asked_for):
        console.print(f"Differs from the papers: {note}")
    if len(set(slots := plan.placement.slots)) < len(slots) and plan.measured & plan.pending.keys():
        console.print("Each pretraining has its device to itself, as `timing` measures it.")
    for reason in plan.unsupported:
        console.print(f"Not run: {reason}.")
    if "seconds" in table:
        console.print(
            f"About {duration(table['seconds'].sum())} here, one job at a time, besides start-up and compiling."
        )


def _as_backbone(encoder: nn.Module | type[nn.Module]) -> type[Backbone]:
    if isinstance(encoder, type) and issubclass(encoder, Backbone):
        return encoder
    return as_backbone(encoder, getattr(encoder, "__name__", type(encoder).__name__))


def run(
    method: Names | None = None,
    protocol: Names | None = None,
    *,
    backbone: Names | None = None,
    checkpoint: str | Path | None = None,
    encoder: nn.Module | type[nn.Module] | None = None,
    name: str | None = None,
    recipe: str = "backbone",
    dataset: Source | Sequence[Source] | None = None,
    pretrain_data: Source | None = None,
    data: str | Path | None = None,
    up_axis: str = "y",
    preset: str | None = None,
    seeds: int | None = None,
    pretrain_seeds: int = 1,
    settings: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    device: Names | None = None,
    precision: str | None = None,
    compile: str = "auto",
    deterministic: bool = False,
    tensorboard: bool = False,
    jobs: int | None = None,
    threads: int | None = None,
    executor: str = "local",
    partition: str | None = None,
    account: str | None = None,
    gpus: int | None = None,
    time_limit: int | None = None,
    sbatch: Mapping[str, str] | None = None,
    detach: bool = False,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Pretrains where needed, then scores. The arguments are the command's options; `settings` is `--set`.

    `encoder` is a module to score with the weights that it has; see `as_backbone`.
    Returns one row for each score of each job asked for, or with `dry_run` the plan and its time.
    Where data is missing or a job fails, the rest is run and stored, and then `HarnessError` is raised.
    """
    return _carry_out(**locals())


def sweep(ablation: Names | None = None, grid: Mapping[str, Any] | None = None, **options: Any) -> pd.DataFrame:
    """`run` for each row of the named ablations, or each point of a grid of settings: `{"targets": [1, 2, 4]}`.

    `options` are those of `run`. Identical jobs run once. The frame's `changes` tell the rows apart.
    """
    if not ablation and not grid:
        raise HarnessError(f"Give a --grid KEY=A,B or name an ablation. Choose from: {', '.join(ablations())}, all.")
    return _carry_out(ablation=ablation, grid=grid, **options)


def _carry_out(dry_run: bool = False, **options: Any) -> pd.DataFrame:
    converters: dict[str, Callable[[Any], Any]] = {
        "encoder": _as_backbone,
        "settings": dict,
        "sbatch": dict,
        "grid": dict,
    }
    converters |= dict.fromkeys(("checkpoint", "data", "results"), lambda path: Path(path).expanduser())
    given = {name: value for name, value in options.items() if value is not None}
    request = Request(**given | {name: convert(given[name]) for name, convert in converters.items() if name in given})
    on_slurm = request.executor == "slurm"
    if on_slurm and not dry_run:
        slurm.check_available()
    with silence(not ranks.is_first()):
        plan = make_plan(request)
        console.print(f"Preset {plan.preset}, {plan.preset_reason}", str(plan.placement), sep="\n")
        if plan.imported:
            console.print(*plan.imported.description(), sep="\n")
        table = forecast(plan, measure=dry_run and not on_slurm and plan.engine.ranks == 1)
        _show(plan, table)
        # A set that is missing for pretraining and for scoring is listed once, with the longer advice.
        fullest = (how for how in plan.missing if not any(other.startswith(f"{how} ") for other in plan.missing))
        problems = [*plan.broken, *(f"Missing: {how}" for how in fullest)]
        if not plan.steps and not problems:
            problems.append("Nothing that was asked for can run.")
        if plan.steps and not dry_run:
            if problems:
                console.print("Some datasets or plug-ins are unavailable. They are listed after the jobs that can run.")
            problems += _failures_of_running(plan)
    if problems and ranks.is_first():  # torchrun would stop the first rank before it had said why
        raise HarnessError("\n".join(problems))
    return table if dry_run else _scores(plan)


def _failures_of_running(plan: Plan) -> list[str]:
    request, jobs = plan.request, [step.job for step in plan.steps.values()]
    try:
        note_plan(plan.store, request.command(), request.command(without=PLACING), jobs)
    except OSError as error:
        if plan.pending:  # now, and not after hours of work
            raise HarnessError(f"Cannot write results to {request.results}: {error.strerror}.") from error
    failures = execute(plan)
    option = "" if request.results == Path("results") else f" --results {shlex.quote(str(request.results))}"
    if request.detach and plan.pending:
        console.print(f"To see how far they are: python -m harness status{option}")
        return []
    done, before = len(jobs) - len(failures), len(jobs) - len(plan.pending)
    console.print(
        f"{done} jobs are done, {before} of them before this run. For the tables: python -m harness report{option}"
    )
    lines = [f"Failed: {record.job.title}: {record.error}" for record in failures[:MOST_FAILURES_LISTED]]
    return (
        [*lines, f"{len(failures)} of {len(jobs)} jobs failed. The same command tries them again."] if failures else []
    )


def _scores(plan: Plan) -> pd.DataFrame:
    columns = {"method", "backbone", "preset", "pretrain_data", "pretrain_seed", "protocol", "dataset", "seed"}
    return pd.DataFrame(
        record.job.model_dump(include=columns)
        | {"changes": " ".join(describe_changes(record.job.overrides))}
        | score.model_dump()
        for record in filter(None, map(plan.store.finished, plan.steps))
        for score in record.outcome.scores
    )
