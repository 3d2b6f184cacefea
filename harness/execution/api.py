"""`run` and `sweep`, for the command line and for Python."""

import inspect
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from harness import ranks
from harness.errors import HarnessError
from harness.execution import edits, slurm, torchrun, workers
from harness.execution.experiments import as_config, with_config
from harness.execution.forecast import forecast, show
from harness.execution.plan import Plan
from harness.execution.planner import make_plan
from harness.execution.request import PLACING, Names, Request
from harness.execution.schedule import OutdatedPlanError, Tally
from harness.execution.sweeps import winners
from harness.files import write_if_changed
from harness.plugins import loading
from harness.plugins.published import ablations
from harness.progress import console, silence
from harness.runs import code_history
from harness.runs.records import Record
from harness.runs.status import note_plan
from harness.settings import assignments
from harness.training import tensorboard

MOST_FAILURES_LISTED = 10


def run(method: Names | None = None, protocol: Names | None = None, **options: Any) -> pd.DataFrame:
    """Pretrains where needed, then scores. The arguments are the command's options; `settings` is `--set`.

    `encoder` is a module to score with the weights that it has; see `as_backbone`.
    Returns one row for each score of each job asked for, or with `dry_run` the plan and its time.
    Where data is missing or a job fails, the rest is run and stored, and then `HarnessError` is raised.
    """
    given: dict[str, Any] = options | {"method": method, "protocol": protocol}
    given = {name: value for name, value in given.items() if value is not None}
    request = Request(**with_config(given) if "config" in given else given)
    if request.executor == "slurm" and not request.dry_run:
        slurm.check_available()
    if request.tensorboard:
        tensorboard.check_available()
    with silence(not ranks.is_first()), loading.afresh():
        while True:
            try:
                return _run_plan(make_plan(request))
            except OutdatedPlanError as reason:
                console.print(f"{reason} Planning again.\n")


def sweep(ablation: Names | None = None, grid: Mapping[str, Any] | None = None, **options: Any) -> pd.DataFrame:
    """`run` for each row of the named ablations, or each point of a grid of settings: `{"targets": [1, 2, 4]}`.

    `options` are those of `run`. A grid is scored on validation shapes. The frame's `changes` tell the rows apart.
    """
    if not (ablation or grid or options.get("config")):
        raise HarnessError(f"Give a --grid KEY=A,B or name an ablation. Choose from: {', '.join(ablations())}, all.")
    return run(ablation=ablation, grid=grid, **options)


# So that `help` and completion show the options.
_options = list(inspect.signature(Request).parameters.values())[:-2]
_keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in _options[2:]]
run.__signature__ = inspect.Signature(_options[:2] + _keywords)  # type: ignore[attr-defined]


def _run_plan(plan: Plan) -> pd.DataFrame:
    request, writes = plan.request, bool(plan.jobs) and ranks.is_first() and not plan.request.dry_run
    console.print(*plan.notes, sep="\n")
    for path in loading.edited_since_import():
        console.print(f"{path} was edited after this process had read it. Restart Python for the edit to take effect.")
    earlier = edits.predecessors(plan)
    accepted = edits.acceptable(plan, earlier) if request.accept_edits else {}
    if accepted and not request.dry_run:
        digests = {digest for record in accepted.values() for digest in record.job.code.values()}
        modules = {path for digest in digests for path in plan.code[digest].files if path.suffix == ".py"}
        code_history.note_named_files(plan.store, filter(loading.is_own, modules))
        if code_history.recall_side_files(plan.store) > plan.side_files:
            raise OutdatedPlanError("The files that your code names now count as part of it.")
    if writes:
        _note_command(plan, accepted)
    if accepted:
        console.print(f"Kept across edits, as asked: {len(accepted)} finished jobs. The report marks them.")
        plan.pending = {key: stamp for key, stamp in plan.pending.items() if key not in accepted}
        if writes:
            del plan.pending  # weights that are gone may be needed after all
    table = forecast(plan, measure=request.dry_run and request.executor != "slurm" and plan.placement.engine.ranks == 1)
    show(plan, table)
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
    if not (request.detach and plan.pending):
        for line in winners(request, records, plan.jobs):
            console.print(line)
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
            if (figures := plugin.path.with_suffix(".toml")).is_file():
                write_if_changed(store.published_path(plugin.name), figures.read_bytes())
        path = note_plan(store, request.command(), request.command(without=PLACING), plan.jobs.values())
        if config := as_config(plan, path.parent):
            write_if_changed(path.with_suffix(".toml"), config.encode())
            console.print(f"To repeat this command: --config {path.with_suffix('.toml')}")
        edits.accept(plan, accepted)
        edits.refresh(plan, accepted)
    except OSError as error:
        if plan.pending:  # now, and not after hours of work
            raise HarnessError(f"Cannot write results to {request.results}: {error.strerror}.") from error


def execute(plan: Plan) -> list[Record]:
    """Runs the jobs that are not done, and gives those that failed. A failure stops only jobs that start from it."""
    tally, engine = Tally(plan), plan.placement.engine
    for job in (job for job in plan.jobs.values() if job.id not in plan.pending):
        tally.show_weights(job)
        if (state := plan.store.resume_path(job.id)).exists():  # left by a kill just after its record was written
            state.unlink(missing_ok=True)
    if plan.request.executor == "slurm":
        if plan.pending:
            slurm.execute(plan, tally)
    elif engine.ranks > 1:
        torchrun.execute(plan, tally)
    else:
        workers.execute(plan, tally)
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


def _scores(plan: Plan, records: list[Record]) -> pd.DataFrame:
    names = {"method", "control_of", "backbone", "preset", "pretrain_data", "protocol", "dataset", "split"}
    return pd.DataFrame(
        record.job.model_dump(include=names | {"pretrain_seed", "seed"})
        | {"changes": " ".join(assignments(plan.jobs[record.job.id].overrides))}
        | score.model_dump(include={"setting", "metric", "value", "selection"})
        for record in records
        for score in record.scores
    )
