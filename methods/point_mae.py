"""Point-MAE (Pang et al., 2022): rebuild the points of hidden patches from the visible ones."""

from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from harness import Method, Preset, TrainingSettings
from harness.backbones.mae_recipes import ORIGIN_CENTRES, mae_recipe, timm_schedule
from harness.backbones.recipes import Purpose, Recipe
from harness.backbones.transformer import PointTransformer, initialise
from harness.data import augment
from harness.differences import Difference
from harness.geometry import chamfer, gather
from harness.layers.attention import Encoder, position_mlp, rising
from harness.layers.linear import Linear
from harness.settings import ScaleRange


class MaeSettings(TrainingSettings):
    mask_ratio: float = Field(default=0.6, gt=0, lt=1)
    decoder_depth: PositiveInt = 4
    scale: ScaleRange = (2 / 3, 3 / 2)
    """One factor per axis for each cloud."""
    shift: NonNegativeFloat = 0.2


class PointMAE(Method):
    backbones = ("transformer",)
    pretrain_data = "shapenet55"
    spans_ranks = True
    backbone: PointTransformer
    settings: MaeSettings

    def __init__(self, backbone: PointTransformer, settings: MaeSettings) -> None:
        super().__init__(backbone, settings)
        network = backbone.settings
        self.visible = network.groups - max(1, int(settings.mask_ratio * network.groups))
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, network.width))
        self.position = position_mlp(network.width)
        drop_paths = rising(network.drop_path, settings.decoder_depth)
        self.decoder = Encoder(network.width, network.heads, drop_paths, qkv_bias=False)
        self.to_points = Linear(network.width, 3 * network.group_size)
        initialise(backbone)
        initialise(self.decoder, nn.init.xavier_uniform_)

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> MaeSettings:
        paper = MaeSettings(batch_size=128, decay_vectors=False, **timm_schedule(301))
        return {
            "paper": paper,
            "small": paper.replace(epochs=50, batch_size=64, decoder_depth=2, scale=(0.8, 1.2), shift=0),
            "demo": paper.replace(epochs=24, batch_size=32, decoder_depth=1, lr=3e-3),
        }[preset]

    @classmethod
    def backbone_changes(cls, preset: Preset, backbone: str) -> dict[str, Any]:
        drop_path = 0.1 if preset == "paper" else 0
        return {"patch_bias": True, "qkv_bias": False, "drop_path": drop_path}

    @classmethod
    def departures(cls, settings: MaeSettings) -> list[Difference]:
        return [ORIGIN_CENTRES]

    @classmethod
    def recipe(cls, recipe: Recipe, purpose: Purpose, benchmark: str | None) -> Recipe:
        return mae_recipe(recipe, purpose)

    def inputs(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        points = augment.normalise(augment.sample_shuffled(clouds, self.backbone.settings.points))
        points = augment.shift(augment.scale_axes(points, *self.settings.scale), self.settings.shift)
        # Attention ignores order, so shuffling each cloud's patches and hiding the last ones is a random mask.
        centres = self.backbone.centres(points)
        centres = gather(centres, torch.rand_like(centres[..., 0]).argsort(1))
        return self.backbone.patches(points, centres), centres

    def rebuild(self, patches: Tensor, centres: Tensor) -> Tensor:
        """The hidden patches' points, relative to their centres: (B, hidden, K, 3)."""
        backbone, visible = self.backbone, self.visible
        tokens = backbone.embedding(patches, trained=visible)[:, :visible]  # BatchNorm sees the hidden patches too
        encoded = backbone.encoder(tokens, backbone.position(centres[:, :visible]))
        rows = torch.cat([encoded, self.mask_token.expand(patches.shape[0], patches.shape[1] - visible, -1)], 1)
        decoded = self.decoder(rows, self.position(centres), rows=slice(visible, None))
        return self.to_points(decoded).unflatten(2, (-1, 3))

    def forward(self, patches: Tensor, centres: Tensor) -> Tensor:
        return chamfer(self.rebuild(patches, centres).flatten(0, 1), patches[:, self.visible :].flatten(0, 1)).mean()
