"""A linear classifier on frozen features: the papers' SVM, and one that is fair across backbones."""

from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.backbones.recipes import ProbeRecipe
from harness.contracts.protocol import Protocol, Task, Trial, accuracies, scores
from harness.data.batches import Batch
from harness.data.dataset import Split
from harness.runs.records import Outcome
from harness.settings import TrainingSettings
from harness.training.engine import Engine
from harness.training.features import dataset_features, extraction_seconds
from harness.training.loop import Objective, Trainer
from harness.training.resume import resumable
from harness.training.svm import C_CANDIDATES, choose_c, fit_seconds, standardise, svm_predictions
from harness.training.tsne import tsne, tsne_seconds

# PointJEM's paper gives no recipe for its linear layer. This is the one its authors released with PointMoment.
LAYER_RECIPE = TrainingSettings(epochs=100, batch_size=16, optimiser="adam", lr=0.3, final_lr=0, weight_decay=1e-6)


class ProbeSettings(ProbeRecipe):
    classifier: Literal["svm", "linear-layer"] = "svm"
    """`svm` gives two readings: the papers', and standardised features with C chosen on training shapes."""


class LinearLayer(Objective):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def prepare(self, batch: Batch) -> tuple[Any, ...]:
        return batch.points, batch.labels

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.linear(features), labels)


class LinearProbe(Protocol):
    datasets = ("modelnet40", "scanobjectnn-obj-bg")

    def defaults(self) -> ProbeSettings:
        return ProbeSettings(**self.setup.backbone.probe_recipe(self.setup.backbone_settings).model_dump())

    def tasks(self, settings: ProbeSettings) -> list[Task]:
        self.setup.require_classes()
        self.setup.backbone_settings.override({"points": settings.points}, "linear-probe.")
        is_random = settings.classifier == "linear-layer" or self.setup.features_vary(settings)
        return [Task(settings.classifier, settings, self.setup.seeds if is_random else 1)]

    def evaluate(self, trial: Trial) -> Outcome:
        train, test = dataset_features(trial.weights, trial.task.settings, self.dataset, trial.engine, trial.seed)
        labels, truth = self.dataset.train.labels, self.dataset.test.labels
        assert labels is not None and truth is not None
        outcome = Outcome(per_shape={"labels": truth.tolist()}, class_names=list(self.dataset.class_names))
        if trial.seed == 0:
            outcome.exhibits = tsne(test, truth, self.dataset.class_names)
        if trial.task.settings.classifier == "linear-layer":
            predictions = {"linear-layer": self._train_layer(Split(train, labels), test, trial)}
        else:
            outcome.details["standardised_c"] = c = choose_c(train, labels, seed=0)
            standard_train, standard_test = standardise(train, test)
            predictions = {
                "svm": svm_predictions(train, labels, test, [trial.task.settings.svm_c])[0],
                "standardised": svm_predictions(standard_train, labels, standard_test, [c])[0],
            }
        for setting, predicted in predictions.items():
            outcome.scores += scores(setting, accuracies(predicted, truth))
            outcome.per_shape[f"{setting}/last"] = predicted.tolist()
        return outcome

    def _layer_trainer(self, train: Split, trial: Trial) -> tuple[LinearLayer, Trainer]:
        layer = LinearLayer(train.points.shape[1], len(self.dataset.class_names))
        recipe = LAYER_RECIPE.replace(batch_size=min(LAYER_RECIPE.batch_size, len(train)))
        return layer, Trainer(layer, recipe, train, Engine(trial.engine.device, compile="never"))

    def _train_layer(self, train: Split, test: np.ndarray, trial: Trial) -> np.ndarray:
        layer, trainer = self._layer_trainer(train, trial)
        with resumable(trial.resume_file, trial.engine, trainer) as resume:
            list(trainer.epochs("linear layer", resume.reached))
        return layer.linear.cpu()(torch.from_numpy(test)).argmax(1).numpy()

    def estimate_seconds(self, trial: Trial) -> float:
        backbone, train, test = trial.weights.build(), self.dataset.train, self.dataset.test
        seconds = (len(train) + len(test)) * extraction_seconds(backbone, trial.task.settings, train, trial.engine)
        seconds += tsne_seconds(len(test)) / trial.task.seeds
        if trial.task.settings.classifier == "linear-layer":
            blank = Split(np.zeros((len(train), backbone.feature_width), np.float32), train.labels)
            trainer = self._layer_trainer(blank, trial)[1]
            return seconds + trainer.steps * trainer.seconds_per_step(10, 0.1)
        fits = 2 + 0.8**2 * len(C_CANDIDATES)  # the two readings, and the choice of C on four fifths of the shapes
        return seconds + fits * fit_seconds(len(train), backbone.feature_width, len(self.dataset.class_names))
