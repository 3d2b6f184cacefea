"""The mini-PointNet that turns a patch of points into a token."""

import torch
from torch import Tensor, nn

from harness.layers.batch_norm import fold, linear_moments
from harness.layers.dense import Dense
from harness.layers.linear import linear
from harness.layers.linear_max import linear_max, two_layer_max
from harness.precision import at_least_float32


class PatchEmbedding(nn.Module):
    """Computes f = widen(first(point)), then the patch's maximum of out(mix([max f, f])).

    Split mix's weight as [P, Q]. Nothing non-linear lies between widen (W, b) and Q, so mix's input to
    BatchNorm is a + QW·h, where h = first(point), and a = P·max f + Q·b is the same across a patch.
    """

    def __init__(self, hidden: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.first, self.widen = Dense(3, hidden, bias=bias), nn.Linear(hidden, 2 * hidden)
        self.mix, self.out = Dense(4 * hidden, 4 * hidden, bias=bias), nn.Linear(4 * hidden, outputs)

    def forward(self, patches: Tensor, trained: int | None = None) -> Tensor:
        """Tokens (B, G, outputs) of patches (B, G, K, 3).

        Only the first `trained` carry gradients; all count in BatchNorm.
        """
        h = self.first(patches)
        for_pooled, for_point = self.mix.linear.weight.chunk(2, 1)
        pooled = linear_max(h, self.widen.weight) + self.widen.bias
        offset = linear(pooled, for_pooled, linear(self.widen.bias, for_point, self.mix.linear.bias))
        weight = for_point @ self.widen.weight

        def moments() -> tuple[Tensor, Tensor]:
            a, w = at_least_float32(offset).flatten(0, 1), at_least_float32(weight)
            mean, variance = linear_moments(h, w)
            centred = a - a.mean(0)
            cross = (centred * linear(h.mean(2, dtype=w.dtype).flatten(0, 1), w)).mean(0)
            return mean + a.mean(0), variance + centred.square().mean(0) + 2 * cross

        scale, shift = fold(self.mix.norm, h.numel() // h.shape[-1], moments)
        weight, offset = weight * scale[:, None], torch.addcmul(shift, offset, scale)

        def tokens(some: slice) -> Tensor:
            return two_layer_max(h[:, some], offset[:, some], weight, self.out.weight) + self.out.bias

        if trained is None:
            return tokens(slice(None))
        with torch.no_grad():
            untrained = tokens(slice(trained, None))
        return torch.cat([tokens(slice(trained)), untrained], 1)
