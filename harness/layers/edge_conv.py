"""DGCNN's edge block, multiplied per point instead of per edge."""

import torch
from torch import Tensor, nn

from harness.geometry import gather, knn, neighbour_max
from harness.kernels import activate
from harness.layers.batch_norm import fold
from harness.layers.dense import Dense
from harness.layers.edge_moments import edge_moments
from harness.layers.linear import linear
from harness.precision import at_least_float32, full_precision

SLOPE = 0.2


class EdgeConv(nn.Module):
    """The maximum over a point's k nearest neighbours j of one or two layers on [xⱼ − xᵢ, xᵢ].

    With W = [W₁, W₂], the first layer is uⱼ + vᵢ for u = W₁x and v = (W₂ − W₁)x. BatchNorm is then a scale
    and a shift, and LeakyReLU is monotone, so with one layer only the scaled u needs the maximum.
    """

    def __init__(self, k: int, inputs: int, outputs: int, second_outputs: int | None = None) -> None:
        super().__init__()
        self.k = k
        self.first = Dense(2 * inputs, outputs, SLOPE)
        self.second = Dense(outputs, second_outputs, SLOPE) if second_outputs else None

    def forward(self, x: Tensor) -> Tensor:
        neighbours = knn(x, x, self.k)
        for_offset, for_point = self.first.linear.weight.chunk(2, 1)
        with full_precision(x):  # in 16 bits uⱼ + vᵢ would lose the small offset xⱼ − xᵢ
            x = at_least_float32(x)
            u, v = linear(x, for_offset), linear(x, for_point - for_offset)
        scale, shift = fold(self.first.norm, neighbours.numel(), lambda: edge_moments(u, v, neighbours))
        u, v = u * scale, torch.addcmul(shift, v, scale)
        if self.second is None:
            return activate(neighbour_max(u, neighbours) + v, SLOPE)
        return self.second.then_max(activate(gather(u, neighbours) + v[:, :, None], SLOPE))
