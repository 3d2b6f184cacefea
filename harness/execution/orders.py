"""What another process needs to run a job: names and settings, from which it plans the run again."""

from dataclasses import dataclass

from harness.errors import HarnessError
from harness.runs.attempt import attempt, record_of
from harness.runs.plan import Plan, Step
from harness.runs.planner import Decided, make_plan
from harness.runs.records import Job, Outcome, Record
from harness.runs.request import Request
from harness.runs.store import Stamp, Store
from harness.training.engine import Engine

_plans: list[Plan] = []  # a worker serves one run


@dataclass(frozen=True)
class Order:
    request: Request
    decided: Decided
    job: Job
    planned: Stamp
    engine: Engine

    @classmethod
    def of(cls, step: Step, plan: Plan, engine: Engine) -> "Order":
        decided = Decided(plan.placement, plan.measured)
        return cls(plan.request, decided, step.job, plan.pending[step.job.id], engine)

    def failure(self, cause: str) -> Record:
        """For a job that could not say so itself."""
        record, store = (
            record_of(self.job, self.decided.placement.machine, 0, Outcome(), cause),
            Store(self.request.results),
        )
        with store.claim(self.job.id) as claimed:
            if claimed:
                store.write_failure(record)
        return record

    def carry_out(self) -> Record | None:
        """As `attempt`."""
        try:
            Engine.choose(str(self.engine.device))  # raises where the device is not
            if not _plans:
                _plans.append(make_plan(self.request, self.decided))
        except HarnessError as error:
            return self.failure(str(error))
        plan = _plans[0]
        if self.job.id not in plan.steps:
            obstacles = (*plan.broken, *plan.missing)
            return self.failure(" ".join(("Its code or data has changed or gone since it was planned.", *obstacles)))
        return attempt(plan.steps[self.job.id], plan, self.engine, self.planned)
