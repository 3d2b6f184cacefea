"""How a backbone is fed and tuned downstream. Recipes belong to the backbone, so all methods on it are tuned alike."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from harness.data import augment
from harness.settings import DropRate, Fraction, ScaleRange, Settings, TrainingSettings

# "classification", "few-shot", "few-labels", "segmentation", or a protocol's own, which is tuned as classification
# by every backbone and method that does not know it.
Purpose = str
MOST_PASSES = 500  # over the training shapes, in a run that is set in steps


class View(Settings):
    """What the backbone sees of a stored cloud."""

    points: PositiveInt
    sampling: Literal["farthest", "farthest-from-first", "random", "first"] = "random"
    """`first` covers the whole shape, as clouds are stored in farthest-point or in random order."""
    normalise: bool = False
    """Centre and scale into the unit sphere after sampling."""

    def sample(self, clouds: Tensor, count: int) -> Tensor:
        if self.sampling.startswith("farthest"):
            return augment.sample_farthest(clouds, count, self.sampling == "farthest")
        return augment.sample_random(clouds[:, :count] if self.sampling == "first" else clouds, count)

    def for_testing(self, clouds: Tensor) -> Tensor:
        clouds = self.sample(clouds, self.points)
        return augment.normalise(clouds) if self.normalise else clouds

    def repeatably(self, clouds: Tensor) -> Tensor:
        """`for_testing` without its draws: a sample starts at the first point, and a small cloud is repeated."""
        if clouds.shape[1] > self.points and self.sampling.startswith("farthest"):
            clouds = augment.sample_farthest(clouds, self.points, random_start=False)
        return self.for_testing(clouds.repeat(1, -(-self.points // clouds.shape[1]), 1)[:, : self.points])

    def is_random(self, stored_points: int) -> bool:
        return stored_points < self.points or (stored_points > self.points and not self.sampling.endswith("first"))


class ProbeRecipe(View):
    svm_c: PositiveFloat = 0.1
    """The C of the papers' SVM, which gives the `svm` score."""


class Recipe(TrainingSettings, View):
    steps: NonNegativeInt = 0
    """Unless 0, the length of the run, of which each epoch is an equal part. Setting `epochs` turns it off."""
    frozen: Fraction = 0.0
    """The share of the epochs for which `frozen_part` is held still. Setting it to 1 freezes the whole backbone."""
    frozen_part: Literal["blocks", "backbone"] = "blocks"
    """With `blocks`, a transformer's patch and position embeddings still train, and BatchNorm's statistics move."""
    frozen_lr: NonNegativeFloat = 0.0
    """Unless 0, the frozen epochs' own rate, which falls evenly to a tenth. The schedule then starts after them."""
    head_lr_factor: PositiveFloat = 1.0
    """Unless 1, the head and any class token train at this multiple of the rate, and all of them decay."""
    smoothing: DropRate = 0.0
    smooth_other_classes: bool = False
    """Whether `smoothing` is shared among the wrong classes only."""
    scale: ScaleRange = (1.0, 1.0)
    scale_per_cloud: bool = True
    """Whether each cloud draws its own scale. Otherwise one draw serves the whole batch."""
    scale_per_axis: bool = True
    shift: NonNegativeFloat = 0.0
    rotate: bool = False
    """Whether training clouds are turned about the up axis."""
    rotate_per_cloud: bool = False
    """Whether each cloud draws its own angle. Otherwise one angle serves the whole batch."""
    oversample: float = Field(default=1.0, ge=1, le=8)
    """Training takes this many times the points by `sampling`, and then a random choice of those."""
    augmented_votes: bool = False
    """Whether voting averages the logits of training views, and not the probabilities of one test view."""
    best_epoch: Literal["first-metric", "each-metric"] = "first-metric"
    """Whether the `best` reading takes one epoch, or each metric's own."""
    backbone: dict[str, Any] = {}  # noqa: RUF012  pydantic copies defaults
    """Changes to backbone settings that keep its weights' shapes, as JSON."""

    def override(self, changes: Mapping[str, Any], prefix: str = "") -> Self:
        if "frozen_part" not in changes and "frozen" in changes and super().override(changes, prefix).frozen == 1:
            changes = {**changes, "frozen_part": "backbone"}
        return super().override({"steps": 0, **changes} if "epochs" in changes else changes, prefix)

    def steps_per_epoch(self, shapes: int) -> int:
        batches = shapes // self.batch_size
        return math.ceil(min(self.steps, MOST_PASSES * batches) / self.epochs) if self.steps else batches

    def for_training(self, clouds: Tensor, voting: bool = False) -> Tensor:
        drawn = max(self.points, min(clouds.shape[1], round(self.points * self.oversample)))
        if self.sampling != "farthest-from-first":
            return self.augmented(augment.sample_random(self.sample(clouds, drawn), self.points))
        # Point-MAE starts its samples and its patches at the first point, and varies that point by shuffling:
        # the stored cloud in training, and the sample in training and in votes.
        clouds = augment.sample_farthest(clouds, drawn, random_start=not voting)
        return self.augmented(augment.sample_shuffled(clouds, self.points))

    def learning_rate(self, step: int, steps: int) -> float:
        held = round(self.frozen * self.epochs) * steps // self.epochs if self.frozen_lr else 0
        if step < held:
            return self.frozen_lr * (1 - 0.9 * step / held)
        return super().learning_rate(step - held, steps - held)

    def augmented(self, clouds: Tensor) -> Tensor:
        """Moves the points and keeps their order."""
        clouds = augment.scale_axes(clouds, *self.scale, self.scale_per_cloud, self.scale_per_axis)
        if self.shift:
            clouds = augment.shift(clouds, self.shift)
        if self.normalise:
            clouds = augment.normalise(clouds)
        return augment.rotate_about_up(clouds, self.rotate_per_cloud) if self.rotate else clouds
