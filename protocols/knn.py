"""A vote of the nearest training shapes, by the cosine of their frozen features."""

import numpy as np
from pydantic import PositiveInt

from harness.backbones.recipes import View
from harness.contracts.protocol import Protocol, Task, Trial, classified
from harness.errors import UnsupportedError
from harness.runs.records import Outcome
from harness.training.features import dataset_features, extraction_seconds


class KnnSettings(View):
    k: PositiveInt = 5
    """Neighbours, each with one vote, as in AsymDSD. A tie goes to the first class."""


def knn_predictions(features: np.ndarray, labels: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    from sklearn.neighbors import KNeighborsClassifier

    # In float64, as an untrained network's features can be so alike that their cosines round to 1.
    return KNeighborsClassifier(k, metric="cosine").fit(features.astype(float), labels).predict(queries.astype(float))


class Knn(Protocol):
    datasets = ("modelnet40", "scanobjectnn-obj-bg")

    def defaults(self) -> KnnSettings:
        return KnnSettings(**self.setup.probe_view().model_dump())

    def tasks(self, settings: KnnSettings) -> list[Task]:
        self.setup.require_classes()
        self.setup.backbone_settings.override({"points": settings.points}, "knn.")
        if settings.k > len(self.dataset.train):
            raise UnsupportedError(f"{self.dataset.name} has fewer training shapes than knn.k={settings.k}")
        return [Task("cosine", settings, self.setup.seeds if self.setup.features_vary(settings) else 1)]

    def evaluate(self, trial: Trial) -> Outcome:
        settings, labels = trial.task.settings, self.dataset.train.labels
        assert labels is not None
        train, test = dataset_features(trial.weights, settings, self.dataset, trial.engine, trial.seed)
        return classified(trial.task.setting, knn_predictions(train, labels, test, settings.k), self.dataset)

    def estimate_seconds(self, trial: Trial) -> float:
        each = extraction_seconds(trial.weights.build(), trial.task.settings, self.dataset.train, trial.engine)
        return each * (len(self.dataset.train) + len(self.dataset.test))
