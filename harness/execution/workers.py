"""Runs jobs side by side, each slot in a process of its own, so that a crash ends one job only.

A single slot runs its jobs in this process, until a GPU fault forces it into a new one.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor

from harness.errors import HarnessError
from harness.execution.plan import Plan
from harness.execution.running import record_of, run_job
from harness.execution.schedule import Slot, Tally, schedule
from harness.plugins import loading
from harness.progress import labelled_lines
from harness.runs.job import Job
from harness.runs.records import Record
from harness.runs.store import Stamp, Store
from harness.training.engine import Engine

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

_worker_lifetime = ExitStack()


def _set_up_worker(parent: int) -> int:
    """Makes a new worker ignore Ctrl-C, which its parent handles, and stop if its parent dies. Returns its pid."""

    def stop_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)

    # loky would take a job's memory for a leak, and replace this process with one that has not been set up.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    _worker_lifetime.enter_context(loading.afresh())  # it serves one command, and so reads code and data once
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    return os.getpid()


def _work(job: Job, store: Store, engine: Engine, planned: Stamp) -> Record | None:
    with labelled_lines(job.title):
        record = run_job(job, store, engine, planned)
    engine.release_memory()  # other workers share the card, and this one may now stay idle
    return record


class Worker(Slot):
    def __init__(self, plan: Plan, engine: Engine, in_process: bool) -> None:
        super().__init__(plan, engine)
        self.in_process = in_process
        self.pool: ProcessPoolExecutor | None = None

    def start(self, job: Job, shared: bool) -> Future[Record | None]:
        if self.in_process:
            return super().start(job, shared)
        engine = replace(self.engine, shared=shared, threads=self.plan.placement.engine_for(shared).threads)
        arguments = job, self.plan.store, engine, self.plan.pending[job.id]
        with suppress(BrokenProcessPool):  # it may have been killed while idle
            if self.pool:
                return self.pool.submit(_work, *arguments)
        most = self.engine.threads or torch.get_num_threads()
        self.pool = ProcessPoolExecutor(1, env=dict.fromkeys(THREAD_VARIABLES, str(most)))
        self.pid = self.pool.submit(_set_up_worker, os.getpid())
        return self.pool.submit(_work, *arguments)

    def result(self, future: Future[Record | None], job: Job) -> Record | None:
        try:
            record = future.result()
        except BrokenProcessPool:
            self.pool = None
            cause = "Its process was killed, as the system does when memory runs out. Try fewer --jobs."
            failure = record_of(job, self.plan.placement.machine, error=cause)
            with self.plan.store.claim(job.id) as claimed:
                if claimed:
                    self.plan.store.write_failure(failure)
            return failure
        if record and record.error and not self._device_works():
            if self.plan.request.holds_objects:
                raise HarnessError(f"Failed: {job.title}: {record.error}\nRestart Python, which has lost the GPU.")
            self.close()
            self.in_process, self.pool = False, None
        return record

    def _device_works(self) -> bool:
        with suppress(BrokenProcessPool):
            return self.pool.submit(self.engine.works).result() if self.pool else self.engine.works()
        return False

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown()

    def ask_to_stop(self) -> None:
        """Tells the worker's process to stop. A job that is training saves its state first."""
        with suppress(BrokenProcessPool, ProcessLookupError):
            if self.pool:
                os.kill(self.pid.result(), signal.SIGTERM)


@contextmanager
def open_workers(plan: Plan, engine: Engine) -> Iterator[list[Worker]]:
    """A worker for each of the plan's slots."""
    devices = plan.placement.slots
    workers = [Worker(plan, replace(engine, device=device), in_process=len(devices) == 1) for device in devices]
    try:
        yield workers
    except BaseException:
        for worker in workers:
            worker.ask_to_stop()
        raise
    finally:
        for worker in workers:
            worker.close()


def execute(plan: Plan, tally: Tally) -> None:
    with open_workers(plan, plan.placement.engine) as workers:
        schedule(plan.pending_jobs(), workers, tally)
