"""Point2Vec (Abou Zeid et al., 2023): predict a teacher's features of randomly hidden patches."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import Method, Preset
from harness.backbones.recipes import Purpose, Recipe
from harness.backbones.transformer import PointTransformer
from harness.data import augment
from harness.layers.attention import Encoder, rising, standardise
from harness.layers.linear import Linear
from harness.settings import ScaleRange
from harness.training.teacher import Teacher, TeacherSettings


class Point2VecSettings(TeacherSettings):
    scale: ScaleRange = (0.8, 1.2)
    """One factor per axis for the whole batch."""
    rotate: bool = True
    """Whether to turn the clouds about the up axis, by one angle for the whole batch."""
    mask_ratio: float = Field(default=0.65, gt=0, lt=1)
    target_blocks: PositiveInt = 6
    """The teacher's last blocks, whose outputs are averaged into the target."""
    decoder_depth: PositiveInt = 4
    loss_beta: PositiveFloat = 2.0


class Point2Vec(Method):
    backbones = ("transformer",)
    pretrain_data = "shapenet55"
    spans_ranks = True
    backbone: PointTransformer
    settings: Point2VecSettings

    def __init__(self, backbone: PointTransformer, settings: Point2VecSettings) -> None:
        super().__init__(backbone, settings)
        network = backbone.settings
        self.visible = network.groups - max(1, int(settings.mask_ratio * network.groups))
        self.teacher = Teacher(backbone.encoder)  # the patch embedding and the positions are shared
        self.mask_token = nn.Parameter(nn.init.trunc_normal_(torch.empty(network.width), std=0.02, a=-0.02, b=0.02))
        drop_paths = rising(network.drop_path, settings.decoder_depth)
        self.decoder = Encoder(network.width, network.heads, drop_paths, network.dropout, network.attention_dropout)
        self.regressor = Linear(network.width, network.width)

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> Point2VecSettings:
        paper = Point2VecSettings(
            epochs=800, batch_size=512, warmup=0.1, ema_decay=(0.9998, 0.99999), ema_ramp=0.25, ema_steps=64_800
        )
        return {
            "paper": paper,
            "small": paper.replace(epochs=50, batch_size=64, rotate=False, target_blocks=2, decoder_depth=2),
            "demo": paper.replace(epochs=24, batch_size=32, rotate=False, target_blocks=1, decoder_depth=1, lr=3e-3),
        }[preset]

    @classmethod
    def backbone_changes(cls, preset: Preset, backbone: str) -> dict[str, Any]:
        return {"attention_dropout": 0.05, "drop_path": 0.25} if preset == "paper" else {}

    @classmethod
    def recipe(cls, recipe: Recipe, purpose: Purpose, benchmark: str | None) -> Recipe:
        if purpose in ("few-shot", "segmentation"):
            return recipe.replace(clip=0)
        network = recipe.backbone | {"dropout": 0.0, "attention_dropout": 0.0}
        return recipe.replace(
            epochs=150, warmup=10 / 150, frozen=2 / 3, lr=3e-4, smoothing=0.2, clip=0, backbone=network
        )

    def inputs(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        points = augment.sample_farthest(clouds, self.backbone.settings.points)
        points = augment.normalise(augment.scale_axes(points, *self.settings.scale, per_cloud=False))
        if self.settings.rotate:
            points = augment.rotate_about_up(points, per_cloud=False)
        # Attention ignores order, so shuffling the patches and hiding the last ones is a random mask.
        # One shuffle serves the batch, as in the released code; it still hides other places in each cloud.
        centres = self.backbone.centres(points)
        centres = centres[:, torch.rand_like(centres[0, :, 0]).argsort()]
        return self.backbone.patches(points, centres), centres

    def predict(self, patches: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        """The decoder's and the teacher's features of the hidden patches."""
        backbone, visible = self.backbone, self.visible
        tokens, positions = backbone.embedding(patches, trained=visible), backbone.position(centres)
        with torch.no_grad():
            states = list(self.teacher.model.hidden_states(tokens, positions))[-self.settings.target_blocks :]
            wanted = standardise(torch.stack([standardise(state[:, visible:]) for state in states]).mean(0))
        encoded = backbone.encoder(tokens[:, :visible], positions[:, :visible])
        rows = torch.cat([encoded, self.mask_token.expand_as(wanted)], 1)
        return self.regressor(self.decoder(rows, positions, rows=slice(visible, None))), wanted

    def forward(self, patches: Tensor, centres: Tensor) -> Tensor:
        predicted, wanted = self.predict(patches, centres)
        return F.smooth_l1_loss(predicted.to(wanted.dtype), wanted, beta=self.settings.loss_beta)

    def after_step(self, step: int, steps: int) -> None:
        self.teacher.follow(self.backbone.encoder, self.settings.decay(step, steps))
