"""Hands jobs to free slots, each after the job that it starts from."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from harness.progress import console
from harness.runs.attempt import attempt
from harness.runs.executors.tally import Tally
from harness.runs.plan import Plan, Step
from harness.runs.records import Record
from harness.training.engine import Engine

SECONDS_BETWEEN_TRIES = 1


def patiently(try_job: Callable[..., Record | None], *arguments: Any) -> Record:
    """Waits for any other process that holds the job."""
    while (record := try_job(*arguments)) is None:
        time.sleep(SECONDS_BETWEEN_TRIES)
    return record


class Slot:
    """Runs one job at a time, in this process."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self.plan, self.engine = plan, engine

    def start(self, step: Step, shared: bool) -> Future[Record | None]:
        future: Future[Record | None] = Future()
        future.set_result(attempt(step, self.plan, self.engine, self.plan.pending[step.job.id]))
        return future

    def result(self, future: Future[Record | None], step: Step) -> Record | None:
        return future.result()


class _Schedule:
    def __init__(self, steps: Iterable[Step], slots: Sequence[Slot], tally: Tally) -> None:
        self.slots, self.tally, self.timed = slots, tally, tally.plan.timed
        self.unfinished = {step.job.id: step for step in steps}
        self.running: dict[Slot, tuple[Future[Record | None], Step]] = {}
        self.held_elsewhere: dict[str, float] = {}  # when to try each again
        self.announced: set[str] = set()

    def slot_for(self, step: Step) -> Slot | None:
        """A job whose time is measured starts on an idle device, and keeps it."""
        alone = step.job.id in self.timed
        taken = {slot.engine.device for slot, (_, other) in self.running.items() if alone or other.job.id in self.timed}
        return next((slot for slot in self.slots if slot not in self.running and slot.engine.device not in taken), None)

    def start_all_that_can(self) -> None:
        started = {step.job.id for _, step in self.running.values()}
        for job_id, step in self.unfinished.items():
            if len(self.running) == len(self.slots):
                return
            blocked = step.job.parent in self.unfinished or time.monotonic() < self.held_elsewhere.get(job_id, 0)
            if job_id not in started and not blocked and (slot := self.slot_for(step)):
                if job_id not in self.held_elsewhere:
                    self.tally.starting(step)
                neighbours = sum(other.engine.device == slot.engine.device for other in self.slots) - 1
                self.running[slot] = slot.start(step, neighbours > 0 and job_id not in self.timed), step

    def collect(self) -> None:
        wait([future for future, _ in self.running.values()], SECONDS_BETWEEN_TRIES, FIRST_COMPLETED)
        for slot, (future, step) in [item for item in self.running.items() if item[1][0].done()]:
            del self.running[slot]
            if record := slot.result(future, step):
                del self.unfinished[step.job.id]
                self.tally.add(record)
            else:
                self.held_elsewhere[step.job.id] = time.monotonic() + SECONDS_BETWEEN_TRIES

    def idle(self) -> None:
        for job_id in (self.held_elsewhere.keys() & self.unfinished.keys()) - self.announced:
            console.print(f"Waiting for another process to finish {self.unfinished[job_id].job.title}.")
            self.announced.add(job_id)
        time.sleep(SECONDS_BETWEEN_TRIES / 4)


def schedule(steps: Iterable[Step], slots: Sequence[Slot], tally: Tally) -> None:
    """Returns once each job has ended, here or in another process."""
    state = _Schedule(steps, slots, tally)
    while state.unfinished:
        state.start_all_that_can()
        if state.running:
            state.collect()
        else:
            state.idle()
