"""The maximum and the mean over points."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.kernels import kernel, runs_on_cpu_kernels
from harness.precision import at_least_float32
from harness.vectors import LANES, add, load, store, where


@kernel
def _pool(
    z: np.ndarray, scale: np.ndarray, shift: np.ndarray, slope: float, pooled: np.ndarray, winners: np.ndarray
) -> None:
    clouds, rows, channels = z.shape
    for cloud in prange(clouds):
        for row in range(rows):
            for j in range(0, channels, LANES):
                value = load(scale, (j,)) * load(z, (cloud, row, j)) + load(shift, (j,))
                value, best = where(value > 0, value, slope * value), load(pooled, (cloud, 0, j))
                store(winners, (cloud, j), where(value > best, row, load(winners, (cloud, j))))
                store(pooled, (cloud, 0, j), where(value > best, value, best) + 0 * value)  # a NaN stays
                add(pooled, (cloud, 1, j), value)


@kernel
def _pool_backward(
    gradient: np.ndarray,
    winners: np.ndarray,
    z: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    slope: float,
    for_z: np.ndarray,
    totals: np.ndarray,
) -> None:
    clouds, rows, channels = z.shape
    for cloud in prange(clouds):
        for row in range(rows):
            for j in range(0, channels, LANES):
                value, factor = load(z, (cloud, row, j)), load(scale, (j,))
                flow = where(load(winners, (cloud, j)) == row, load(gradient, (cloud, 0, j)), 0)
                flow += load(gradient, (cloud, 1, j))
                flow = where(factor * value + load(shift, (j,)) > 0, flow, slope * flow)
                add(totals, (cloud, 0, j), flow * value)
                add(totals, (cloud, 1, j), flow)
                store(for_z, (cloud, row, j), flow * factor)


class _NormalisedMaxAndMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
        pooled = scale.new_tensor([[-torch.inf], [0]]).repeat(len(z), 1, len(scale))
        winners = torch.zeros(len(z), len(scale), dtype=torch.int32)
        _pool(z, scale, shift, slope, pooled, winners)
        ctx.save_for_backward(winners, z, scale, shift)
        ctx.slope, ctx.divisors = slope, scale.new_tensor([[1], [z.shape[1]]])
        return pooled / ctx.divisors

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        winners, z, scale, shift = ctx.saved_tensors
        for_z, totals = z.new_empty(z.shape), gradient.new_zeros(gradient.shape)
        _pool_backward(gradient / ctx.divisors, winners, z, scale, shift, ctx.slope, for_z, totals)
        return for_z, *totals.sum(0), None


def normalised_max_and_mean(z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    """`max_and_mean(activate(scale·z + shift))` on the CPU, without forming the activation."""
    return _NormalisedMaxAndMean.apply(z, scale, shift, float(slope)).flatten(1)


def max_and_mean(x: Tensor) -> Tensor:
    """Each channel's maximum and mean over the points: (B, N, C) to (B, 2C)."""
    if not runs_on_cpu_kernels(x):
        return torch.cat([x.max(1).values, x.mean(1)], 1)
    ones = at_least_float32(x.new_ones(x.shape[2]))
    return normalised_max_and_mean(x, ones, 0 * ones, 1)
