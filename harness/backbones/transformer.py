"""The point transformer of Point-MAE, PCP-MAE, Point2Vec and Point-JEPA: patches of points as tokens."""

from collections.abc import Callable, Iterator
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from harness.backbones.base import Backbone, BackboneSettings, shortened
from harness.backbones.recipes import ProbeRecipe, Purpose, Recipe
from harness.errors import UnsupportedError
from harness.geometry import farthest_points, gather, interpolate, knn
from harness.layers.attention import Encoder, position_mlp, rising, standardise
from harness.layers.dense import Dense
from harness.layers.dropout import Dropout
from harness.layers.linear import Linear, linear
from harness.layers.patch_embedding import PatchEmbedding
from harness.layers.pooling import max_and_mean
from harness.settings import DropRate, Preset

SIZES: dict[Preset, dict[str, int]] = {
    "paper": {},
    "small": {"points": 512, "groups": 32, "group_size": 16, "patch_width": 32, "width": 96, "depth": 4, "heads": 3},
    "demo": {"points": 128, "groups": 16, "group_size": 12, "patch_width": 16, "width": 48, "depth": 2, "heads": 2},
}


class PatchSettings(BackboneSettings):
    groups: int = Field(default=64, ge=3)
    """Patches in each cloud. Scans and segmentation double it along with the points."""
    group_size: PositiveInt = 32
    random_start: bool = True
    """Whether the first patch centre is drawn at random, in evaluation too. Fine-tuning recipes set their own."""
    patch_width: PositiveInt = 128
    """The width of the patch embedding's first layer. The next two are twice and four times as wide."""
    width: int = Field(default=384, ge=6)
    depth: PositiveInt = 12
    heads: PositiveInt = 6
    dropout: DropRate = 0.0
    attention_dropout: DropRate = 0.0
    drop_path: DropRate = 0.0
    """The drop-path rate of the last block. It rises from 0 in the first."""
    interpolation_eps: PositiveFloat = 2**-10
    """Added to the segmenter's squared distances. The published runs used the machine epsilon of 16-bit floats."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if max(self.groups, self.group_size) > self.points:
            raise ValueError(f"groups and group_size cannot exceed points ({self.points})")
        return self

    def is_random(self) -> bool:
        return self.random_start


class TransformerSettings(PatchSettings):
    patch_bias: bool = False
    qkv_bias: bool = True
    class_token: bool = False
    """Point-MAE's classifier: the feature is a class token and the patches' maximum, and the head has biases."""
    segmenter: Literal["mean", "concatenate"] = "mean"
    """How the tokens of three depths are joined. Point-MAE concatenates them, in a wider head with biases."""
    positions: Literal["mlp", "sines"] = "mlp"
    """An MLP of a patch's centre, or PCP-MAE's MLP of its sines and cosines."""


def initialise[Network: nn.Module](
    network: Network, draw: Callable[[Tensor], object] = lambda weight: weight.normal_(std=0.02)
) -> Network:
    """Draws every linear layer's weight anew, and zeroes its bias."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            draw(layer.weight.detach())
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network


def blocks_to_read(depth: int) -> list[int]:
    """The blocks whose outputs a segmenter reads: the last of each third."""
    return sorted({(depth * third - 1) // 3 for third in (1, 2, 3)})


class SinePositions(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(Linear(width, width), nn.GELU(), Linear(width, width))
        self.width = width

    @staticmethod
    def code(centres: Tensor, width: int) -> Tensor:
        """Each axis's sines and then its cosines, at frequencies from 1 down to 1 / 10,000."""
        steps = torch.arange(width // 6, dtype=centres.dtype, device=centres.device)
        angles = centres[..., None] * 1e-4 ** (steps / (width // 6))
        return F.pad(torch.cat([angles.sin(), angles.cos()], -1).flatten(-2), (0, width % 6))

    def of_code(self, code: Tensor) -> Tensor:
        return super().forward(code)

    def forward(self, centres: Tensor) -> Tensor:
        return self.of_code(self.code(centres, self.width))


class PatchTransformer(Backbone):
    """What the transformers share: patches, recipes and heads."""

    encoder: Encoder

    @classmethod
    def probe_recipe(cls, settings: PatchSettings) -> ProbeRecipe:
        # The paper's C is for its width. Squared distances grow with the number of features, so C falls with it.
        return ProbeRecipe(
            points=settings.points, sampling="farthest", normalise=True, svm_c=0.012 * (384 / settings.width)
        )

    @classmethod
    def recipe(cls, settings: PatchSettings, purpose: Purpose, benchmark: str | None, preset: Preset) -> Recipe:
        """Point-JEPA's released recipes."""
        network = {"dropout": 0.0, "attention_dropout": 0.0, "drop_path": 0.2, "random_start": True}
        recipe = Recipe(
            points=settings.points,
            sampling="farthest",
            normalise=True,
            scale=(0.6, 1.4),
            scale_per_cloud=False,
            smoothing=0.2,
            clip=10,
        )
        if purpose == "few-shot":
            recipe = recipe.replace(epochs=150, clip=0)
        elif purpose == "segmentation":
            network |= {"groups": 2 * settings.groups, "drop_path": 0.1}
            recipe = recipe.replace(epochs=300, batch_size=16, lr=2e-4, smoothing=0, scale=(0.8, 1.25))
            recipe = recipe.replace(points=2 * settings.points)
        elif benchmark and benchmark.startswith("scanobjectnn"):
            network |= {"groups": 2 * settings.groups, "dropout": 0.1, "attention_dropout": 0.05}
            epochs = 300 if benchmark == "scanobjectnn-obj-bg" else 150
            recipe = recipe.replace(
                epochs=epochs, frozen=2 / 3, points=2 * settings.points, scale=(0.9, 1.1), rotate=True
            )
        else:
            recipe = recipe.replace(epochs=200, frozen=3 / 4, smoothing=0.1)
        return shortened(recipe.replace(warmup=10 / recipe.epochs, backbone=network), purpose, preset)

    def centres(self, points: Tensor, groups: int | None = None) -> Tensor:
        """The patches' centres (B, G, 3). `groups` replaces the setting, as a small crop needs fewer patches."""
        return gather(points, farthest_points(points, groups or self.settings.groups, self.settings.random_start))

    def patches(self, points: Tensor, centres: Tensor) -> Tensor:
        """The points nearest each centre, relative to it: (B, G, K, 3)."""
        return gather(points, knn(centres, points, self.settings.group_size)) - centres[:, :, None]

    def classification_head(self, classes: int) -> nn.Module:
        hidden, bias = 256, self.settings.class_token
        return nn.Sequential(
            Dense(self.feature_width, hidden, bias=bias),
            Dropout(0.5),
            Dense(hidden, hidden, bias=bias),
            Dropout(0.5),
            Linear(hidden, classes),
        )

    def patch_states(self, points: Tensor, centres: Tensor) -> Iterator[Tensor]:
        """For `TokenSegmenter`: each block's output for the patches."""
        raise NotImplementedError

    def normalise_state(self, state: Tensor) -> Tensor:
        return self.encoder.norm(state)

    def freezable_parameters(self) -> Iterator[nn.Parameter]:
        return self.encoder.parameters()


class PointTransformer(PatchTransformer):
    name = "transformer"
    settings: TransformerSettings

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__(settings)
        s, self.feature_width = settings, 2 * settings.width
        self.embedding = PatchEmbedding(s.patch_width, s.width, s.patch_bias)
        self.position = SinePositions(s.width) if s.positions == "sines" else position_mlp(s.width)
        self.encoder = Encoder(
            s.width, s.heads, rising(s.drop_path, s.depth), s.dropout, s.attention_dropout, s.qkv_bias
        )
        if s.class_token:
            self.class_token, self.class_position = (nn.Parameter(0.02 * torch.randn(1, 1, s.width)) for _ in range(2))

    @classmethod
    def defaults(cls, preset: Preset) -> TransformerSettings:
        return TransformerSettings().replace(**SIZES[preset])

    def forward(self, points: Tensor, groups: int | None = None) -> Tensor:
        centres = self.centres(points, groups)
        tokens, positions = self.embedding(self.patches(points, centres)), self.position(centres)
        if not self.settings.class_token:
            return max_and_mean(self.encoder(tokens, positions))
        tokens = torch.cat([self.class_token.expand(points.shape[0], 1, -1), tokens], 1)
        encoded = self.encoder(tokens, torch.cat([self.class_position.expand(points.shape[0], 1, -1), positions], 1))
        return torch.cat([encoded[:, 0], encoded[:, 1:].max(1).values], 1)

    def patch_states(self, points: Tensor, centres: Tensor) -> Iterator[Tensor]:
        return self.encoder.hidden_states(self.embedding(self.patches(points, centres)), self.position(centres))

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        if self.settings.class_token:
            raise UnsupportedError("these weights were trained with a class token, which the segmenter does not use")
        return TokenSegmenter(self, categories, parts)


class TokenSegmenter(nn.Module):
    """Spreads the tokens of three depths to the points, and labels each with the cloud's feature and category."""

    def __init__(self, backbone: PatchTransformer, categories: int, parts: int) -> None:
        super().__init__()
        width, depth = backbone.settings.width, backbone.settings.depth
        code, wide = width // 6, 4 * width // 3
        self.backbone = backbone
        self.read_blocks = blocks_to_read(depth)
        self.concatenates = bias = backbone.settings.segmenter == "concatenate"
        token = width * len(self.read_blocks) if self.concatenates else width
        first, local = (4 * width, 8 * width // 3) if self.concatenates else (width, width)
        self.category = Dense(categories, code, slope=0.2)
        self.spread, self.refine = Dense(3 + token, first, bias=bias), Dense(first, local, bias=bias)
        self.join = Dense(local + 2 * token + code, wide, bias=bias)
        self.head = nn.Sequential(Dropout(0.5), Dense(wide, wide // 2, bias=bias), Linear(wide // 2, parts))

    def tokens(self, points: Tensor, centres: Tensor) -> Tensor:
        states = enumerate(self.backbone.patch_states(points, centres))
        read = [state for block, state in states if block in self.read_blocks]
        if self.concatenates:
            return torch.cat([self.backbone.normalise_state(state) for state in read], 2)
        return torch.stack([standardise(state) for state in read]).mean(0)

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        centres = self.backbone.centres(points)
        tokens = self.tokens(points, centres)
        # Interpolation is linear, so the layer that follows it can be applied to the few tokens instead.
        for_point, for_token = self.spread.linear.weight[:, :3], self.spread.linear.weight[:, 3:]
        spread = interpolate(points, centres, linear(tokens, for_token), self.backbone.settings.interpolation_eps)
        per_cloud = torch.cat([max_and_mean(tokens), self.category(category)], 1)
        local = self.refine(self.spread.finish(linear(points, for_point, self.spread.linear.bias).add_(spread)))
        return self.head(self.join.finish(self.join.linear_on_concatenation(per_cloud, local, cloud_first=False)))
