"""PointNet without T-Nets, as PointJEM and STRL use it."""

from itertools import pairwise

from pydantic import PositiveInt
from torch import Tensor, nn

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.recipes import ProbeRecipe
from harness.layers.dense import Dense
from harness.settings import Preset


class PointNetSettings(BackboneSettings):
    width: PositiveInt = 64
    """The width of the first three layers. The fourth is twice as wide."""
    embedding: PositiveInt = 1024


class PointNet(Backbone):
    name = "pointnet"
    settings: PointNetSettings

    def __init__(self, settings: PointNetSettings) -> None:
        super().__init__(settings)
        width, self.feature_width = settings.width, settings.embedding
        self.local_width, self.head_width = 2 * width, width
        self.layers = nn.Sequential(*(Dense(a, b) for a, b in pairwise((3, width, width, width, 2 * width))))
        self.fuse = Dense(2 * width, settings.embedding)

    @classmethod
    def defaults(cls, preset: Preset) -> PointNetSettings:
        return {
            "paper": PointNetSettings(),
            "small": PointNetSettings(points=256),
            "demo": PointNetSettings(points=128, width=32, embedding=128),
        }[preset]

    @classmethod
    def probe_recipe(cls, settings: PointNetSettings) -> ProbeRecipe:
        return super().probe_recipe(settings).replace(svm_c=0.1 * (1024 / settings.embedding))

    def features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        local = self.layers(points)
        return self.fuse.then_max(local), local

    def forward(self, points: Tensor) -> Tensor:
        return self.features(points)[0]
