"""What a backbone provides."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from pydantic import PositiveInt
from torch import Tensor, nn

from harness.backbones.recipes import ProbeRecipe, Purpose, Recipe
from harness.errors import UnsupportedError
from harness.layers.dense import Dense
from harness.layers.dropout import Dropout
from harness.layers.part_head import PartSegmenter
from harness.settings import Preset, Settings


class BackboneSettings(Settings):
    points: PositiveInt = 1024
    """Points in each cloud, in pretraining and object classification."""

    def for_segmentation(self) -> Self:
        """The variant to pretrain for part segmentation."""
        return self

    def is_random(self) -> bool:
        """Whether two passes over one cloud differ in evaluation mode."""
        return False


def shortened(recipe: Recipe, purpose: Purpose, preset: Preset) -> Recipe:
    """A published recipe at a preset's length, in steps. docs/protocols.md says how they were chosen."""
    if preset == "paper":
        return recipe
    steps = {
        "small": {"classification": 12_000, "few-shot": 500, "few-labels": 4000, "segmentation": 6000},
        "demo": {"classification": 400, "few-shot": 200, "few-labels": 400, "segmentation": 300},
    }
    length = steps[preset].get(purpose, steps[preset]["classification"])
    # Freezing suits a long run only, and a gain is measured without it.
    recipe = recipe.replace(steps=length, epochs=10 if preset == "small" else 5, frozen=0)
    # So few steps at Adam's published rate would barely move a new head, or a tiny network.
    batch_size, faster = (
        (8, 10) if purpose == "segmentation" else (16, 3) if preset == "demo" else (recipe.batch_size, 1)
    )
    return recipe.replace(batch_size=batch_size, lr=recipe.lr * (1 if recipe.optimiser == "sgd" else faster))


class Backbone(nn.Module):
    """Maps clouds (B, N, 3) to features (B, feature_width). The constructor takes the settings alone."""

    name: ClassVar[str]
    feature_width: int
    local_width: int | None = None  # of the per-point features, where `features` gives them
    head_width = 64  # the width of the default segmenter's category code; its layers are multiples of it

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    @classmethod
    def defaults(cls, preset: Preset) -> BackboneSettings:
        return BackboneSettings(points={"paper": 1024, "small": 256, "demo": 128}[preset])

    @classmethod
    def probe_recipe(cls, settings: Any) -> ProbeRecipe:
        """How frozen features are probed.

        By default a cloud's first points are taken, as in STRL, OcCo and CrossPoint.
        """
        return ProbeRecipe(points=settings.points, sampling="first")

    @classmethod
    def recipe(cls, settings: Any, purpose: Purpose, benchmark: str | None, preset: Preset) -> Recipe:
        """How the backbone is fine-tuned. By default these are DGCNN's published recipes, which PointNet shares."""
        sgd = Recipe(
            points=settings.points, sampling="first", optimiser="sgd", lr=0.1, final_lr=1e-3, weight_decay=1e-4
        )
        sgd = sgd.replace(smoothing=0.2, smooth_other_classes=True)
        if purpose == "segmentation":
            return shortened(sgd.replace(epochs=200, points=2 * settings.points), purpose, preset)
        return shortened(sgd.replace(epochs=250, schedule_offset=1, scale=(2 / 3, 3 / 2), shift=0.2), purpose, preset)

    def forward(self, points: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The global feature, and the per-point features (B, N, local_width)."""
        raise NotImplementedError

    def features_and_loss(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        """The global feature, and a loss that fine-tuning for classification adds to its cross-entropy."""
        return self(points), 0.0

    def classification_head(self, classes: int) -> nn.Module:
        hidden = self.feature_width // 2
        return nn.Sequential(Dense(self.feature_width, hidden), Dropout(0.5), nn.Linear(hidden, classes))

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        """A module that holds this backbone and maps clouds and one-hot categories to logits (B, N, parts)."""
        if self.local_width is None:
            raise UnsupportedError(f"the {self.name} backbone gives no per-point features")
        return PartSegmenter(self, self.feature_width, self.local_width, self.head_width, categories, parts)

    def freezable_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that a recipe's `frozen_part=blocks` holds still."""
        return self.parameters()
