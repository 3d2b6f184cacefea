"""Runs the jobs of a plan that are not done, and records each as it ends."""

import platform
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import torch

from harness.contracts.protocol import Trial
from harness.errors import HarnessError
from harness.progress import console, duration
from harness.runs.origins import Origin, stage
from harness.runs.plan import Evaluation, Plan
from harness.runs.records import Job, Outcome, Record
from harness.runs.tensorboard import curve_log
from harness.training.weights import Weights


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("pointssl-bench", "torch", "numpy", "numba", "scikit-learn"):
        with suppress(PackageNotFoundError):  # a checkout runs without being installed
            found[package] = version(package)
    return found


def title(job: Job) -> str:
    return " ".join(filter(None, (job.method, job.backbone, stage(job), job.dataset, job.setting)))


def _show_weights(step: Origin | Evaluation, plan: Plan) -> None:
    if isinstance(step, Origin) and (path := plan.store.weights_path(step.job.id)).exists():
        console.print(f"Weights of {title(step.job)} seed {step.job.seed}: {path}")


def _perform(step: Origin | Evaluation, plan: Plan) -> tuple[Outcome, Weights | None]:
    plan.engine.start_job(step.job.seed)
    if isinstance(step, Origin):
        with curve_log(plan.tensorboard, f"{title(step.job)} seed {step.job.seed} {step.job.id[:6]}") as watch:
            return step.produce(plan.engine, plan.store, watch)
    parent = weights = None
    if step.job.parent:
        parent = plan.store.finished(step.job.parent)
        if not step.protocol.measures_pretraining:
            weights = Weights.load(plan.store.weights_path(step.job.parent), step.protocol.setup.backbone)
    result = step.protocol.evaluate(
        Trial(step.task, step.job.seed, plan.engine, weights, parent.outcome if parent else None)
    )
    return result if isinstance(result, tuple) else (result, None)


def _cause(error: Exception, job: Job) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        owner = job.protocol if "batch_size" in job.settings.get("protocol", {}) else job.method
        detail = f" ({error})" if isinstance(error, MemoryError) and str(error) else ""
        return f"Out of memory{detail}. Pass a smaller --set {owner}.batch_size=N; the report will name the change."
    if isinstance(error, HarnessError):
        return str(error)
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}"


def _headline(outcome: Outcome) -> str:
    first = {score.setting: score for score in reversed(outcome.scores) if score.selection == "last"}
    several = len(first) > 1
    return "".join(f"{s.setting if several else s.metric} {s.value:.1f}, " for s in reversed(first.values()))


def execute(plan: Plan) -> list[Record]:
    """Returns the records of the jobs that failed. One failure stops only the jobs that start from it."""
    pending = plan.pending()
    failures: list[Record] = []
    parents = {step.job.parent for step in plan.steps.values()}
    waiting = {step.job.id for step in pending}
    for step in plan.steps.values():
        if step.job.id not in waiting:
            _show_weights(step, plan)
    for number, step in enumerate(pending, 1):
        job, started = step.job, time.perf_counter()
        label = f"[{number}/{len(pending)}] {title(job)} seed {job.seed}"
        if isinstance(step, Origin):
            console.print(label)
        outcome, cause = Outcome(), None
        try:
            if job.parent in {failure.job.id for failure in failures}:
                raise HarnessError("The job that it starts from failed.")
            outcome, weights = _perform(step, plan)
            path = plan.store.weights_path(job.id)
            if weights and (job.id in parents or path.exists()):  # a damaged file is replaced even if nothing needs it
                weights.save(path)
        except Exception as error:
            outcome, cause = Outcome(), _cause(error, job)
        record = Record(
            job=job,
            outcome=outcome,
            error=cause,
            seconds=time.perf_counter() - started,
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            hardware=plan.engine.hardware(),
            versions=versions(),
        )
        if not (cause and plan.store.finished(job.id)):  # failing to remake lost weights keeps the scores
            plan.store.write(record)
        if cause:
            failures.append(record)
        console.print(f"{label}: {f'FAILED. {cause}' if cause else _headline(outcome) + duration(record.seconds)}")
        if not cause:
            plan.store.resume_path(job.id).unlink(missing_ok=True)
            _show_weights(step, plan)
    return failures
