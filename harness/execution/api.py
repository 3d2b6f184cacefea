"""`run` and `sweep`, for the command line and for Python."""

import inspect
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from tabulate import tabulate

from harness import ranks
from harness.backbones.weights import Weights
from harness.contracts.protocol import Trial
from harness.errors import HarnessError
from harness.execution import edits, slurm, torchrun, workers
from harness.execution.compute import pretraining_of, task_of
from harness.execution.plan import Plan
from harness.execution.planner import make_plan
from harness.execution.request import PLACING, Names, Request, listed
from harness.execution.schedule import OutdatedPlanError, Slot, Tally, schedule
from harness.files import write_atomically
from harness.plugins import loading
from harness.plugins.published import ablations
from harness.progress import console, duration, progress, silence
from harness.runs import code_history
from harness.runs.job import Job
from harness.runs.records import Record
from harness.runs.status import note_plan
from harness.settings import assignments
from harness.training import tensorboard
from harness.training.engine import Engine

MOST_FAILURES_LISTED = 10


def run(method: Names | None = None, protocol: Names | None = None, **options: Any) -> pd.DataFrame:
    """Pretrains where needed, then scores. The arguments are the command's options; `settings` is `--set`.

    `encoder` is a module to score with the weights that it has; see `as_backbone`.
    Returns one row for each score of each job asked for, or with `dry_run` the plan and its time.
    Where data is missing or a job fails, the rest is run and stored, and then `HarnessError` is raised.
    """
    given = options | {"method": method, "protocol": protocol}
    request = Request(**{name: value for name, value in given.items() if value is not None})
    if request.executor == "slurm" and not request.dry_run:
        slurm.check_available()
    if request.tensorboard:
        tensorboard.check_available()
    with silence(not ranks.is_first()), loading.afresh():
        while True:
            try:
                return _carry_out(make_plan(request))
            except OutdatedPlanError as reason:
                console.print(f"{reason} Planning again.\n")


def sweep(ablation: Names | None = None, grid: Mapping[str, Any] | None = None, **options: Any) -> pd.DataFrame:
    """`run` for each row of the named ablations, or each point of a grid of settings: `{"targets": [1, 2, 4]}`.

    `options` are those of `run`. A grid is scored on validation shapes. The frame's `changes` tell the rows apart.
    """
    if not ablation and not grid:
        raise HarnessError(f"Give a --grid KEY=A,B or name an ablation. Choose from: {', '.join(ablations())}, all.")
    return run(ablation=ablation, grid=grid, **options)


run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]  # for `help` and completion
    inspect.Parameter(each.name, inspect.Parameter.POSITIONAL_OR_KEYWORD if index < 2 else inspect.Parameter.KEYWORD_ONLY, default=None if each.default is MISSING else each.default)
    for index, each in enumerate(fields(Request)[:-2])
)


def _carry_out(plan: Plan) -> pd.DataFrame:
    request, writes = plan.request, bool(plan.jobs) and ranks.is_first() and not plan.request.dry_run
    console.print(*plan.notes, sep="\n")
    for path in loading.edited_since_import():
        console.print(f"{path} was edited after this process had read it. Restart Python for the edit to take effect.")
    earlier = edits.predecessors(plan)
    accepted = edits.acceptable(plan, earlier) if request.accept_edits else {}
    if writes:
        _note_command(plan, accepted)
    if accepted:
        console.print(f"Kept across edits, as asked: {len(accepted)} finished jobs. The report marks them.")
        plan.pending = {key: stamp for key, stamp in plan.pending.items() if key not in accepted}
        if writes:
            del plan.pending  # weights that are gone may be needed after all
    table = _forecast(plan, measure=request.dry_run and request.executor != "slurm" and plan.placement.engine.ranks == 1)
    _show(plan, table)
    for line in edits.cost_of_edits(plan, earlier):
        console.print(line)
    problems = [*plan.broken, *(f"Missing: {how}" for how in plan.missing.values())]
    if not plan.jobs and not problems:
        problems.append("Nothing that was asked for can run.")
    if plan.jobs and not request.dry_run:
        if problems:
            console.print("Some datasets or plug-ins are unavailable. They are listed after the jobs that can run.")
        problems += _summary(plan, execute(plan))
    records = [] if request.dry_run else [record for key in plan.jobs if (record := plan.store.read(key))]
    if request.grid and any(record.job.split == "val" for record in records):
        _name_winners(plan, records)
    if problems and ranks.is_first():  # torchrun would stop the first rank before it had said why
        raise HarnessError("\n".join(problems))
    return table if request.dry_run else _scores(plan, records)


def _note_command(plan: Plan, accepted: dict[str, Record]) -> None:
    """Stores all that the report and `status` need to know of this command, before any job runs."""
    request, store = plan.request, plan.store
    try:
        for code in plan.code.values():
            code_history.keep_code(store, code)
        for plugin in {job.inputs.plugins["method"] for job in plan.jobs.values() if "method" in job.inputs.plugins}:
            figures, copy = plugin.path.with_suffix(".toml"), store.published_path(plugin.name)
            if figures.is_file() and not (copy.exists() and copy.read_bytes() == figures.read_bytes()):
                write_atomically(copy, figures.read_bytes())
        note_plan(store, request.command(), request.command(without=PLACING), plan.jobs.values())
        edits.accept(plan, accepted)
        edits.refresh(plan)
    except OSError as error:
        if plan.pending:  # now, and not after hours of work
            raise HarnessError(f"Cannot write results to {request.results}: {error.strerror}.") from error


def _estimate(job: Job, engine: Engine) -> float | None:
    """One job's seconds, from a few of its steps."""
    engine.start_job(0)
    if job.kind != "evaluate":
        pretraining = pretraining_of(job) if job.pretrains else None
        return pretraining.project(engine, 2, 1)["pretrain_seconds"] if pretraining and pretraining.trains else 0
    protocol, task = task_of(job)
    weights = Weights.of(protocol.setup.backbone(protocol.setup.backbone_settings))
    return protocol.estimate_seconds(Trial(task, 0, engine, weights))


def _forecast(plan: Plan, measure: bool) -> pd.DataFrame:
    """One row for each group of jobs. With `measure`, `seconds` is the time of those left."""
    groups, engine = {job.group: job for job in plan.jobs.values()}, plan.placement.engine
    planned, left = (Counter(job.group for job in jobs) for jobs in (plan.jobs.values(), plan.pending_jobs()))
    rows: list[dict[str, Any]] = []
    with progress("measuring" if measure else "planning", len(groups)) as advance:
        for group, job in groups.items():
            row = job.model_dump(include={"method", "backbone", "protocol", "dataset", "setting"})
            rows.append(row | {"protocol": job.stage, "jobs": planned[group], "left": left[group]})
            if measure:
                with engine.configured():
                    each = _estimate(job, engine) if left[group] else 0
                rows[-1]["seconds"] = None if each is None else each * left[group]
            advance()
    return pd.DataFrame(rows)


def _show(plan: Plan, table: pd.DataFrame) -> None:
    if len(table):
        totals: dict[str, Any] = {"jobs": "sum", "left": "sum"}
        if "seconds" in table:
            totals["seconds"] = lambda seconds: "unknown" if seconds.isna().any() else duration(seconds.sum())
        shown = table.groupby(["method", "backbone", "protocol", "dataset"], sort=False).agg(totals).reset_index()
        shown = shown.rename(columns={"seconds": "time"})
        console.print(f"\n{tabulate(shown.to_numpy().tolist(), list(shown.columns))}\n")
    jobs, slots = plan.jobs.values(), plan.placement.slots
    if any(job.split == "val" for job in jobs):
        console.print("Scores are taken on validation shapes, which nothing is trained or pretrained on.")
    elif listed(plan.request.ablation):
        console.print("Like the paper's, this ablation is scored on the test set. To choose settings, add --split val.")
    unasked = (each for job in jobs for each in job.differences if each.text and each.key != "preset")
    for difference in dict.fromkeys(unasked):
        console.print(f"Differs from the papers: {difference}")
    if len(set(slots)) < len(slots) and any(job.pretrains and job.id in plan.timed for job in plan.pending_jobs()):
        console.print("Each pretraining has its device to itself, as `timing` measures it.")
    for reason in plan.unsupported:
        console.print(f"Not run: {reason}.")
    if "seconds" in table:
        console.print(f"About {duration(table['seconds'].sum())} here, one job at a time, besides start-up and compiling.")


def execute(plan: Plan) -> list[Record]:
    """Runs the jobs that are not done, and gives those that failed. A failure stops only the jobs that start from it."""
    tally, engine = Tally(plan), plan.placement.engine
    for job in (job for job in plan.jobs.values() if job.id not in plan.pending):
        tally.show_weights(job)
        if (state := plan.store.resume_path(job.id)).exists():  # left by a kill just after its record was written
            state.unlink(missing_ok=True)
    if plan.request.executor == "slurm":
        if plan.pending:
            slurm.execute(plan, tally)
    elif len(plan.placement.slots) > 1:
        workers.execute(plan, tally)
    elif engine.ranks > 1:
        torchrun.execute(plan, tally)
    else:
        schedule(plan.pending_jobs(), [Slot(plan, engine)], tally)
    return tally.failures


def _summary(plan: Plan, failures: list[Record]) -> list[str]:
    """Prints how the command ended, and gives the lines that name its failures."""
    results, jobs = plan.request.results, len(plan.jobs)
    option = "" if results == Path("results") else f" --results {shlex.quote(str(results))}"
    if plan.request.detach and plan.pending:
        console.print(f"To see how far they are: python -m harness status{option}")
        return []
    done = f"{jobs - len(failures)} jobs are done, {jobs - len(plan.pending)} of them before this run."
    console.print(f"{done} For the tables: python -m harness report{option}")
    lines = [f"Failed: {record.job.title}: {record.error}" for record in failures[:MOST_FAILURES_LISTED]]
    return lines and [*lines, f"{len(failures)} of {jobs} jobs failed. The same command tries them again."]


def _name_winners(plan: Plan, records: list[Record]) -> None:
    """A point's score is the mean over its seeds and settings of each setting's first metric, in its `last` reading."""
    scores: dict[tuple[str, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record, job in ((record, plan.jobs[record.job.id]) for record in records if record.job.split == "val"):
        first = {score.setting: score for score in reversed(record.scores) if score.selection == "last"}
        signed = [s.value if s.better == "higher" else -s.value for s in first.values() if s.better]
        for row in (row for row in job.sweeps if row.kind == "grid" and not job.control):
            scores[job.method, job.backbone, job.stage, job.dataset][row.row] += signed or [float("nan")]
    for (method, backbone, protocol, dataset), points in scores.items():
        if means := {row: mean for row, values in points.items() if (mean := fmean(values)) == mean}:  # none failed
            winner = max(means, key=means.__getitem__)
            settings = plan.request.settings | dict(pair.split("=", 1) for pair in shlex.split(winner))
            command = replace(plan.request, grid={}, split=None, settings=settings).command(without=["accept_edits"])
            console.print(f"Best on validation for {method} on {backbone}, {protocol}, {dataset}: {winner} ({abs(means[winner]):.1f}).")
            console.print(f"  To score it on the test set: {command}")


def _scores(plan: Plan, records: list[Record]) -> pd.DataFrame:
    names = {"method", "control_of", "backbone", "preset", "pretrain_data", "pretrain_seed", "protocol", "dataset", "split", "seed"}
    return pd.DataFrame(
        record.job.model_dump(include=names)
        | {"changes": " ".join(assignments(plan.jobs[record.job.id].overrides))}
        | score.model_dump(include={"setting", "metric", "value", "selection"})
        for record in records
        for score in record.scores
    )
