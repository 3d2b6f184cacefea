"""Fine-tuning on 1, 5, 10 and 20% of the labels, scored on the whole test set."""

from pydantic import Field

from harness.backbones.recipes import Recipe
from harness.contracts.finetuning import Finetuning, Percent, labelled_count, with_few_labels
from harness.contracts.protocol import Task, Trial
from harness.data.dataset import Dataset


class LabelFractionSettings(Recipe):
    percents: tuple[Percent, ...] = Field(default=(1, 5, 10, 20), min_length=1)


class LabelFraction(Finetuning):
    def defaults(self) -> LabelFractionSettings:
        return LabelFractionSettings(**self.setup.recipe("few-labels").model_dump())

    def tasks(self, settings: LabelFractionSettings) -> list[Task]:
        self.setup.require_classes()
        sizes = {percent: labelled_count(self.dataset, percent) for percent in settings.percents}
        return [self.task(f"{each:g}%", settings.replace(percents=(each,)), size) for each, size in sizes.items()]

    def problem(self, trial: Trial) -> Dataset:
        return with_few_labels(self.dataset, trial.task.settings.percents[0], trial.seed)
