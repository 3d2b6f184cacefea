"""Wall-clock pretraining: the total of the real run on this hardware, or else a projection from some of its steps."""

from pydantic import NonNegativeFloat, PositiveInt

from harness.contracts.protocol import Protocol, Task, Trial, scores
from harness.errors import UnsupportedError
from harness.runs.records import Outcome
from harness.settings import Settings
from harness.training.sizes import SIZES


class ProjectionSettings(Settings):
    least_steps: PositiveInt = 10
    least_seconds: NonNegativeFloat
    """A projection times steps until it has reached both `least_steps` and `least_seconds`."""


class Timing(Protocol):
    measures_pretraining = True

    def defaults(self) -> ProjectionSettings:
        return ProjectionSettings(least_seconds=2 if self.setup.preset == "demo" else 20)

    def tasks(self, settings: ProjectionSettings) -> list[Task]:
        if not (self.setup.pretraining and self.setup.pretraining.trains):
            raise UnsupportedError("there is no pretraining to time")
        return [Task("measured" if self.setup.pretrained_here else "projected", settings, 1)]

    def evaluate(self, trial: Trial) -> Outcome:
        setting, timed = "measured", trial.parent
        if not (timed and timed.timed_on):  # it shared its device, or was resumed on other hardware
            assert self.setup.pretraining
            setting = "projected"
            timed = self.setup.pretraining.project(trial.engine, **trial.task.settings.model_dump())
        details = {name: value for name, value in timed.details.items() if name not in SIZES}
        times = {name: value for name, value in details.items() if not isinstance(value, str)}
        facts = {name: value for name, value in details.items() if name not in times}
        return Outcome(scores=scores(setting, times), details=facts, timed_on=timed.timed_on)

    def estimate_seconds(self, trial: Trial) -> float:
        if self.setup.pretrained_here:
            return 0
        assert self.setup.pretraining
        projection = self.setup.pretraining.project(trial.engine, 1, 0).details
        step = self.setup.pretraining.settings.model_dump()["batch_size"] / float(projection["clouds_per_second"])
        return 2 * step + max(trial.task.settings.least_steps * step, trial.task.settings.least_seconds)
