"""AsymDSD's transformer: a class token, RMS norms, no biases and no BatchNorm."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.backbones.recipes import ProbeRecipe, Purpose, Recipe
from harness.backbones.transformer import SIZES, PatchSettings, PatchTransformer, blocks_to_read, initialise
from harness.geometry import interpolate
from harness.layers.attention import Encoder, position_mlp, rising
from harness.layers.dropout import Dropout
from harness.layers.linear import Linear, linear
from harness.layers.linear_max import linear_max
from harness.layers.pooling import max_and_mean
from harness.precision import at_least_float32
from harness.settings import Preset


class RmsSettings(PatchSettings):
    pooling: Literal["class-mean", "class-mean-max", "mean-max"] = "class-mean"
    """The parts of the feature. The probes use `class-mean`, scaled to length 1. Fine-tuning recipes set their own."""
    up_axis: Literal["y", "z"] = "y"
    """The up axis that the weights were trained with. Clouds always come with y up, and are turned to match."""


class RMSNorm(nn.RMSNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-5)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(at_least_float32(x))


def rms_encoder(width: int, heads: int, drop_paths: Sequence[float], *dropouts: float) -> Encoder:
    encoder: Any = initialise(Encoder(width, heads, drop_paths, *dropouts))  # type: ignore[arg-type]
    encoder.norm = RMSNorm(width)
    for block in encoder.blocks:
        block.norm1, block.norm2 = RMSNorm(width), RMSNorm(width)
        block.qkv.bias = block.proj.bias = block.fc1.bias = block.fc2.bias = None
        nn.init.xavier_uniform_(block.qkv.weight)
    return encoder


class RmsPatchEmbedding(nn.Module):
    """Computes f = widen(h) for h = first(point), then the patch's maximum of out(mix([f, max f])).

    With mix's weight split as [Q, P], its output is (Q·widen)·h + P·max f, so f is never formed for each point.
    """

    def __init__(self, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first, self.widen = Linear(3, hidden, bias=False), Linear(hidden, 2 * hidden, bias=False)
        self.mix, self.out = Linear(4 * hidden, 4 * hidden, bias=False), Linear(4 * hidden, outputs, bias=False)
        self.first_norm, self.mix_norm = RMSNorm(hidden), RMSNorm(4 * hidden)

    def forward(self, patches: Tensor) -> Tensor:
        h = F.gelu(self.first_norm(self.first(patches)))
        for_point, for_pooled = self.mix.weight.chunk(2, 1)
        offset = linear(linear_max(h, self.widen.weight), for_pooled)
        mixed = linear(h, for_point @ self.widen.weight) + offset[:, :, None]
        return linear_max(F.gelu(self.mix_norm(mixed)), self.out.weight)


def _hidden_layer(inputs: int, outputs: int, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(Linear(inputs, outputs, bias), nn.BatchNorm1d(outputs), nn.GELU())


class RmsTransformer(PatchTransformer):
    name = "rms-transformer"
    settings: RmsSettings

    def __init__(self, settings: RmsSettings) -> None:
        super().__init__(settings)
        s, self.feature_width = settings, settings.width * len(settings.pooling.split("-"))
        self.embedding = initialise(RmsPatchEmbedding(s.patch_width, s.width))
        self.position = initialise(position_mlp(s.width))
        self.encoder = rms_encoder(s.width, s.heads, rising(s.drop_path, s.depth), s.dropout, s.attention_dropout)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, s.width))

    @classmethod
    def defaults(cls, preset: Preset) -> RmsSettings:
        return RmsSettings().replace(**SIZES[preset])

    @classmethod
    def probe_recipe(cls, settings: PatchSettings) -> ProbeRecipe:
        """The transformer's C of 0.012, scaled from its 768 features of about 1 each to a feature of length 1."""
        return super().probe_recipe(settings).replace(svm_c=10)

    @classmethod
    def recipe(cls, settings: PatchSettings, purpose: Purpose, benchmark: str | None, preset: Preset) -> Recipe:
        recipe = super().recipe(settings, purpose, benchmark, preset)
        return recipe.replace(backbone=recipe.backbone | {"pooling": "class-mean-max"})

    def embed(self, patches: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens and positions, each (B, G, width)."""
        if self.settings.up_axis == "z":
            patches, centres = patches.roll(1, -1), centres.roll(1, -1)
        return self.embedding(patches), self.position(centres)

    def with_class_token(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([self.class_token.expand(tokens.shape[0], 1, -1), tokens], 1), F.pad(positions, (0, 0, 1, 0))

    def encode(self, tokens: Tensor, positions: Tensor, rows: slice | None = None) -> Tensor:
        """The encoded tokens (B, 1 + G, width), or only those `rows`. The class token is the first."""
        return self.encoder(*self.with_class_token(tokens, positions), rows)

    def forward(self, points: Tensor, groups: int | None = None) -> Tensor:
        centres = self.centres(points, groups)
        encoded = self.encode(*self.embed(self.patches(points, centres), centres))
        if self.settings.pooling == "mean-max":
            return torch.cat([encoded.mean(1), encoded.max(1).values], 1)
        features = torch.cat([encoded[:, 0], encoded[:, 1:].mean(1)], 1)
        if self.settings.pooling == "class-mean":
            return F.normalize(features, dim=1)
        return torch.cat([features, encoded[:, 1:].max(1).values], 1)

    def classification_head(self, classes: int) -> nn.Module:
        hidden = (*_hidden_layer(self.feature_width, 256), Dropout(0.5), *_hidden_layer(256, 256), Dropout(0.5))
        return nn.Sequential(*hidden, Linear(256, classes, bias=False))

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        return RmsSegmenter(self, categories, parts)

    def freezable_parameters(self) -> Iterator[nn.Parameter]:
        return self.parameters()


class RmsSegmenter(nn.Module):
    """Spreads the tokens of three depths to the points, and labels each with its category and the cloud's feature."""

    def __init__(self, backbone: RmsTransformer, categories: int, parts: int) -> None:
        super().__init__()
        width, self.read_blocks = backbone.settings.width, blocks_to_read(backbone.settings.depth)
        token, code, wide = width * len(self.read_blocks), width // 6, 4 * width // 3
        self.backbone, self.norm, self.category = backbone, nn.LayerNorm(width), Linear(categories, code, bias=False)
        self.spread = nn.Sequential(*_hidden_layer(3 + token, width), *_hidden_layer(width, width))
        self.join = Linear(width + code + width + 2 * token, wide, bias=False)
        self.head = nn.Sequential(
            nn.BatchNorm1d(wide), nn.GELU(), Dropout(0.5), *_hidden_layer(wide, wide // 2), Linear(wide // 2, parts)
        )

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        backbone, centres = self.backbone, self.backbone.centres(points)
        rows = backbone.with_class_token(*backbone.embed(backbone.patches(points, centres), centres))
        states = list(backbone.encoder.hidden_states(*rows))
        tokens = torch.cat([self.norm(states[block][:, 1:]) for block in self.read_blocks], 2)
        spread = interpolate(points, centres, tokens, backbone.settings.interpolation_eps)
        local = self.spread(torch.cat([points, spread], 2).flatten(0, 1)).unflatten(0, points.shape[:2])
        whole = torch.cat([self.category(category), backbone.encoder.norm(states[-1][:, 0]), max_and_mean(tokens)], 1)
        for_point, for_cloud = self.join.weight[:, : local.shape[2]], self.join.weight[:, local.shape[2] :]
        joined = linear(local, for_point) + linear(whole, for_cloud)[:, None]
        return self.head(joined.flatten(0, 1)).unflatten(0, points.shape[:2])
