"""Fine-tuning on 1, 5, 10 and 20% of the labels, scored on the whole test set."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from harness.backbones.recipes import Recipe
from harness.contracts.finetuning import Finetuning
from harness.contracts.protocol import Task, Trial
from harness.data.dataset import Dataset


class LabelFractionSettings(Recipe):
    percents: tuple[Annotated[float, Field(gt=0, le=100)], ...] = Field(default=(1, 5, 10, 20), min_length=1)


def labelled_subset(labels: np.ndarray, percent: float, seed: int) -> np.ndarray:
    """One shape of each class, then any others. A seed's subsets are nested, and the same for every method."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    firsts = np.unique(labels[shuffled], return_index=True)[1]
    ranked = np.concatenate([shuffled[firsts], np.delete(shuffled, firsts)])
    return np.sort(ranked[: max(len(firsts), round(percent / 100 * len(labels)))])


class LabelFraction(Finetuning):
    def defaults(self) -> LabelFractionSettings:
        return LabelFractionSettings(**self.setup.recipe("few-labels").model_dump())

    def _subset(self, percent: float, seed: int) -> np.ndarray:
        assert self.dataset.train.labels is not None
        return labelled_subset(self.dataset.train.labels, percent, seed)

    def tasks(self, settings: LabelFractionSettings) -> list[Task]:
        self.setup.require_classes()
        return [
            self.task(f"{percent:g}%", settings.replace(percents=(percent,)), len(self._subset(percent, 0)))
            for percent in settings.percents
        ]

    def problem(self, trial: Trial) -> Dataset:
        return replace(
            self.dataset, train=self.dataset.train[self._subset(trial.task.settings.percents[0], trial.seed)]
        )
