"""PCP-MAE (Zhang et al., 2024): Point-MAE whose decoder is not told where the hidden patches are, but a guess."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from harness import Difference, Method, Preset, TrainingSettings
from harness.backbones.mae_recipes import ORIGIN_CENTRES, mae_recipe, timm_schedule
from harness.backbones.recipes import Purpose, Recipe
from harness.backbones.transformer import PointTransformer, SinePositions, initialise
from harness.data import augment
from harness.errors import HarnessError
from harness.geometry import chamfer, gather
from harness.layers.attention import Encoder, rising
from harness.layers.linear import Linear
from harness.settings import ScaleRange


class PcpSettings(TrainingSettings):
    scale: ScaleRange = (2 / 3, 3 / 2)
    """One factor per axis for each cloud."""
    shift: NonNegativeFloat = 0.2
    rotate: bool = True
    """Whether to turn each cloud about the up axis."""
    mask_ratio: float = Field(default=0.6, gt=0, lt=1)
    decoder_depth: PositiveInt = 4
    centre_weight: NonNegativeFloat = 0.1
    """The weight of the loss on the guessed centres."""


class PCPMAE(Method):
    backbones = ("transformer",)
    pretrain_data = "shapenet55"
    spans_ranks = True
    backbone: PointTransformer
    settings: PcpSettings

    def __init__(self, backbone: PointTransformer, settings: PcpSettings) -> None:
        super().__init__(backbone, settings)
        network, width = backbone.settings, backbone.settings.width
        if network.positions != "sines":
            raise HarnessError("PCP-MAE predicts the sines of a centre, so it needs backbone.positions=sines.")
        self.visible = network.groups - max(1, int(settings.mask_ratio * network.groups))
        self.mask_token, self.position_token = (nn.Parameter(0.02 * torch.randn(1, 1, width)) for _ in range(2))
        self.to_code = nn.Sequential(Linear(width, width), nn.LayerNorm(width), nn.ReLU(), Linear(width, width))
        self.decoder = Encoder(width, network.heads, rising(network.drop_path, settings.decoder_depth), qkv_bias=False)
        self.to_points = Linear(width, 3 * network.group_size)
        initialise(backbone)
        initialise(self.decoder, nn.init.xavier_uniform_)

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> PcpSettings:
        paper = PcpSettings(batch_size=128, lr=5e-4, decay_vectors=False, **timm_schedule(301))
        short = paper.replace(rotate=False, scale=(0.8, 1.2), shift=0)  # too few steps to learn every pose
        return {
            "paper": paper,
            "small": short.replace(epochs=50, batch_size=64, decoder_depth=2, lr=1e-3),
            "demo": short.replace(epochs=48, batch_size=32, decoder_depth=1, lr=1e-2),
        }[preset]

    @classmethod
    def backbone_changes(cls, preset: Preset, backbone: str) -> dict[str, Any]:
        drop_path = 0.1 if preset == "paper" else 0
        return {"positions": "sines", "patch_bias": True, "qkv_bias": False, "drop_path": drop_path}

    @classmethod
    def departures(cls, settings: PcpSettings) -> list[Difference]:
        return [
            ORIGIN_CENTRES,
            Difference("pretraining_shapes", text="the paper also pretrains on ShapeNet55's test shapes"),
            Difference("shared_drop_path", text="visible and hidden patches share each draw of drop path"),
        ]

    @classmethod
    def recipe(cls, recipe: Recipe, purpose: Purpose, benchmark: str | None) -> Recipe:
        recipe = mae_recipe(recipe, purpose)
        if purpose == "segmentation":
            return recipe
        recipe = recipe.replace(head_lr_factor=10)
        if purpose == "few-shot" or (benchmark or "").startswith("scanobjectnn"):
            lr = 5e-4 if purpose == "few-shot" else 2e-5
            return recipe.replace(lr=lr, scale=(1, 1), shift=0, rotate=True, rotate_per_cloud=True)
        return recipe.replace(lr=1e-5, backbone=recipe.backbone | {"drop_path": 0.2})

    def inputs(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        points = augment.normalise(augment.sample_shuffled(clouds, self.backbone.settings.points))
        points = augment.shift(augment.scale_axes(points, *self.settings.scale), self.settings.shift)
        points = augment.rotate_about_up(points) if self.settings.rotate else points
        # Attention ignores order, so shuffling each cloud's patches and hiding the last ones is a random mask.
        centres = self.backbone.centres(points)
        centres = gather(centres, torch.rand_like(centres[..., 0]).argsort(1))
        return self.backbone.patches(points, centres), centres

    def predict(self, patches: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden patches' points (B, hidden, K, 3), and their centres' sine codes (B, hidden, width)."""
        backbone, visible, position = self.backbone, self.visible, self.backbone.position
        assert isinstance(position, SinePositions)
        clouds, groups = codes.shape[:2]
        known, is_hidden = position.of_code(codes[:, :visible]), torch.arange(groups, device=codes.device) >= visible
        positions = torch.cat([known, self.position_token.expand(clouds, groups - visible, -1)], 1)
        # Hidden patches see all others. Visible ones must not see them, or the decoder could copy their points.
        encoded = backbone.encoder(backbone.embedding(patches), positions, mask=is_hidden[:, None] | ~is_hidden)
        guessed = self.to_code(encoded[:, visible:])
        rows = torch.cat([encoded[:, :visible], self.mask_token.expand(clouds, groups - visible, -1)], 1)
        positions = torch.cat([known, position.of_code(guessed.detach())], 1)
        return self.to_points(self.decoder(rows, positions, slice(visible, None))).unflatten(2, (-1, 3)), guessed

    def forward(self, patches: Tensor, centres: Tensor) -> dict[str, Tensor]:
        codes = SinePositions.code(centres, self.backbone.settings.width)
        rebuilt, guessed = self.predict(patches, codes)
        points = chamfer(rebuilt.flatten(0, 1), patches[:, self.visible :].flatten(0, 1)).mean()
        centre = F.mse_loss(guessed.to(codes.dtype), codes[:, self.visible :])
        return {"loss": points + self.settings.centre_weight * centre, "chamfer": points, "centre": centre}
