"""The mean and variance of uⱼ + vᵢ over all edges i → j, without forming the edges."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.geometry import neighbour_sum
from harness.kernels import kernel, runs_on_cpu_kernels
from harness.precision import at_least_float32


@kernel
def _sum_edges(u: np.ndarray, v: np.ndarray, neighbours: np.ndarray, totals: np.ndarray) -> None:
    """Each cloud's sums of the edges and of their squares. Points are added up in float64."""
    clouds, count, channels = u.shape
    for cloud in prange(clouds):
        sums, squares = np.empty(channels, u.dtype), np.empty(channels, u.dtype)
        for point in range(count):
            own = v[cloud, point]
            for channel in range(channels):
                sums[channel], squares[channel] = 0, 0
            for position in range(neighbours.shape[2]):
                other = u[cloud, neighbours[cloud, point, position]]
                for channel in range(channels):
                    edge = other[channel] + own[channel]
                    sums[channel] += edge
                    squares[channel] += edge * edge
            for channel in range(channels):
                totals[cloud, 0, channel] += sums[channel]
                totals[cloud, 1, channel] += squares[channel]


@kernel
def _spread_gradient(
    u: np.ndarray,
    v: np.ndarray,
    neighbours: np.ndarray,
    slope: np.ndarray,
    intercept: np.ndarray,
    for_u: np.ndarray,
    for_v: np.ndarray,
) -> None:
    """An edge's gradient is linear in its value, and goes to both its ends."""
    clouds, count, channels = u.shape
    for cloud in prange(clouds):
        for point in range(count):
            own, to_own = v[cloud, point], for_v[cloud, point]
            for position in range(neighbours.shape[2]):
                neighbour = neighbours[cloud, point, position]
                other, to_other = u[cloud, neighbour], for_u[cloud, neighbour]
                for channel in range(channels):
                    gradient = slope[channel] * (other[channel] + own[channel]) + intercept[channel]
                    to_own[channel] += gradient
                    to_other[channel] += gradient


class _EdgeMoments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, v: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        guess = u[0].mean(0) + v[0].mean(0)  # squares about a point near the mean lose little to cancellation
        totals = torch.zeros(len(u), 2, u.shape[2], dtype=torch.float64)
        _sum_edges(u, v - guess, neighbours, totals)
        offset, mean_square = totals.sum(0) / neighbours.numel()
        mean = guess + offset.to(u.dtype)
        ctx.save_for_backward(u, v, neighbours, mean)
        return mean, (mean_square - offset.square()).to(u.dtype)

    @staticmethod
    def backward(ctx: Any, mean_gradient: Tensor, variance_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        u, v, neighbours, mean = ctx.saved_tensors
        slope = 2 * variance_gradient / neighbours.numel()
        for_u, for_v = u.new_zeros(u.shape), v.new_zeros(v.shape)
        _spread_gradient(u, v, neighbours, slope, mean_gradient / neighbours.numel() - slope * mean, for_u, for_v)
        return for_u, for_v, None


def edge_moments(u: Tensor, v: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """The CPU visits each edge. The dense form needs only in-degrees and each point's neighbour sum of u."""
    if runs_on_cpu_kernels(u):
        return _EdgeMoments.apply(u, v, neighbours)
    u, v = at_least_float32(u), at_least_float32(v)
    edges = neighbours.flatten(1)
    in_degree = u.new_zeros(u.shape[:2]).scatter_add_(1, edges, u.new_ones(()).expand(edges.shape))
    edge_share = in_degree.flatten() / edges.numel()
    u_mean, v_mean = edge_share @ u.flatten(0, 1), v.mean((0, 1))
    u, v = u - u_mean, v - v_mean
    v_and_cross = v * v.add(neighbour_sum(u, neighbours), alpha=2 / neighbours.shape[2])
    return u_mean + v_mean, edge_share @ (u * u).flatten(0, 1) + v_and_cross.mean((0, 1))
