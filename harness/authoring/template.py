"""my-idea: two views of a shape should get the same code. (This first line appears in `list`.)

Test it:   python -m harness check my-idea
Score it:  python -m harness run --method my-idea,untrained --protocol all
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness import Backbone, Method, Preset, TrainingSettings
from harness.data import augment


# Each field is a `--set` key, and is stored with every result. epochs, lr and the like are inherited.
class MyIdeaSettings(TrainingSettings):
    code_width: int = 128
    redundancy_weight: float = 0.02
    """A docstring like this one appears in `list my-idea`."""


class MyIdea(Method):
    default_backbone = "pointnet"  # or "dgcnn", "transformer", or a class of your own; --backbone changes it

    def __init__(self, backbone: Backbone, settings: MyIdeaSettings) -> None:
        super().__init__(backbone, settings)
        # Modules made here are trained with the backbone, and left behind when it is scored.
        self.projector = nn.Sequential(
            nn.Linear(backbone.feature_width, settings.code_width), nn.BatchNorm1d(settings.code_width, affine=False)
        )

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> MyIdeaSettings:
        return MyIdeaSettings(epochs={"demo": 10, "small": 20, "paper": 200}[preset], batch_size=64, warmup=0.05)

    def view(self, clouds: Tensor) -> Tensor:
        points = augment.sample_random(clouds, self.backbone.settings.points)
        return augment.jitter(augment.rotate_about_up(augment.scale_axes(points, 0.8, 1.25)))

    def inputs(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        """From stored clouds (batch, points, 3) to the arguments of `forward`. Draw with torch, so seeds hold."""
        return self.view(clouds), self.view(clouds)

    def forward(self, first: Tensor, second: Tensor) -> dict[str, Tensor]:
        """`loss` is minimised. Every term is logged."""
        a, b = (self.projector(self.backbone(view)) for view in (first, second))
        correlation = a.T @ b / len(a)
        agreement = F.mse_loss(correlation.diagonal(), torch.ones_like(correlation[0]))
        # Without this term every channel could carry the same number.
        redundancy = (correlation.square().sum() - correlation.diagonal().square().sum()) / len(correlation)
        loss = agreement + self.settings.redundancy_weight * redundancy
        return {"loss": loss, "agreement": agreement, "redundancy": redundancy}
