"""DGCNN's edge block, multiplied per point instead of per edge."""

import torch
from torch import Tensor, nn

from harness.geometry import gather, knn, neighbour_max, neighbour_sum
from harness.kernels import activate, runs_on_cpu_kernels
from harness.layers.batch_norm import fold, normalise
from harness.layers.dense import Dense
from harness.layers.edge_kernels import EdgeMaxAndMoments, SecondLayerMaxAndMoments
from harness.layers.linear import linear
from harness.precision import at_least_float32, full_precision

SLOPE = 0.2


def edge_moments(u: Tensor, v: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of uⱼ + vᵢ over all edges i → j, from in-degrees and each point's neighbour sum of u."""
    edges = neighbours.flatten(1)
    in_degree = u.new_zeros(u.shape[:2]).scatter_add_(1, edges, u.new_ones(()).expand(edges.shape))
    edge_share = in_degree.flatten() / edges.numel()
    u_mean, v_mean = edge_share @ u.flatten(0, 1), v.mean((0, 1))
    u, v = u - u_mean, v - v_mean
    v_and_cross = v * v.add(neighbour_sum(u, neighbours), alpha=2 / neighbours.shape[2])
    return u_mean + v_mean, edge_share @ (u * u).flatten(0, 1) + v_and_cross.mean((0, 1))


def _signed_weight(layer: Dense) -> tuple[Tensor, Tensor]:
    """The layer's weight with the sign of BatchNorm's scale, and those signs. The maximum can then precede the norm."""
    signs = torch.ones_like(layer.norm.weight).copysign(layer.norm.weight.detach())
    return layer.linear.weight * signs[:, None], signs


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
        neighbours, on_cpu = knn(x, x, self.k), runs_on_cpu_kernels(x)
        weight, signs = _signed_weight(self.first) if on_cpu else (self.first.linear.weight, None)
        for_offset, for_point = weight.chunk(2, 1)
        with full_precision(x):  # in 16 bits uⱼ + vᵢ would lose the small offset xⱼ − xᵢ
            x = at_least_float32(x)
            u, v = linear(x, for_offset), linear(x, for_point - for_offset)
        if signs is not None:
            return self._on_cpu(u, v, neighbours, signs)
        scale, shift = fold(self.first.norm, neighbours.numel(), lambda: edge_moments(u, v, neighbours))
        u, v = u * scale, torch.addcmul(shift, v, scale)
        if self.second is None:
            return activate(neighbour_max(u, neighbours) + v, SLOPE)
        return self.second.then_max(activate(gather(u, neighbours) + v[:, :, None], SLOPE))

    def _on_cpu(self, u: Tensor, v: Tensor, neighbours: Tensor, signs: Tensor) -> Tensor:
        """The layer on the CPU's kernels, where one visit to the edges gives both their maximum and their moments."""
        first, second, edges = self.first.norm, self.second, neighbours.numel()
        if second is None or first.training:
            best, mean, variance = EdgeMaxAndMoments.apply(u, v, neighbours, first.training)
        scale, shift = fold(first, edges, lambda: (signs * mean, variance))
        scale = signs * scale
        if second is None:
            return normalise(best, scale, shift, SLOPE)
        u, v, (weight, signs) = u * scale, torch.addcmul(shift, v, scale), _signed_weight(second)
        best, mean, squares = SecondLayerMaxAndMoments.apply(u, v, neighbours, weight, SLOPE, second.norm.training)
        plain = second.linear.weight
        scale, shift = fold(
            second.norm, edges, lambda: (plain @ mean, (plain @ (squares - mean.outer(mean)) * plain).sum(1))
        )
        return normalise(best, signs * scale, shift, SLOPE)
