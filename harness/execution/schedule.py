"""Hands jobs to free slots, each after the job that it starts from, and says how each ends."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from harness.execution.plan import Plan
from harness.execution.running import OUT_OF_MEMORY, SECONDS_BETWEEN_TRIES, run_job
from harness.progress import console, duration
from harness.runs.code_history import recall_side_files
from harness.runs.job import Job
from harness.runs.records import Record
from harness.training.engine import Engine


class OutdatedPlanError(Exception):
    """A job has read a file that its id did not cover, so the command must be planned again."""


class Tally:
    """Prints each job's result, and collects the failures."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.ended = plan, 0
        self.failures: list[Record] = []

    def show_weights(self, job: Job) -> None:
        if job.kind != "evaluate" and (path := self.plan.store.weights_path(job.id)).exists():
            console.print(f"Weights of {job.title}: {path}")

    def starting(self, job: Job) -> None:
        if job.pretrains:
            console.print(job.title)

    def add(self, record: Record) -> None:
        if record.error and recall_side_files(self.plan.store) > self.plan.side_files:
            raise OutdatedPlanError(record.error)
        self.ended += 1
        shown = record.headlines()
        scores = "".join(f"{score.setting if shown[1:] else score.metric} {score.value:.1f}, " for score in shown)
        result = f"FAILED. {record.error}" if record.error else scores + duration(record.seconds)
        console.print(f"[{self.ended}/{len(self.plan.pending)}] {record.job.title}: {result}")
        if record.error:
            self.failures.append(record)
        else:
            self.show_weights(record.job)


class Slot:
    """Runs one job at a time, in this process."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self.plan, self.engine = plan, engine

    def start(self, job: Job, shared: bool) -> Future[Record | None]:
        future: Future[Record | None] = Future()
        future.set_result(run_job(job, self.plan.store, self.engine, self.plan.pending[job.id]))
        return future

    def result(self, future: Future[Record | None], job: Job) -> Record | None:
        return future.result()


class _Schedule:
    def __init__(self, jobs: Iterable[Job], slots: Sequence[Slot], tally: Tally) -> None:
        self.slots, self.tally, self.plan = slots, tally, tally.plan
        self.unfinished = {job.id: job for job in jobs}
        self.alone = set(self.plan.alone)  # grows by each job that runs out of memory beside others
        self.running: dict[Slot, tuple[Future[Record | None], Job]] = {}
        self.held_elsewhere: dict[str, float] = {}  # jobs that another process has locked, and when to retry
        self.announced: set[str] = set()

    def shares(self, slot: Slot, job: Job) -> bool:
        return job.id not in self.alone and sum(other.engine.device == slot.engine.device for other in self.slots) > 1

    def slot_for(self, job: Job) -> Slot | None:
        """A free slot for the job, if any. A job that must run alone needs an idle device, and blocks it."""
        taken = {slot.engine.device for slot, (_, other) in self.running.items() if {job.id, other.id} & self.alone}
        return next((slot for slot in self.slots if slot not in self.running and slot.engine.device not in taken), None)

    def start_all_that_can(self) -> None:
        started = {job.id for _, job in self.running.values()}
        for job_id, job in self.unfinished.items():
            if len(self.running) == len(self.slots):
                return
            blocked = job.parent in self.unfinished or time.monotonic() < self.held_elsewhere.get(job_id, 0)
            if job_id not in started and not blocked and (slot := self.slot_for(job)):
                if job_id not in self.held_elsewhere:
                    self.tally.starting(job)
                self.running[slot] = slot.start(job, self.shares(slot, job)), job

    def collect(self) -> None:
        wait([future for future, _ in self.running.values()], SECONDS_BETWEEN_TRIES, FIRST_COMPLETED)
        for slot, (future, job) in [item for item in self.running.items() if item[1][0].done()]:
            del self.running[slot]
            record = slot.result(future, job)
            if record and (record.error or "").startswith(OUT_OF_MEMORY) and self.shares(slot, job):
                console.print(f"{job.title} ran out of memory beside other jobs, and will run alone.")
                self.alone.add(job.id)
                self.plan.pending[job.id] = self.plan.store.stamp(job.id)  # or its failure would count as its result
            elif record:
                del self.unfinished[job.id]
                self.tally.add(record)
            else:
                self.held_elsewhere[job.id] = time.monotonic() + SECONDS_BETWEEN_TRIES

    def idle(self) -> None:
        for job_id in (self.held_elsewhere.keys() & self.unfinished.keys()) - self.announced:
            console.print(f"Waiting for another process to finish {self.unfinished[job_id].title}.")
            self.announced.add(job_id)
        time.sleep(SECONDS_BETWEEN_TRIES / 4)


def schedule(jobs: Iterable[Job], slots: Sequence[Slot], tally: Tally) -> None:
    """Runs the jobs, and returns once each has ended, here or in another process."""
    state = _Schedule(jobs, slots, tally)
    while state.unfinished:
        state.start_all_that_can()
        if state.running:
            state.collect()
        else:
            state.idle()
