"""PointGPT-S (Chen et al., 2023): predict each next patch of a chain, from some of the patches before it."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from harness import Difference, Method, Preset, TrainingSettings
from harness.backbones.causal_transformer import CausalTransformer, causal_mask, chamfer_terms
from harness.backbones.mae_recipes import ORIGIN_CENTRES, mae_recipe, timm_schedule
from harness.backbones.recipes import Purpose, Recipe
from harness.data import augment
from harness.errors import HarnessError
from harness.settings import Fraction, ScaleRange


class GptSettings(TrainingSettings):
    scale: ScaleRange = (2 / 3, 3 / 2)
    """One factor per axis for each cloud."""
    shift: NonNegativeFloat = 0.2
    always_visible: PositiveInt = 10
    """Rows at the start of the chain that are never hidden."""
    mask_ratio: Fraction = 0.7
    """The share of the later rows that no other row may see. One draw serves the batch."""


def attention_mask(hidden: Tensor) -> Tensor:
    """The mask (G, G) in which a row sees itself, and the earlier rows that are not `hidden`."""
    itself = torch.eye(len(hidden), dtype=torch.bool, device=hidden.device)
    return causal_mask(len(hidden), hidden) & (~hidden | itself)


class PointGPT(Method):
    default_backbone = "causal-transformer"
    backbones = ("causal-transformer",)
    pretrain_data = "shapenet55"
    spans_ranks = True
    backbone: CausalTransformer
    settings: GptSettings

    def __init__(self, backbone: CausalTransformer, settings: GptSettings) -> None:
        super().__init__(backbone, settings)
        if backbone.settings.class_token or not backbone.settings.generator_depth:
            raise HarnessError("PointGPT pretrains with backbone.generator_depth above 0, and without a class token.")

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> GptSettings:
        paper = GptSettings(batch_size=64, lr=1e-4, decay_vectors=False, **timm_schedule(301))
        return {
            "paper": paper,
            "small": paper.replace(epochs=50, always_visible=5, lr=1e-3),
            "demo": paper.replace(epochs=24, batch_size=32, always_visible=3, lr=3e-3),
        }[preset]

    @classmethod
    def backbone_changes(cls, preset: Preset, backbone: str) -> dict[str, Any]:
        return {"generator_depth": {"paper": 4, "small": 2, "demo": 1}[preset]}

    @classmethod
    def departures(cls, settings: GptSettings) -> list[Difference]:
        return [ORIGIN_CENTRES]

    @classmethod
    def recipe(cls, recipe: Recipe, purpose: Purpose, benchmark: str | None) -> Recipe:
        recipe = mae_recipe(recipe, purpose)
        if purpose == "segmentation":
            return recipe.replace(batch_size=32, warmup=30 / 300, backbone=recipe.backbone | {"class_token": True})
        lr, warmup, batch_size = {
            "few-shot": (5e-4, 30, 32),
            "scanobjectnn-obj-bg": (5e-4, 10, 32),
            "scanobjectnn-obj-only": (5e-4, 10, 32),
            "scanobjectnn-pb-t50-rs": (1e-4, 30, 64),
        }.get(purpose if purpose == "few-shot" else benchmark or "", (1e-4, 10, 128))
        network = recipe.backbone | {"drop_path": 0.0, "generation_weight": 3.0}
        return recipe.replace(epochs=301, lr=lr, warmup=warmup / 301, batch_size=batch_size, backbone=network)

    def inputs(self, clouds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        s, groups = self.settings, self.backbone.settings.groups
        points = augment.normalise(augment.sample_shuffled(clouds, self.backbone.settings.points))
        points = augment.shift(augment.scale_axes(points, *s.scale), s.shift)
        centres, later = self.backbone.centres(points), max(0, groups - s.always_visible)
        hidden = torch.rand(later, device=clouds.device).argsort() < int(s.mask_ratio * later)
        hidden = torch.cat([hidden.new_zeros(groups - later), hidden])
        return self.backbone.patches(points, centres), centres, attention_mask(hidden)

    def predict(self, patches: Tensor, centres: Tensor, mask: Tensor) -> Tensor:
        """Each patch relative to its centre, (B, G, K, 3). The last is never fed in, but counts in BatchNorm."""
        tokens, positions = self.backbone.sequence(patches, centres)
        encoded = self.backbone.encoder(tokens[:, :-1], positions[:, :-1], mask=mask)
        return self.backbone.generate(encoded, centres, mask)

    def forward(self, patches: Tensor, centres: Tensor, mask: Tensor) -> dict[str, Tensor]:
        l1, l2 = chamfer_terms(self.predict(patches, centres, mask), patches)
        return {"loss": l1 + l2, "chamfer_l1": l1, "chamfer_l2": l2}
