"""PointGPT's transformer: patches in a chain of nearest centres, each of which sees only those before it."""

import math
from collections.abc import Iterator
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, model_validator
from torch import Tensor, nn

from harness.backbones.transformer import SIZES, PatchSettings, PatchTransformer, TokenSegmenter, initialise
from harness.geometry import gather, greedy_path, knn
from harness.layers.attention import Block, Encoder, Rows, rising
from harness.layers.linear import Linear
from harness.layers.patch_embedding import PatchEmbedding
from harness.layers.pooling import max_and_mean
from harness.precision import at_least_float32
from harness.settings import Preset


class CausalSettings(PatchSettings):
    class_token: bool = False
    """PointGPT's classifier: the feature is a class token and the patches' maximum, and the head has biases."""
    segmenter: Literal["mean", "concatenate"] = "mean"
    """How the tokens of three depths are joined. PointGPT concatenates them, in a wider head with biases."""
    generator_depth: NonNegativeInt = 0
    """Blocks that predict each next patch. They are stored with the backbone, as fine-tuning may use them."""
    generation_weight: NonNegativeFloat = 0.0
    """The weight of the generator's loss, in fine-tuning for classification."""

    @model_validator(mode="after")
    def _can_generate(self) -> Self:
        if self.generation_weight and not self.generator_depth:
            raise ValueError("generation_weight needs a generator_depth of 1 or more")
        return self


def position_code(vectors: Tensor, width: int) -> Tensor:
    """Each axis's sine and cosine, repeated. The released code has just this one frequency."""
    pairs = torch.stack([(math.tau * vectors).sin(), (math.tau * vectors).cos()], -1)
    return F.pad(pairs.tile(width // 6).flatten(-2), (0, width % 6))


def chamfer_terms(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 and L2 Chamfer distances between patches (B, G, K, 3), averaged over all of them."""
    first, second = (at_least_float32(patches).flatten(0, 1) for patches in (first, second))
    gaps = torch.stack([gather(b, knn(a, b, 1)[..., 0]) - a for a, b in ((first, second), (second, first))])
    return gaps.norm(dim=3).mean(), 2 * gaps.square().sum(3).mean()


def causal_mask(rows: int, like: Tensor) -> Tensor:
    return torch.ones(rows, rows, dtype=torch.bool, device=like.device).tril()


class NormFirstBlock(Block):
    """A block whose first LayerNorm acts on the residual stream itself, and not on the attention's input alone."""

    def __init__(self, settings: CausalSettings, drop_path: float) -> None:
        super().__init__(settings.width, settings.heads, drop_path, settings.dropout, settings.attention_dropout, True)
        self.stream_norm, self.norm1 = self.norm1, nn.Identity()  # type: ignore[assignment]
        initialise(self)
        nn.init.xavier_uniform_(self.qkv.weight)

    def forward(self, x: Tensor, rows: Rows = None, mask: Tensor | None = None) -> Tensor:
        return super().forward(self.stream_norm(x), rows, mask)


def _stack(settings: CausalSettings, drop_paths: list[float]) -> Encoder:
    stack = Encoder(settings.width, settings.heads, [])
    stack.blocks.extend(NormFirstBlock(settings, rate) for rate in drop_paths)
    return stack


class CausalTransformer(PatchTransformer):
    name = "causal-transformer"
    settings: CausalSettings

    def __init__(self, settings: CausalSettings) -> None:
        super().__init__(settings)
        s, self.feature_width = settings, 2 * settings.width
        self.embedding = initialise(PatchEmbedding(s.patch_width, s.width, bias=True))
        self.encoder = _stack(s, rising(s.drop_path, s.depth))
        self.start_token = nn.Parameter(torch.randn(s.width))
        self.start_position = nn.Parameter(torch.zeros(1, 1, s.width))
        if s.generator_depth:
            self.generator = _stack(s, [0.0] * s.generator_depth)
            self.to_points = initialise(Linear(s.width, 3 * s.group_size))
        if s.class_token:
            self.class_token, self.class_position = (nn.Parameter(0.02 * torch.randn(1, 1, s.width)) for _ in range(2))
            self.class_norm = nn.LayerNorm(s.width)

    @classmethod
    def defaults(cls, preset: Preset) -> CausalSettings:
        return CausalSettings().replace(**SIZES[preset])

    def centres(self, points: Tensor, groups: int | None = None) -> Tensor:
        centres = super().centres(points, groups)
        return gather(centres, greedy_path(centres, from_first=True))

    def sequence(self, patches: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens and positions: the start, any class token, and then the patches."""
        token, position, clouds = self.start_token[None, None], self.start_position[:], patches.shape[0]
        if self.settings.class_token:  # the released code crosses the two positions
            token, position = torch.cat([token, self.class_token], 1), torch.cat([self.class_position, position], 1)
        tokens = torch.cat([token.expand(clouds, -1, -1), self.embedding(patches)], 1)
        return tokens, torch.cat([position.expand(clouds, -1, -1), position_code(centres, self.settings.width)], 1)

    def encode(self, patches: Tensor, centres: Tensor) -> Tensor:
        tokens, positions = self.sequence(patches, centres)
        return self.encoder(tokens, positions, mask=causal_mask(tokens.shape[1], tokens))

    def generate(self, encoded: Tensor, centres: Tensor, mask: Tensor) -> Tensor:
        """Each patch (B, G, K, 3), from the row before it and the direction in which it lies."""
        directions = torch.cat([centres[:, :1], F.normalize(centres[:, 1:] - centres[:, :-1], dim=2)], 1)
        generated = self.generator(encoded, position_code(directions, self.settings.width), mask=mask)
        return self.to_points(generated).unflatten(2, (-1, 3))

    def pool(self, encoded: Tensor) -> Tensor:
        if not self.settings.class_token:
            return max_and_mean(encoded[:, 1:])
        encoded = self.class_norm(encoded)
        return torch.cat([encoded[:, 1], encoded[:, 2:].max(1).values], 1)

    def forward(self, points: Tensor, groups: int | None = None) -> Tensor:
        centres = self.centres(points, groups)
        return self.pool(self.encode(self.patches(points, centres), centres))

    def features_and_loss(self, points: Tensor) -> tuple[Tensor, Tensor | float]:
        if not self.settings.generation_weight:
            return super().features_and_loss(points)
        centres, groups = self.centres(points), self.settings.groups
        encoded = self.encode(patches := self.patches(points, centres), centres)
        before = torch.cat([encoded[:, :1], encoded[:, -groups:-1]], 1)
        generated = self.generate(before, centres, causal_mask(groups, points))
        l1, l2 = chamfer_terms(generated, patches + centres[:, :, None])  # in pretraining the targets are relative
        return self.pool(encoded), self.settings.generation_weight * (l1 + l2)

    def patch_states(self, points: Tensor, centres: Tensor) -> Iterator[Tensor]:
        tokens, positions = self.sequence(self.patches(points, centres), centres)
        states = self.encoder.hidden_states(tokens, positions, mask=causal_mask(tokens.shape[1], tokens))
        return (state[:, -centres.shape[1] :] for state in states)

    def normalise_state(self, state: Tensor) -> Tensor:
        return self.class_norm(state) if self.settings.class_token else self.encoder.norm(state)

    def segmenter(self, categories: int, parts: int) -> nn.Module:
        return TokenSegmenter(self, categories, parts)
