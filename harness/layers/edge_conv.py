"""DGCNN's edge block, multiplied per point instead of per edge."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.geometry import gather, knn, neighbour_max, neighbour_sum
from harness.layers.batch_norm import activate, fold
from harness.layers.dense import Dense
from harness.precision import at_least_float32

SLOPE = 0.2


def edge_moments(u: Tensor, v: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance of uⱼ + vᵢ over all edges i → j, from in-degrees and each point's neighbour sum of u."""
    u, v = at_least_float32(u), at_least_float32(v)
    edges = neighbours.flatten(1)
    in_degree = u.new_zeros(u.shape[:2]).scatter_add_(1, edges, u.new_ones(()).expand(edges.shape))
    edge_share = in_degree.flatten() / edges.numel()
    u_mean, v_mean = edge_share @ u.flatten(0, 1), v.mean((0, 1))
    u, v = u - u_mean, v - v_mean
    v_and_cross = v * v.add(neighbour_sum(u, neighbours), alpha=2 / neighbours.shape[2])
    return u_mean + v_mean, edge_share @ (u * u).flatten(0, 1) + v_and_cross.mean((0, 1))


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
        u, v = F.linear(x, for_offset), F.linear(x, for_point - for_offset)
        scale, shift = fold(self.first.norm, neighbours.numel(), lambda: edge_moments(u, v, neighbours))
        u, v = (u * scale).to(u.dtype), torch.addcmul(shift, v, scale).to(v.dtype)
        if self.second is None:
            return activate(neighbour_max(u, neighbours) + v, SLOPE)
        return self.second.then_max(activate(gather(u, neighbours) + v[:, :, None], SLOPE))
