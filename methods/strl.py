"""STRL (Huang et al., 2021): BYOL on two views of a shape. Each view predicts a teacher's code of the other."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from harness import Backbone, Difference, Method, Preset, TrainingSettings
from harness.data import augment
from harness.layers.dense import Dense
from harness.layers.edge_conv import EdgeConv
from harness.layers.linear import Linear
from harness.precision import at_least_float32
from harness.settings import DropRate, Fraction
from harness.training.teacher import Teacher, cosine_decay


class StrlSettings(TrainingSettings):
    hidden_width: PositiveInt = 4096
    code_width: PositiveInt = 256
    ema_decay: Fraction = 0.996
    """The share of the teacher kept after the first step. It rises to 1 along a cosine."""
    trust: NonNegativeFloat = 0.02
    """LARS: a tensor's gradient times the rate is cut to this share of its norm. 0 is no limit."""
    view_points: NonNegativeInt = 2048
    """Points in each view; 0 is the backbone's own number, which every protocol uses."""
    neighbours: NonNegativeInt = 40
    """DGCNN's k in pretraining; 0 is the backbone's own, which every protocol uses."""
    crop: Fraction = 0.5
    """The chance that a view is cropped."""
    cutout: Fraction = 0.5
    """The chance that a box is cut out of a view."""
    point_dropout: DropRate = 0.875
    """The largest share of a view's points that is overwritten by one of them."""


def mlp(inputs: int, settings: StrlSettings) -> nn.Sequential:
    return nn.Sequential(
        Dense(inputs, settings.hidden_width), Linear(settings.hidden_width, settings.code_width, False)
    )


class STRL(Method):
    default_backbone = "dgcnn"
    pretrain_data = "shapenet55"
    spans_ranks = True
    settings: StrlSettings

    def __init__(self, backbone: Backbone, settings: StrlSettings) -> None:
        super().__init__(backbone, settings)
        self.projector, self.predictor = mlp(backbone.feature_width, settings), mlp(settings.code_width, settings)
        self.teacher = Teacher(self.student(), training_mode=True)
        self.own_neighbours = {layer: layer.k for layer in self.modules() if isinstance(layer, EdgeConv)}

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> StrlSettings:
        epochs, batch_size = (50, 48) if backbone == "pointnet" else (100, 32)
        paper = StrlSettings(epochs=epochs, batch_size=batch_size, optimiser="adam", weight_decay=0, final_lr=0)
        if backbone.endswith("transformer"):  # not in the paper; transformers need these to train
            paper = paper.replace(optimiser="adamw", weight_decay=0.05, warmup=0.05)
        short = paper.replace(view_points=0, neighbours=0, batch_size=32)
        return {
            "paper": paper,
            "small": short.replace(epochs=12, hidden_width=1024, ema_decay=0.99),
            "demo": short.replace(epochs=8, hidden_width=256, code_width=64, ema_decay=0.95),
        }[preset]

    @classmethod
    def departures(cls, settings: StrlSettings) -> list[Difference]:
        return [
            Difference("pretraining_shapes", text="the paper pretrains on 57,448 ShapeNet clouds of its own"),
            Difference("teacher_update", text="the teacher follows after the optimiser's step, not before it"),
        ]

    def student(self) -> nn.Sequential:
        return nn.Sequential(self.backbone, self.projector)

    def build_optimiser(self, settings: TrainingSettings) -> torch.optim.Optimizer:
        optimiser = super().build_optimiser(settings)
        if self.settings.trust:
            optimiser.register_step_pre_hook(self.limit_gradients)
        return optimiser

    @torch.no_grad()
    def limit_gradients(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        trained = [(p, p.grad) for p in self.parameters() if p.grad is not None]
        weights, gradients = (torch.stack([tensor.norm() for tensor in each]) for each in zip(*trained, strict=True))
        factors = self.settings.trust * weights / (optimiser.param_groups[0]["lr"] * (gradients + 1e-8))
        for (_parameter, gradient), factor in zip(trained, factors.clamp(max=1).where(weights > 0, 1), strict=True):
            gradient.mul_(factor)

    def before_step(self, step: int, steps: int, optimiser: torch.optim.Optimizer) -> None:
        for layer, k in self.own_neighbours.items():
            layer.k = self.settings.neighbours or k

    def inputs(self, clouds: Tensor) -> tuple[Tensor, ...]:
        s, points = self.settings, self.settings.view_points or self.backbone.settings.points
        return tuple(augment.strl_view(clouds, points, s.crop, s.cutout, s.point_dropout) for _ in range(2))

    def forward(self, *views: Tensor) -> Tensor:
        # The views pass separately, as each has its own BatchNorm statistics.
        predicted = torch.stack([self.predictor(self.projector(self.backbone(view))) for view in views])
        wanted = torch.stack([self.teacher(view) for view in views]).flip(0)
        return (2 - 2 * F.cosine_similarity(at_least_float32(predicted), at_least_float32(wanted), 2).mean(1)).sum()

    def after_step(self, step: int, steps: int) -> None:
        self.teacher.follow(self.student(), cosine_decay(self.settings.ema_decay, step, steps))
        for layer, k in self.own_neighbours.items():  # the monitor sees the backbone as protocols will
            layer.k = k
