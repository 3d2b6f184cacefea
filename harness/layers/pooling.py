"""The maximum and the mean over points."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.geometry.cpu import keep_larger
from harness.kernels import kernel, narrow, runs_on_cpu_kernels, widen
from harness.precision import at_least_float32


@kernel
def _pool(
    z: np.ndarray, scale: np.ndarray, shift: np.ndarray, slope: float, pooled: np.ndarray, winners: np.ndarray
) -> None:
    clouds, rows, channels = z.shape
    for cloud in prange(clouds):
        best, total, leak = pooled[cloud, 0], pooled[cloud, 1], scale.dtype.type(slope)
        activated = np.empty(channels, scale.dtype)
        for row in range(rows):
            source = z[cloud, row]
            for channel in range(channels):
                value = scale[channel] * widen(source[channel]) + shift[channel]
                activated[channel] = np.maximum(value, leak * value)
                total[channel] += activated[channel]
            keep_larger(activated, row, best, winners[cloud])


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
        for_max, for_each, winner = gradient[cloud, 0], gradient[cloud, 1], winners[cloud]
        for_scale, for_shift, leak = totals[cloud, 0], totals[cloud, 1], scale.dtype.type(slope)
        for row in range(rows):
            source, target = z[cloud, row], for_z[cloud, row]
            for channel in range(channels):
                value = widen(source[channel])
                flow = for_each[channel] + for_max[channel] * scale.dtype.type(winner[channel] == np.int32(row))
                flow = flow if scale[channel] * value + shift[channel] > 0 else leak * flow
                for_scale[channel] += flow * value
                for_shift[channel] += flow
                target[channel] = narrow(flow * scale[channel], for_z)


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
    return _NormalisedMaxAndMean.apply(z, scale, shift, slope).flatten(1)


def max_and_mean(x: Tensor) -> Tensor:
    """(B, N, C) to (B, 2C)."""
    if not runs_on_cpu_kernels(x):
        return torch.cat([x.max(1).values, x.mean(1)], 1)
    ones = at_least_float32(x.new_ones(x.shape[2]))
    return normalised_max_and_mean(x, ones, 0 * ones, 1.0)
