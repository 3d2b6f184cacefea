"""One try at one job: lock it, compute it, and store what came of it."""

import errno
import platform
import time
import traceback
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import torch

from harness import ranks
from harness.backbones.weights import Weights
from harness.contracts.protocol import Trial
from harness.errors import HarnessError
from harness.runs.identity import on_hardware
from harness.runs.origins import Origin
from harness.runs.plan import Plan, Step
from harness.runs.records import Job, Outcome, Record
from harness.runs.store import Stamp, Store
from harness.runs.tensorboard import curve_log
from harness.training.engine import Engine


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("pointssl-bench", "torch", "numpy", "numba", "scikit-learn"):
        with suppress(PackageNotFoundError):  # a checkout runs without being installed
            found[package] = version(package)
    return found


def record_of(job: Job, hardware: str, seconds: float, outcome: Outcome, error: str | None = None) -> Record:
    finished = datetime.now(UTC).isoformat(timespec="seconds")
    return Record(
        job=job,
        outcome=outcome,
        error=error,
        seconds=seconds,
        finished=finished,
        hardware=hardware,
        versions=versions(),
    )


def _cause(error: Exception, job: Job, store: Store) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        owner = job.protocol if "batch_size" in job.settings.get("protocol", {}) else job.method
        detail = f" ({error})" if isinstance(error, MemoryError) and str(error) else ""
        return f"Out of memory{detail}. Pass a smaller --set {owner}.batch_size=N; the report will name the change."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error.strerror}). Make room in {store.folder}."
    if isinstance(error, HarnessError):
        return str(error)
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}"


def _compute(step: Step, plan: Plan, engine: Engine) -> tuple[Outcome, Weights | None]:
    job, store = step.job, plan.store
    engine.start_job(job.seed)
    if isinstance(step, Origin):
        folder = plan.tensorboard if engine.ranks == 1 or ranks.is_first() else None
        with curve_log(folder, f"{job.title} {job.id[:6]}") as watch:
            return step.produce(engine, store, watch)
    parent = weights = None
    if job.parent:
        parent, path = store.finished(job.parent), store.weights_path(job.parent)
        if not parent or not (step.protocol.measures_pretraining or path.exists()):
            raise HarnessError("The job that it starts from failed.")
        if not step.protocol.measures_pretraining:
            weights = Weights.load(path, step.protocol.setup.backbone)
    trial = Trial(step.task, job.seed, engine, weights, parent.outcome if parent else None, store.resume_path(job.id))
    result = step.protocol.evaluate(trial)
    return result if isinstance(result, tuple) else (result, None)


def _done_meanwhile(job_id: str, plan: Plan, planned: Stamp) -> Record | None:
    """What another process has made of the job since this one planned it, a failure included."""
    record = plan.store.written_since(job_id, planned)
    lacks_weights = job_id in plan.parents and not plan.store.weights_path(job_id).exists()
    return None if record and not record.error and lacks_weights else record


def _keep(record: Record, weights: Weights | None, plan: Plan) -> None:
    """The record comes last, so that a job that counts as done has all its files."""
    job_id, store = record.job.id, plan.store
    path = store.weights_path(job_id)
    if weights and (job_id in plan.parents or path.exists()):  # a damaged file is replaced even if nothing needs it
        weights.save(path)
    store.write(record)
    store.resume_path(job_id).unlink(missing_ok=True)


def attempt(step: Step, plan: Plan, engine: Engine, planned: Stamp) -> Record | None:
    """None if another process holds the job. `planned` is the stamp that its record had when it was planned."""
    job, store, started = step.job, plan.store, time.perf_counter()
    with ExitStack() as held:
        try:
            if not engine.once(lambda: held.enter_context(store.claim(job.id))):
                return None
            if record := engine.once(lambda: _done_meanwhile(job.id, plan, planned)):
                return record
            with engine.in_charge():
                outcome, weights = _compute(step, plan, engine)
            hardware = outcome.timed_on or engine.hardware()
            if step.is_timing and hardware != plan.placement.machine:
                job = on_hardware(job, hardware)
            result = record_of(job, hardware, time.perf_counter() - started, outcome)
            engine.once(lambda: _keep(result, weights, plan))
            return result
        except Exception as error:
            cause = _cause(error, job, store)
            failure = record_of(job, engine.hardware(), time.perf_counter() - started, Outcome(), cause)
            if engine.ranks == 1 or ranks.is_first():
                store.write_failure(failure)
            if engine.ranks > 1 and not isinstance(error, HarnessError | OSError):
                # The other ranks may be waiting for this one inside a step, and only its exit frees them.
                raise HarnessError(f"Failed: {job.title}: {cause}") from error
            return failure
