"""How a backbone is fed and tuned downstream. Recipes belong to the backbone, so all methods on it are tuned alike."""

from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from harness.data import augment
from harness.settings import DropRate, Fraction, ScaleRange, Settings
from harness.training.settings import TrainingSettings

Purpose = Literal["classification", "few-shot", "few-labels", "segmentation"]


class View(Settings):
    """What the backbone sees of a stored cloud."""

    points: PositiveInt
    sampling: Literal["farthest", "random", "first"] = "random"
    normalise: bool = False
    """Centre and scale into the unit sphere after sampling."""

    def sample(self, clouds: Tensor) -> Tensor:
        if self.sampling == "farthest":
            return augment.sample_farthest(clouds, self.points)
        return augment.sample_random(clouds[:, : self.points] if self.sampling == "first" else clouds, self.points)

    def for_testing(self, clouds: Tensor) -> Tensor:
        clouds = self.sample(clouds)
        return augment.normalise(clouds) if self.normalise else clouds

    def is_random(self, stored_points: int) -> bool:
        return stored_points < self.points or (stored_points > self.points and self.sampling != "first")


class ProbeRecipe(View):
    svm_c: PositiveFloat = 0.1
    """The SVM's C in the papers' reading."""


class Recipe(TrainingSettings, View):
    frozen: Fraction = 0.0
    """The share of the epochs for which a pretrained encoder stays frozen."""
    smoothing: DropRate = 0.0
    smooth_other_classes: bool = False
    """Whether `smoothing` is shared among the wrong classes only."""
    scale: ScaleRange = (1.0, 1.0)
    scale_per_cloud: bool = True
    """Otherwise one factor per axis serves the whole batch."""
    shift: NonNegativeFloat = 0.0
    rotate: bool = False
    """About the up axis, by one angle per batch."""
    backbone: dict[str, Any] = {}  # noqa: RUF012  pydantic copies defaults
    """Changes to backbone settings that keep its weights' shapes, as JSON."""

    def for_training(self, clouds: Tensor) -> Tensor:
        clouds = augment.scale_axes(self.sample(clouds), *self.scale, per_cloud=self.scale_per_cloud)
        if self.shift:
            clouds = augment.shift(clouds, self.shift)
        if self.normalise:
            clouds = augment.normalise(clouds)
        return augment.rotate_about_up(clouds, per_cloud=False) if self.rotate else clouds
