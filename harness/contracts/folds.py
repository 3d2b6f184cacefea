"""The base of few-shot protocols: a few shapes of a few classes, with one fold for each seed."""

from dataclasses import replace
from itertools import product
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from harness.contracts.protocol import Protocol, Task, Trial
from harness.data.catalog import published_folds
from harness.data.dataset import Dataset, Split
from harness.differences import Difference
from harness.errors import HarnessError
from harness.settings import Settings

PUBLISHED_FOLDS = 10
PUBLISHED_QUERIES = 20


class FoldSettings(Settings):
    ways: tuple[Annotated[int, Field(ge=2)], ...] = Field(default=(5, 10), min_length=1)
    shots: tuple[PositiveInt, ...] = Field(default=(10, 20), min_length=1)
    queries: PositiveInt = PUBLISHED_QUERIES
    """Test shapes of each class."""
    published_folds: bool = True
    """Use ModelNet40's published folds where the data folder has them."""


def eligible_classes(dataset: Dataset, shot: int, queries: int) -> np.ndarray:
    assert dataset.train.labels is not None and dataset.test.labels is not None
    train, test = (
        np.bincount(y, minlength=len(dataset.class_names)) for y in (dataset.train.labels, dataset.test.labels)
    )
    return np.flatnonzero((train >= shot) & (test >= queries))


def draw_fold(dataset: Dataset, way: int, shot: int, queries: int, fold: int) -> Dataset:
    """A few-shot fold. It depends on its arguments alone, so every method meets the same folds."""
    random = np.random.default_rng([way, shot, fold])
    classes = random.choice(eligible_classes(dataset, shot, queries), way, replace=False)

    def draw(split: Split, each: int) -> Split:
        shapes = [random.choice(np.flatnonzero(split.labels == label), each, replace=False) for label in classes]
        return replace(split[np.concatenate(shapes)], labels=np.arange(way).repeat(each))

    names = tuple(dataset.class_names[label] for label in classes)
    return replace(dataset, train=draw(dataset.train, shot), test=draw(dataset.test, queries), class_names=names)


class Folds(Protocol):
    """A protocol on few-shot folds. Its settings extend `FoldSettings`, and `problem` gives a job's fold."""

    def queries(self) -> int:
        """The default for each class's test shapes. A validation set may have fewer than the published folds."""
        if not self.setup.validating or self.dataset.test.labels is None:
            return PUBLISHED_QUERIES
        counts = np.sort(np.bincount(self.dataset.test.labels))[::-1][: max(FoldSettings().ways)]
        return int(np.clip(counts[-1], 1, PUBLISHED_QUERIES))

    @property
    def _has_published(self) -> bool:
        return self.dataset.name == "modelnet40" and not self.setup.validating  # those folds hold test shapes

    def _published(self, settings: FoldSettings, fold: int) -> Dataset | None:
        if settings.published_folds and self._has_published and settings.queries == PUBLISHED_QUERIES:
            return published_folds(self.setup.data_folder, settings.ways[0], settings.shots[0], fold)
        return None

    def tasks(self, settings: FoldSettings) -> list[Task]:
        self.setup.require_classes()
        tasks, too_large = [], []
        for way, shot in product(settings.ways, settings.shots):
            name, one = f"{way}-way-{shot}-shot", settings.replace(ways=(way,), shots=(shot,))
            published = [fold for i in range(PUBLISHED_FOLDS) if (fold := self._published(one, i))]
            folds = {f"fold {i}": fold.fingerprint for i, fold in enumerate(published)}
            if folds and self.setup.seeds > PUBLISHED_FOLDS:
                raise HarnessError(
                    f"There are only {PUBLISHED_FOLDS} published few-shot folds. "
                    "Ask for fewer --seeds, or set the protocol's published_folds=false."
                )
            if not folds and len(eligible_classes(self.dataset, shot, settings.queries)) < way:
                too_large.append(name)
                continue
            seeded = (Difference("folds", "seeded", "seeded folds, not the published ones"),) * self._has_published
            differences = published[0].differences if published else seeded
            tasks.append(Task(name, one, self.setup.seeds, "folds", fingerprints=folds, differences=differences))
        if too_large:
            self.left_out.append(
                f"too few classes have the shapes for {', '.join(too_large)} with {settings.queries} test shapes each; "
                "lower its ways, shots or queries with --set"
            )
        return tasks

    def problem(self, trial: Trial) -> Dataset:
        settings = trial.task.settings
        return self._published(settings, trial.seed) or draw_fold(
            self.dataset, settings.ways[0], settings.shots[0], settings.queries, trial.seed
        )
