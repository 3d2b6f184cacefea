"""Runs one job, in whatever process: locks it, checks its code and data, computes it, and stores what came of it."""

import errno
import platform
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from harness.backbones.weights import Weights
from harness.errors import HarnessError
from harness.execution import datasets
from harness.execution.compute import code_behind, compute, imported_weights, task_of
from harness.plugins import loading
from harness.plugins.discovery import own_traceback
from harness.runs import code_history
from harness.runs.job import CHECKPOINT, Job, digest
from harness.runs.records import SUMMARY, Outcome, Record
from harness.runs.store import Stamp, Store
from harness.training.engine import Engine

SECONDS_BETWEEN_TRIES = 1
CHANGED = "Its code or data has changed or gone since it was planned."
OUT_OF_MEMORY = "Out of memory"


class _ReadRefusedError(BaseException):
    """Stops a job from inside a user's code, which must not be able to catch it as an `Exception`."""


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("pointssl-bench", "torch", "numpy", "numba", "scikit-learn"):
        with suppress(PackageNotFoundError):  # a checkout runs without being installed
            found[package] = version(package)
    return found | ({"cuda": f"{torch.version.cuda}, TF32 off"} if torch.version.cuda else {})


def timing_machine(hardware: str) -> str:
    return f"{hardware}, torch {versions()['torch']}"


def record_of(job: Job, hardware: str, seconds: float = 0, **result: object) -> Record:
    finished = datetime.now(UTC).isoformat(timespec="seconds")
    known = {"job": job, "seconds": seconds, "finished": finished, "hardware": hardware, "versions": versions()}
    return Record.model_validate(known | result)


def named_files(job: Job) -> dict[str, str]:
    """The digests of the files that a job's settings name."""
    values = (value for part, own in job.settings.items() if part != "files" for value in own.values())
    paths = (value for value in values if isinstance(value, str) and Path(value).suffix and len(value) < 256)
    return {path: loading.file_digest(Path(path))[:16] for path in paths if Path(path).is_file()}


def _checked_files(job: Job, store: Store) -> dict[Path, str]:
    """The digest of each file behind the job's id. Raises if its code or data differs from what was planned."""
    code_history.recall_side_files(store)
    code, inputs = code_behind(job), job.inputs
    found = {}
    if "method" in job.settings:
        found["pretraining"] = datasets.pretraining_set(inputs).fingerprint
    if job.kind == "import":
        found[CHECKPOINT] = imported_weights(job)[1]
    if job.kind == "evaluate":
        protocol, task = task_of(job)
        found |= {"scored": protocol.dataset.fingerprint} | task.fingerprints
    named = named_files(job)
    same_code = {part: each.digest for part, each in code.items()} == job.code
    if not (same_code and named == job.settings.get("files", {}) and found.items() <= job.fingerprints.items()):
        raise HarnessError(CHANGED)
    files = {path: each.files.get(path, "") for each in code.values() for path in (*each.modules, *each.files)}
    return files | {Path(path).resolve(): share for path, share in named.items()}


def _check_read(files: dict[Path, str], store: Store, reader: Path, path: Path) -> None:
    """Stops a job that reads a file which has changed since planning, or which its id does not cover."""
    if path in files:
        if path.suffix != ".py" and not loading.file_digest(path).startswith(files[path]):
            raise _ReadRefusedError(CHANGED)
    elif files.keys().isdisjoint(path.parents) and not path.is_relative_to(store.folder.resolve()):
        code_history.note_side_file(store, reader, path)
        raise _ReadRefusedError(f"{reader.name} reads {path.name}, which from now on counts as part of its code.")


def _failure_message(error: BaseException, job: Job, store: Store) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        detail = f" ({error})" if isinstance(error, MemoryError) and str(error) else ""
        part, owner = ("method", job.method) if job.pretrains or job.machine else ("protocol", job.protocol)
        if "batch_size" not in job.settings.get(part, {}):
            return f"{OUT_OF_MEMORY}{detail}. It has no batch size to lower: free memory, or use another --device."
        return f"{OUT_OF_MEMORY}{detail}. Pass a smaller --set {owner}.batch_size=N; the report will name the change."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error.strerror}). Make room in {store.folder}."
    if isinstance(error, HarnessError | _ReadRefusedError):
        return str(error)
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if loading.is_own(Path(frame.filename).resolve())
    ]
    print(own_traceback(error) if frames else "".join(traceback.format_exception(error)), file=sys.stderr)
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _done_meanwhile(job: Job, store: Store, planned: Stamp) -> Record | None:
    """The record, even of a failure, that another process has written since this one planned the job."""
    record = store.written_since(job.id, planned)
    lacks_weights = job.inputs.keeps_weights and not store.weights_path(job.id).exists()
    return None if record and not record.error and lacks_weights else record


def _store_result(record: Record, outcome: Outcome, weights: Weights | None, store: Store) -> None:
    job = record.job
    path = store.weights_path(job.id)
    if weights and (job.inputs.keeps_weights or path.exists()):  # a damaged file is replaced even if nothing needs it
        weights.save(path)
    store.write(record, outcome)
    store.resume_path(job.id).unlink(missing_ok=True)


def run_job(job: Job, store: Store, engine: Engine, planned: Stamp = None) -> Record | None:
    """The job's record, or None if another process holds it. `planned` is its record's stamp when it was planned."""
    started = time.perf_counter()
    with ExitStack() as held, loading.afresh():
        try:
            Engine.choose(str(engine.device), engine.precision)  # raises if this node lacks the device or precision
            if not engine.once(lambda: held.enter_context(store.claim(job.id))):
                return None
            if record := engine.once(lambda: _done_meanwhile(job, store, planned)):
                return record
            with engine.configured(), loading.watching(partial(_check_read, _checked_files(job, store), store)):
                outcome, weights = compute(job, store, engine)
            hardware = outcome.timed_on or engine.hardware()
            if job.machine not in ("", machine := timing_machine(hardware)):
                # A Slurm node is unknown at planning. The job keeps its id, but is pooled only within one machine.
                job = job.replace(machine=machine, group=digest(job.group, machine))
            summary = outcome.model_dump(include=SUMMARY)
            result = record_of(job, hardware, time.perf_counter() - started, **summary)
            engine.once(lambda: _store_result(result, outcome, weights, store))
            return result
        except (Exception, SystemExit, _ReadRefusedError) as error:
            if isinstance(error, SystemExit) and not loading.raised_by_own_code(error):
                raise  # a signal's handler is stopping the process
            cause = _failure_message(error, job, store)
            failure = record_of(job, str(engine.device), time.perf_counter() - started, error=cause)
            if engine.writes:
                store.write_failure(failure)
            if engine.ranks > 1 and not isinstance(error, HarnessError | OSError | _ReadRefusedError):
                # The other ranks may be waiting for this one inside a step, and only its exit frees them.
                raise HarnessError(f"Failed: {job.title}: {cause}") from error
            return failure


def run_when_unlocked(job: Job, store: Store, engine: Engine, planned: Stamp) -> Record:
    while (record := run_job(job, store, engine, planned)) is None:
        time.sleep(SECONDS_BETWEEN_TRIES)
    return record
