"""Jobs side by side, each slot in a process of its own, so that a crash ends one job only."""

import math
import os
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor

from harness.progress import labelled_lines
from harness.runs.executors.orders import Order
from harness.runs.executors.schedule import Slot, schedule
from harness.runs.executors.tally import Tally
from harness.runs.plan import Plan, Step
from harness.runs.records import Record
from harness.training.engine import Engine

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _serve(parent: int) -> int:
    """Leaves stopping to the parent, and stops if that dies. Gives the worker's process id."""

    def stop_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)

    # loky would take a job's memory for a leak, and replace this process with one that has not been through here.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    return os.getpid()


def _work(order: Order) -> Record | None:
    with labelled_lines(order.job.title):
        return order.carry_out()


class Worker(Slot):
    def __init__(self, plan: Plan, engine: Engine) -> None:
        super().__init__(plan, engine)
        self.pool: ProcessPoolExecutor | None = None

    def start(self, step: Step, shared: bool) -> Future[Record | None]:
        order = Order.of(step, self.plan, replace(self.engine, shared=shared))
        with suppress(BrokenProcessPool):  # it may have been killed while idle
            if self.pool:
                return self.pool.submit(_work, order)
        self.pool = ProcessPoolExecutor(1, env=dict.fromkeys(THREAD_VARIABLES, str(self.engine.threads)))
        self.process = self.pool.submit(_serve, os.getpid())
        return self.pool.submit(_work, order)

    def result(self, future: Future[Record | None], step: Step) -> Record | None:
        try:
            return future.result()
        except BrokenProcessPool:
            self.pool = None
            cause = "Its process was killed, as the system does when memory runs out. Try fewer --jobs."
            return Order.of(step, self.plan, self.engine).failure(cause)

    def ask_to_stop(self) -> None:
        """A job that is training saves its state first."""
        with suppress(BrokenProcessPool, ProcessLookupError):
            if self.pool:
                os.kill(self.process.result(), signal.SIGTERM)


def execute(plan: Plan, tally: Tally) -> None:
    workers = [Worker(plan, replace(plan.engine, device=device)) for device in plan.placement.slots]
    try:
        schedule(plan.pending_steps(), workers, tally)
    except BaseException:
        for worker in workers:
            worker.ask_to_stop()
        raise
    finally:
        for pool in filter(None, (worker.pool for worker in workers)):
            pool.shutdown()
