"""A fine-tuned classifier under ModelNet-C's corruptions, and under rotations."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from harness.backbones.recipes import Recipe, View
from harness.contracts.finetuning import Finetuning
from harness.contracts.protocol import Task, Trial, scores
from harness.data import augment
from harness.data.batches import Batches
from harness.data.benchmarks import modelnet_c
from harness.data.corruptions import CORRUPTIONS, OFFICIAL_POINTS, STRENGTHS
from harness.data.dataset import Split
from harness.differences import Difference
from harness.errors import UnsupportedError
from harness.plugins.loading import file_digest, once_a_command
from harness.runs.metrics import Metric
from harness.runs.records import Outcome
from harness.training.features import evaluation_batch_size, extraction_seconds
from harness.training.supervised import Supervised

ROTATIONS: dict[str, Callable[[Tensor], Tensor]] = {"up": augment.rotate_about_up, "so3": augment.rotate_uniformly}
# DGCNN's accuracies on the official files: clean, and in the order of CORRUPTIONS.
DGCNN_CLEAN, DGCNN = 0.926, np.array([0.906, 0.684, 0.785, 0.752, 0.793, 0.705, 0.725])
GENERATED = Difference("corruptions", "generated", "generated corruptions, not ModelNet-C's files")


class RobustnessSettings(Recipe):
    training_rotation: Literal["none", "up", "so3"] = "none"
    """Turns each training cloud afresh, about the up axis or uniformly in SO(3)."""

    def augmented(self, clouds: Tensor) -> Tensor:
        turn = ROTATIONS.get(self.training_rotation)
        return super().augmented(turn(clouds) if turn else clouds)


def corruption_errors(clean: float, corrupted: np.ndarray) -> tuple[float, float]:
    """mCE and RmCE, from the share correct when clean and under each corruption. The official code rounds each step."""
    clean, corrupted = round(clean, 3), corrupted.round(3)
    errors, relative = (1 - corrupted) / (1 - DGCNN), (clean - corrupted) / (DGCNN_CLEAN - DGCNN)
    return float(errors.round(3).mean().round(3)), float(relative.round(3).mean().round(3))


class Robustness(Finetuning):
    metrics: ClassVar = dict.fromkeys(("mCE", "RmCE"), Metric("lower", "% of DGCNN's"))

    def defaults(self) -> RobustnessSettings:
        return RobustnessSettings(**self.setup.recipe("classification").model_dump())

    def _official(self, recipe: Recipe) -> list[Path]:
        """ModelNet-C's files, where they fit the job: they hold test shapes, at one size."""
        fit = self.dataset.name == "modelnet40" and not self.setup.validating and recipe.points == OFFICIAL_POINTS
        return modelnet_c.official_files(self.setup.data_folder) if fit else []

    def _accepts(self, points: int) -> bool:
        """Whether the network runs on clouds of this size."""
        backbone, settings = self.setup.backbone, self.setup.backbone_settings

        def attempt() -> bool:
            try:
                with torch.random.fork_rng([]), torch.no_grad():
                    backbone(settings).eval()(torch.rand(2, points, 3))
            except Exception:  # each network refuses in its own way
                return False
            return True

        return once_a_command(("accepts", backbone.name, settings.model_dump_json(), points), attempt)

    def tasks(self, settings: RobustnessSettings) -> list[Task]:
        self.setup.require_classes()
        # A network that only runs on a GPU fails at both sizes here, and is given its chance there.
        if not self._accepts(fewest := settings.points // 4) and self._accepts(settings.points):
            raise UnsupportedError(f"corruptions leave as few as {fewest} points, which this backbone does not take")
        files = {f"modelnet-c {file.stem}": file_digest(file) for file in self._official(settings)}
        differences = () if files else (GENERATED,)
        return [self.task("clean", settings, len(self.dataset.train), fingerprints=files, differences=differences)]

    def test_sets(self, trial: Trial) -> Iterator[tuple[str, Split]]:
        clouds = torch.tensor(self.dataset.test.points[:])
        for name, turn in ROTATIONS.items():
            with trial.engine.forked_randomness():
                torch.manual_seed(trial.seed)  # so that all methods meet the same rotations
                turned = turn(clouds).numpy()
            yield f"rotated-{name}", replace(self.dataset.test, points=turned)

    def corrupted_sets(self, recipe: Recipe) -> Iterator[Split]:
        """The clean set, and then each corruption at each strength. All seeds and methods meet the same ones."""
        if files := self._official(recipe):
            yield from map(modelnet_c.read_file, files)
            return
        test, random = self.dataset.test, np.random.RandomState(0)
        normalise = recipe.normalise and self.dataset.benchmark != "modelnet40"
        view = View(points=recipe.points, sampling="first", normalise=normalise)
        clean = view.repeatably(torch.tensor(test.points[:, : recipe.points])).numpy()
        yield Split(clean, test.labels)
        for corrupt in CORRUPTIONS.values():
            for strength in STRENGTHS:
                yield Split(np.array([corrupt(cloud, strength, random) for cloud in clean], np.float32), test.labels)

    @torch.no_grad()
    def _correct(self, model: Supervised, shapes: Split, trial: Trial) -> np.ndarray:
        """Whether each shape is classed rightly.

        Clouds go in as they are: sampling or normalising would undo corruptions.
        """
        batches = Batches(shapes, trial.engine.device).in_order(evaluation_batch_size(model.recipe, trial.engine))
        with trial.engine.autocast():
            predictions = torch.cat([model.logits(batch.points).argmax(1) for batch in batches])
        return predictions.cpu().numpy() == shapes.labels

    def finish(self, model: Supervised, trial: Trial, outcome: Outcome) -> None:
        clean, *rest = (self._correct(model.eval(), shapes, trial) for shapes in self.corrupted_sets(model.recipe))
        correct = np.reshape(rest, (len(CORRUPTIONS), len(STRENGTHS), -1)).mean(1)  # (corruptions, shapes)
        each = {f"accuracy/{name}": 100 * row.mean() for name, row in zip(CORRUPTIONS, correct, strict=True)}
        outcome.scores += scores("corrupted", {"accuracy": 100 * correct.mean()} | each)
        outcome.per_shape["corrupted/last"] = correct.mean(0).tolist()
        if self.dataset.benchmark == "modelnet40":  # DGCNN's errors say nothing of another task
            mce, rmce = corruption_errors(float(clean.mean()), correct.mean(1))
            outcome.scores += scores("corruption-error", {"mCE": 100 * mce, "RmCE": 100 * rmce})
            shares = ((1 - correct) / (1 - DGCNN[:, None])).mean(0)
            # Shifted so that their mean is the rounded mCE.
            outcome.per_shape["corruption-error/last"] = (100 * (shares - shares.mean() + mce)).tolist()
        super().finish(model, trial, outcome)

    def estimate_seconds(self, trial: Trial) -> float:
        recipe, test = trial.task.settings, self.dataset.test
        each = extraction_seconds(trial.weights.build(**recipe.backbone), recipe, test, trial.engine)
        return (super().estimate_seconds(trial) or 0) + each * len(test) * (len(modelnet_c.NAMES) + len(ROTATIONS))
