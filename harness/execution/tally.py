"""Says how each job ends, and collects the failures."""

from harness.progress import console, duration
from harness.runs.origins import Origin
from harness.runs.plan import Plan, Step
from harness.runs.records import Outcome, Record


def _headline(outcome: Outcome) -> str:
    first = {score.setting: score for score in reversed(outcome.scores) if score.selection == "last"}
    several = len(first) > 1
    return "".join(f"{s.setting if several else s.metric} {s.value:.1f}, " for s in reversed(first.values()))


class Tally:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.ended = plan, 0
        self.failures: list[Record] = []

    def show_weights(self, step: Step) -> None:
        if isinstance(step, Origin) and (path := self.plan.store.weights_path(step.job.id)).exists():
            console.print(f"Weights of {step.job.title}: {path}")

    def starting(self, step: Step) -> None:
        if step.pretrains:
            console.print(step.job.title)

    def add(self, record: Record) -> None:
        self.ended += 1
        result = f"FAILED. {record.error}" if record.error else _headline(record.outcome) + duration(record.seconds)
        console.print(f"[{self.ended}/{len(self.plan.pending)}] {record.job.title}: {result}")
        if record.error:
            self.failures.append(record)
        else:
            self.show_weights(self.plan.steps[record.job.id])
