"""What a pretraining method provides."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from torch import Tensor

from harness.backbones.base import Backbone
from harness.backbones.recipes import Purpose, Recipe
from harness.data.augment import sample_random
from harness.data.batches import Batch
from harness.differences import Difference
from harness.exhibits import Exhibit
from harness.settings import Preset, Settings, TrainingSettings
from harness.training.loop import Objective


class Method(Objective):
    """A pretraining method. It owns its extra modules, augmentation, loss and optimiser settings.

    `forward(*inputs(clouds))` returns the loss, or a dict of terms to log with the loss under `loss`.
    """

    # A backbone's name, or the class of the method's own. None follows the other methods of a run.
    default_backbone: ClassVar[str | type[Backbone] | None] = "transformer"
    backbones: ClassVar[tuple[str, ...] | None] = None  # those that can work, with their subclasses; None is any
    pretrain_data: ClassVar[str | None] = "modelnet40"  # None is the training split of each dataset that is scored
    pretrained: ClassVar[bool] = True  # False marks random weights, which fine-tuning never freezes
    # For torchrun. True where the loss is a mean over clouds, or takes them all through `harness.ranks.whole_batch`.
    spans_ranks: ClassVar[bool] = False
    shape_count: int  # in the pretraining set; known from `before_training` on

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.replayable = vars(cls).get("replayable", False)  # a subclass may add a schedule, which a graph would miss

    def __init__(self, backbone: Backbone, settings: Any) -> None:
        super().__init__()
        self.backbone, self.settings = backbone, settings

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> Settings:
        """The method's settings. It is trained if they extend `TrainingSettings`."""
        return TrainingSettings(epochs={"paper": 200, "small": 50, "demo": 10}[preset], warmup=0.05)

    @classmethod
    def backbone_changes(cls, preset: Preset, backbone: str) -> dict[str, Any]:
        """Backbone settings that this method pretrains with, such as dropout."""
        return {}

    @classmethod
    def departures(cls, settings: Any) -> Sequence[Difference | str]:
        """Known differences from the conditions behind the paper's figures."""
        return []

    @classmethod
    def recipe(cls, recipe: Recipe, purpose: Purpose, benchmark: str | None) -> Recipe:
        """For `--recipe method`: the backbone's full-length recipe, changed as this method's paper has it."""
        return recipe

    @classmethod
    def has_own_recipe(cls) -> bool:
        return any("recipe" in vars(base) for base in cls.__mro__ if base is not Method)

    def scored_backbone(self) -> Backbone:
        """The network that is monitored, stored and scored, such as a teacher's copy of the backbone."""
        return self.backbone

    def before_training(self, clouds: Iterator[Tensor]) -> None:
        """Sees the training shapes once, shuffled and in batches, as the linear probe would see them."""

    def exhibits(self, clouds: Iterator[Tensor]) -> dict[str, Exhibit]:
        """The method's own figures. Called after pretraining, in evaluation mode, with shapes as `before_training`."""
        return {}

    def inputs(self, clouds: Tensor) -> tuple[Any, ...]:
        """Sampling, augmentation and masks for stored clouds (B, N, 3). No gradients flow here."""
        return (sample_random(clouds, self.backbone.settings.points),)

    def prepare(self, batch: Batch) -> tuple[Any, ...]:
        """The arguments of `forward`. Override it instead of `inputs` to see each cloud's `batch.indices`."""
        return self.inputs(batch.points)
