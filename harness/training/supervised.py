"""A backbone with a head, trained on labels: whole shapes' classes or their points' parts."""

from functools import cached_property
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.backbones.base import Backbone
from harness.backbones.recipes import Recipe
from harness.data.batches import Batch
from harness.data.dataset import UNLABELLED
from harness.geometry import gather
from harness.precision import at_least_float32
from harness.settings import TrainingSettings
from harness.training.compiling import Compiled
from harness.training.loop import Objective


class Supervised(Objective):
    """A model that learns from labels. `prepare` gives the arguments of `logits`, and then the targets."""

    replayable = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.backbone_frozen = recipe, False
        self.compiled_logits: Compiled | None = None  # for test passes

    @property
    def tuned_backbone(self) -> Backbone:
        raise NotImplementedError

    @property
    def head_module(self) -> nn.Module:
        """What was added to the backbone. It may hold the backbone, as its `backbone`."""
        raise NotImplementedError

    def logits(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def parameter_groups(self, settings: TrainingSettings) -> list[dict[str, Any]]:
        groups, factor = super().parameter_groups(settings), self.recipe.head_lr_factor
        if factor == 1:
            return groups
        slow = {p for name, p in self.tuned_backbone.named_parameters() if not name.startswith("class_")}
        fast = {"params": [p for p in self.parameters() if p not in slow], "lr": factor * settings.lr}
        return [*(group | {"params": [p for p in group["params"] if p in slow]} for group in groups), fast]

    @cached_property
    def constants(self) -> set[nn.Parameter]:
        """The parameters that the backbone itself holds still. A wholly frozen one was only set up for probing."""
        parameters = list(self.tuned_backbone.parameters())
        still = {parameter for parameter in parameters if not parameter.requires_grad}
        return still if len(still) < len(parameters) else set()

    def before_epoch(self, epoch: int) -> None:
        backbone, whole = self.tuned_backbone, self.recipe.frozen_part == "backbone"
        frozen = epoch < round(self.recipe.frozen * self.recipe.epochs)
        for parameter in backbone.parameters() if whole else backbone.freezable_parameters():
            parameter.requires_grad_(parameter not in self.constants and not frozen)
        if whole:
            self.backbone_frozen = frozen
            self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """Sets the mode. A frozen backbone stays in evaluation mode, with fixed BatchNorm statistics and no dropout."""
        super().train(mode)
        if self.backbone_frozen:
            self.tuned_backbone.eval()
        return self

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.cross_entropy(self.logits(*inputs[:-1]), inputs[-1])

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = at_least_float32(logits)
        classes, smoothing = logits.shape[-1], self.recipe.smoothing
        if self.recipe.smooth_other_classes:
            smoothing *= classes / (classes - 1)
        loss = F.cross_entropy(
            logits.flatten(0, -2),
            targets.flatten(),
            ignore_index=UNLABELLED,
            reduction="sum",
            label_smoothing=smoothing,
        )
        return loss / (targets != UNLABELLED).sum().clamp(min=1)


class Classification(Supervised):
    def __init__(self, backbone: Backbone, recipe: Recipe, classes: int) -> None:
        super().__init__(recipe)
        self.backbone, self.head = backbone, backbone.classification_head(classes)

    @property
    def tuned_backbone(self) -> Backbone:
        return self.backbone

    @property
    def head_module(self) -> nn.Module:
        return self.head

    def prepare(self, batch: Batch) -> tuple[Tensor, ...]:
        assert batch.labels is not None
        view = self.recipe.for_training if self.training else self.recipe.for_testing
        return view(batch.points), batch.labels

    def logits(self, *inputs: Tensor) -> Tensor:
        return self.head(self.backbone(*inputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        features, added = self.backbone.features_and_loss(inputs[0])
        return self.cross_entropy(self.head(features), inputs[1]) + added


class Segmentation(Supervised):
    def __init__(self, backbone: Backbone, recipe: Recipe, categories: int, parts: int) -> None:
        super().__init__(recipe)
        self.categories, self.segmenter = categories, backbone.segmenter(categories, parts)

    @property
    def tuned_backbone(self) -> Backbone:
        return cast(Backbone, self.segmenter.backbone)

    @property
    def head_module(self) -> nn.Module:
        return self.segmenter

    def prepare(self, batch: Batch) -> tuple[Tensor, ...]:
        """Points, categories and parts. Shapes stored at another size than the recipe's are drawn with replacement."""
        assert batch.labels is not None and batch.parts is not None
        points, parts = batch.points, batch.parts.long()
        if batch.sizes is not None or points.shape[1] != self.recipe.points:
            sizes = points.shape[1] if batch.sizes is None else batch.sizes[:, None]
            drawn = torch.randint(2**40, (len(points), self.recipe.points), device=points.device) % sizes
            points, parts = gather(points, drawn), parts.gather(1, drawn)
        category = batch.labels[:, None] == torch.arange(self.categories, device=points.device)
        view = self.recipe.augmented if self.training else self.recipe.for_testing  # neither reorders these points
        return view(points), category.to(points.dtype), parts

    def logits(self, *inputs: Tensor) -> Tensor:
        return self.segmenter(*inputs)
