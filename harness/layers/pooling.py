"""The maximum and the mean over points."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from harness.geometry.cpu import keep_larger
from harness.kernels import kernel, per_chunk, runs_on_cpu_kernels
from harness.layers.batch_norm import activate, fold


@kernel
def max_over_rows(x: np.ndarray, best: np.ndarray, winners: np.ndarray) -> None:
    groups, rows, channels = x.shape
    for group in prange(groups):
        for channel in range(channels):
            best[group, channel], winners[group, channel] = x[group, 0, channel], 0
        for row in range(1, rows):
            keep_larger(x[group, row], row, best[group], winners[group])


def _pooled(x: Tensor) -> tuple[Tensor, Tensor]:
    best = x.new_empty(len(x), x.shape[2])
    winners = torch.empty_like(best, dtype=torch.int32)
    max_over_rows(x, best, winners)
    return torch.cat([best, x.mean(1)], 1), winners


def _unpooled(gradient: Tensor, winners: Tensor, rows: int) -> Tensor:
    for_max, for_mean = gradient[:, None].chunk(2, 2)
    return (for_mean / rows).repeat(1, rows, 1).scatter_add_(1, winners.long()[:, None], for_max)


class _MaxAndMean(torch.autograd.Function):
    """Keeps the winners only, and writes one gradient for both halves."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        (pooled, ctx.winners), ctx.rows = _pooled(x), x.shape[1]
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _unpooled(gradient, ctx.winners, ctx.rows)


def max_and_mean(x: Tensor) -> Tensor:
    """(B, N, C) to (B, 2C)."""
    return _MaxAndMean.apply(x) if runs_on_cpu_kernels(x) else torch.cat([x.max(1).values, x.mean(1)], 1)


class _NormalisedMaxAndMean(torch.autograd.Function):
    """Goes through a chunk of clouds at a time, so that only z and its gradient are ever held whole."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm1d, slope: float) -> Tensor:
        count, mean, chunks = z.shape[0] * z.shape[1], z.mean((0, 1)), z.split(per_chunk(z[0].numel()))
        variance = torch.stack([(chunk - mean).square_().sum((0, 1)) for chunk in chunks]).sum(0) / count
        scale, shift = fold(norm, count, lambda: (mean, variance))
        pooled, winners = zip(*(_pooled(activate(shift.addcmul(c, scale), slope)) for c in chunks), strict=True)
        ctx.save_for_backward(z, torch.cat(winners), mean, (variance + norm.eps).rsqrt(), scale, shift)
        ctx.slope = slope
        return torch.cat(pooled)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        z, winners, mean, inverse_spread, scale, shift = ctx.saved_tensors
        count, for_z = z.shape[0] * z.shape[1], _unpooled(gradient, winners, z.shape[1])
        chunks = list(zip(*(tensor.split(per_chunk(z[0].numel())) for tensor in (z, for_z)), strict=True))
        for_weight, for_bias = torch.zeros_like(mean), torch.zeros_like(mean)
        for values, flowing in chunks:
            flowing.copy_(torch.ops.aten.leaky_relu_backward(flowing, shift.addcmul(values, scale), ctx.slope, False))
            for_bias += flowing.sum((0, 1))
            for_weight += (values - mean).mul_(flowing).sum((0, 1)) * inverse_spread
        # BatchNorm's gradient: scale · (g − mean(g) − ẑ · mean(g·ẑ)), with ẑ the standardised z.
        along_z = -scale * inverse_spread * for_weight / count
        for values, flowing in chunks:
            flowing.mul_(scale).addcmul_(values, along_z).sub_(scale * for_bias / count + along_z * mean)
        return for_z, for_weight, for_bias, None, None


def normalised_max_and_mean(z: Tensor, norm: nn.BatchNorm1d, slope: float) -> Tensor:
    """`max_and_mean` after BatchNorm and its activation, in training on the CPU."""
    return _NormalisedMaxAndMean.apply(z, norm.weight, norm.bias, norm, slope)
