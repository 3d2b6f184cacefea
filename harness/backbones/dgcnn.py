"""DGCNN: edge convolutions over neighbours in feature space."""

from typing import Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.recipes import ProbeRecipe, Purpose, Recipe
from harness.errors import UnsupportedError
from harness.layers.dense import Dense
from harness.layers.dropout import Dropout
from harness.layers.edge_conv import SLOPE, EdgeConv
from harness.precision import at_least_float32, full_precision
from harness.settings import Preset


class DGCNNSettings(BackboneSettings):
    k: PositiveInt = 20
    """Neighbours of each point, itself included. Segmentation doubles it along with the points."""
    width: PositiveInt = 64
    """The width of the first edge block. The others keep their published proportions."""
    embedding: int = Field(default=1024, ge=4)
    pooling: Literal["max-mean", "max"] = "max-mean"
    """How the classification trunk pools its points. The segmentation trunk takes the maximum."""
    trunk: Literal["classification", "segmentation"] = "classification"
    """The two published networks share no weights, so each has its own pretraining."""

    @model_validator(mode="after")
    def _enough_points(self) -> Self:
        if self.k > self.points:
            raise ValueError(f"k ({self.k}) cannot exceed points ({self.points})")
        return self

    def for_segmentation(self) -> Self:
        return self.replace(trunk="segmentation")


class Alignment(nn.Module):
    """The T-Net: predicts a 3 × 3 matrix for each cloud, starting from the identity."""

    def __init__(self, k: int, width: int, embedding: int) -> None:
        super().__init__()
        self.edge, self.fuse = EdgeConv(k, 3, width, 2 * width), Dense(2 * width, embedding, SLOPE)
        self.mlp = nn.Sequential(Dense(embedding, embedding // 2, SLOPE), Dense(embedding // 2, embedding // 4, SLOPE))
        self.out = nn.Linear(embedding // 4, 9)
        nn.init.zeros_(self.out.weight)
        nn.init.eye_(self.out.bias.view(3, 3))

    def forward(self, points: Tensor) -> Tensor:
        hidden = self.mlp(self.fuse.then_max(self.edge(points)))
        with full_precision(points):
            return self.out(at_least_float32(hidden)).unflatten(1, (3, 3))


class DGCNN(Backbone):
    name = "dgcnn"
    settings: DGCNNSettings

    def __init__(self, settings: DGCNNSettings) -> None:
        super().__init__(settings)
        k, w = settings.k, settings.width
        segments = settings.trunk == "segmentation"
        blocks = [(3, w, w), (w, w, w), (w, w)] if segments else [(3, w), (w, w), (w, 2 * w), (2 * w, 4 * w)]
        self.alignment = Alignment(k, w, settings.embedding) if segments else None
        self.edges = nn.ModuleList(EdgeConv(k, *widths) for widths in blocks)
        self.local_width, self.head_width = sum(widths[-1] for widths in blocks), w
        self.fuse = Dense(self.local_width, settings.embedding, SLOPE)
        self.max_only = segments or settings.pooling == "max"
        self.feature_width = settings.embedding * (1 if self.max_only else 2)

    @classmethod
    def defaults(cls, preset: Preset) -> DGCNNSettings:
        return {
            "paper": DGCNNSettings(),
            "small": DGCNNSettings(points=256, k=10, width=32, embedding=256),
            "demo": DGCNNSettings(points=128, k=8, width=16, embedding=64),
        }[preset]

    @classmethod
    def recipe(cls, settings: DGCNNSettings, purpose: Purpose, benchmark: str | None, preset: Preset) -> Recipe:
        recipe = super().recipe(settings, purpose, benchmark, preset)
        return recipe.replace(backbone={"k": 2 * settings.k}) if purpose == "segmentation" else recipe

    @classmethod
    def probe_recipe(cls, settings: DGCNNSettings) -> ProbeRecipe:
        return super().probe_recipe(settings).replace(svm_c=0.1 * (1024 / settings.embedding))

    def features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        if self.alignment is not None:
            transform = self.alignment(points)
            with full_precision(points):
                points = points @ transform
        maps = [points]
        for block in self.edges:
            maps.append(block(maps[-1]))
        local = torch.cat(maps[1:], 2)
        return self.fuse.then_max(local) if self.max_only else self.fuse.then_max_and_mean(local), local

    def forward(self, points: Tensor) -> Tensor:
        return self.features(points)[0]

    def classification_head(self, classes: int) -> nn.Module:
        first, second = 8 * self.settings.width, 4 * self.settings.width
        return nn.Sequential(
            Dense(self.feature_width, first, SLOPE),
            Dropout(0.5),
            Dense(first, second, SLOPE, bias=True),
            Dropout(0.5),
            nn.Linear(second, classes),
        )

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        if self.alignment is None:
            raise UnsupportedError("these weights are DGCNN's classification trunk, which its segmenter does not use")
        return super().segmenter(categories, parts)
