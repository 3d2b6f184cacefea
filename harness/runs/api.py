"""`run`, for the command line and for Python."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate
from torch import nn

from harness.contracts.adapter import as_backbone
from harness.contracts.backbone import Backbone
from harness.errors import HarnessError
from harness.progress import console, duration
from harness.runs.execute import execute, title
from harness.runs.forecast import forecast
from harness.runs.plan import Plan
from harness.runs.planner import make_plan
from harness.runs.request import Names, Request, Source

MOST_FAILURES_LISTED = 10


def _show(plan: Plan, table: pd.DataFrame) -> None:
    if len(table):
        totals: dict[str, Any] = {"jobs": "sum", "left": "sum"}
        if "seconds" in table:
            totals["seconds"] = lambda seconds: "unknown" if seconds.isna().any() else duration(seconds.sum())
        shown = table.groupby(["method", "backbone", "protocol", "dataset"], sort=False).agg(totals).reset_index()
        shown = shown.rename(columns={"seconds": "time"})
        console.print(f"\n{tabulate(shown.to_numpy().tolist(), list(shown.columns))}\n")
    for note in dict.fromkeys(note for step in plan.steps.values() for note in step.job.differences):
        if note != f"{plan.preset} preset":
            console.print(f"Differs from the papers: {note}")
    for reason in plan.unsupported:
        console.print(f"Not run: {reason}.")
    if "seconds" in table:
        console.print(f"About {duration(table['seconds'].sum())} on this machine, besides start-up and compiling.")


def _as_backbone(encoder: nn.Module | type[nn.Module]) -> type[Backbone]:
    if isinstance(encoder, type) and issubclass(encoder, Backbone):
        return encoder
    return as_backbone(encoder, getattr(encoder, "__name__", type(encoder).__name__))


def run(
    method: Names | None = None,
    protocol: Names = "linear-probe",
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
    device: str | None = None,
    precision: str | None = None,
    compile: str = "auto",
    tensorboard: bool = False,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Pretrains where needed, then scores. The arguments are the command's options; `settings` is `--set`.

    `encoder` is a module to score with the weights that it has; see `as_backbone`.
    Returns one row for each score of each job asked for, or with `dry_run` the plan and its time.
    Where data is missing or a job fails, the rest is run and stored, and then `HarnessError` is raised.
    """
    request = Request(
        method=method,
        protocol=protocol,
        backbone=backbone,
        checkpoint=None if checkpoint is None else Path(checkpoint).expanduser(),
        encoder=None if encoder is None else _as_backbone(encoder),
        name=name,
        recipe=recipe,
        dataset=dataset,
        pretrain_data=pretrain_data,
        data=None if data is None else Path(data).expanduser(),
        up_axis=up_axis,
        preset=preset,
        seeds=seeds,
        pretrain_seeds=pretrain_seeds,
        settings=dict(settings or {}),
        results=Path(results).expanduser(),
        device=device,
        precision=precision,
        compile=compile,
        tensorboard=tensorboard,
    )
    plan = make_plan(request)
    console.print(f"Preset {plan.preset}, {plan.preset_reason}")
    console.print(f"Device {plan.engine.device} ({plan.engine.hardware()}), {plan.engine.precision}.")
    if plan.imported:
        console.print(*plan.imported.description(), sep="\n")
    table = forecast(plan, measure=dry_run)
    _show(plan, table)
    problems = [*plan.broken, *(f"Missing: {how}" for how in plan.missing)]
    if not plan.steps and not problems:
        problems.append("Nothing that was asked for can run.")
    if plan.steps and not dry_run:
        plan.store.check_writable()
        if problems:
            console.print("Some datasets or plug-ins are unavailable. They are listed after the jobs that can run.")
        failures = execute(plan)
        problems += [f"Failed: {title(r.job)} seed {r.job.seed}: {r.error}" for r in failures[:MOST_FAILURES_LISTED]]
        if failures:
            problems.append(f"{len(failures)} of {len(plan.steps)} jobs failed. The same command tries them again.")
        option = "" if request.results == Path("results") else f" --results {shlex.quote(str(request.results))}"
        done, before = len(plan.steps) - len(failures), len(plan.steps) - table["left"].sum()
        console.print(
            f"{done} jobs are done, {before} of them before this run. For the tables: python -m harness report{option}"
        )
    if problems:
        raise HarnessError("\n".join(problems))
    return table if dry_run else _scores(plan)


def _scores(plan: Plan) -> pd.DataFrame:
    columns = {"method", "backbone", "preset", "pretrain_data", "pretrain_seed", "protocol", "dataset", "seed"}
    records = filter(None, map(plan.store.finished, plan.steps))
    return pd.DataFrame(r.job.model_dump(include=columns) | s.model_dump() for r in records for s in r.outcome.scores)
