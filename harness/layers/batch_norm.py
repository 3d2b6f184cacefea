"""BatchNorm as a scale and a shift, found from moments that are cheaper than the activation they describe."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor, nn

from harness.kernels import kernel, narrow, per_chunk, product, runs_on_cpu_kernels, widen
from harness.layers.linear import outer_sum, redoable
from harness.precision import at_least_float32, full_precision
from harness.ranks import shares, whole_batch

# Kernels add up this many rows at a time, which bounds the rounding and is the same on any number of threads.
BLOCK = 256


class _Covariance(torch.autograd.Function):
    """One matrix product each way, and no centred copy of the rows is kept."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.on_cpu = runs_on_cpu_kernels(rows)
        if ctx.on_cpu:
            chunks = rows.split(per_chunk(4 * rows.shape[1]))
            mean = _column_moments(rows)[0]
            covariance = torch.stack([outer_sum(centred := chunk - mean, centred) for chunk in chunks]).sum(0)
        else:
            mean = rows.mean(0)
            covariance = (centred := rows - mean).T @ centred
        ctx.save_for_backward(rows, mean)
        return mean, covariance / len(rows)

    @staticmethod
    def backward(ctx: Any, mean_gradient: Tensor, covariance_gradient: Tensor) -> Tensor:
        rows, mean = ctx.saved_tensors
        with full_precision(rows):
            symmetric = ((covariance_gradient + covariance_gradient.T) / len(rows)).to(rows.dtype)
            constant = (mean_gradient / len(rows) - mean @ symmetric.to(mean.dtype)).to(rows.dtype)
            return (product if ctx.on_cpu else F.linear)(rows, symmetric.T, constant)


def linear_moments(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance of Wx over all rows: W·mean(x), and the diagonal of W·cov(x)·Wᵀ."""
    mean, covariance = _Covariance.apply((x if runs_on_cpu_kernels(x) else at_least_float32(x)).flatten(0, -2))
    return weight @ mean, (weight @ covariance * weight).sum(1)


def fold(norm: nn.BatchNorm1d, count: int, moments: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The scale and shift that `norm` applies to `count` rows. Only training calls `moments`, and updates `norm`."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        with full_precision(mean):
            mean, variance = moments()
        if shares() > 1:  # each rank has as many rows; the variance of their means joins the mean of their variances
            means, variances = whole_batch(torch.stack([mean, variance])[None]).unbind(1)
            mean, variance, count = means.mean(0), variances.mean(0) + means.var(0, correction=0), count * shares()
        variance = variance.clamp(min=0)  # a constant channel can round below zero
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() * (count / (count - 1)), norm.momentum)
    weight, bias = (norm.weight, norm.bias) if norm.affine else (1, 0)
    scale = weight * torch.rsqrt(variance + norm.eps)
    return scale, bias - mean * scale


@kernel
def _sum_columns(z: np.ndarray, totals: np.ndarray) -> None:
    """Each block's sums of z − z₀ and of its squares. Measured from the first row, little is lost to cancellation."""
    for block in prange(len(totals)):
        sums, squares, first = totals[block, 0], totals[block, 1], z[0]
        for row in range(block * BLOCK, min(len(z), (block + 1) * BLOCK)):
            source = z[row]
            for channel in range(len(source)):
                value = widen(source[channel]) - widen(first[channel])
                sums[channel] += value
                squares[channel] += value * value


@kernel
def _add_line(z: np.ndarray, slope: np.ndarray, intercept: np.ndarray, total: np.ndarray) -> None:
    for row in prange(len(z)):
        source, target = z[row], total[row]
        for channel in range(len(source)):
            line = slope[channel] * widen(source[channel]) + intercept[channel]
            target[channel] = narrow(widen(target[channel]) + line, total)


@kernel
def _normalise(z: np.ndarray, scale: np.ndarray, shift: np.ndarray, slope: float, out: np.ndarray) -> None:
    for row in prange(len(z)):
        source, target, leak = z[row], out[row], scale.dtype.type(slope)
        for channel in range(len(source)):
            value = scale[channel] * widen(source[channel]) + shift[channel]
            target[channel] = narrow(np.maximum(value, leak * value), out)


@kernel
def _normalise_backward(
    gradient: np.ndarray,
    z: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    slope: float,
    for_z: np.ndarray,
    totals: np.ndarray,
) -> None:
    for block in prange(len(totals)):
        for_scale, for_shift, leak = totals[block, 0], totals[block, 1], scale.dtype.type(slope)
        for row in range(block * BLOCK, min(len(z), (block + 1) * BLOCK)):
            arriving, source, target = gradient[row], z[row], for_z[row]
            for channel in range(len(source)):
                value, flow = widen(source[channel]), widen(arriving[channel])
                flow = flow if scale[channel] * value + shift[channel] > 0 else leak * flow
                for_scale[channel] += flow * value
                for_shift[channel] += flow
                target[channel] = narrow(flow * scale[channel], for_z)


def _block_totals(z: Tensor) -> Tensor:
    return at_least_float32(z.new_zeros(-(-len(z) // BLOCK), 2, z.shape[1]))


def _column_moments(z: Tensor) -> tuple[Tensor, Tensor]:
    _sum_columns(z, totals := _block_totals(z))
    offset, mean_square = totals.sum(0) / len(z)
    return z[0] + offset, mean_square - offset.square()


class _Moments(torch.autograd.Function):
    """Hands z on, so that the moments' gradient can be added in place to the one that comes back for z."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, variance = _column_moments(z.flatten(0, -2))
        ctx.save_for_backward(z, mean)
        return z, mean, variance

    @staticmethod
    def backward(ctx: Any, for_z: Tensor, mean_gradient: Tensor, variance_gradient: Tensor) -> Tensor:
        z, mean = ctx.saved_tensors
        rows = z.flatten(0, -2)
        slope = 2 / len(rows) * variance_gradient
        _add_line(rows, slope, mean_gradient / len(rows) - slope * mean, for_z.view(rows.shape))
        return for_z


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
        ctx.save_for_backward(z, scale, shift)
        ctx.slope, out = slope, z.new_empty(z.shape)
        _normalise(z.flatten(0, -2), scale, shift, slope, out.flatten(0, -2))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        z, scale, shift = ctx.saved_tensors
        for_z, totals = z.new_empty(z.shape), _block_totals(rows := z.flatten(0, -2))
        _normalise_backward(gradient.flatten(0, -2), rows, scale, shift, ctx.slope, for_z.flatten(0, -2), totals)
        return for_z, *totals.sum(0), None


def scale_and_shift(z: Tensor, norm: nn.BatchNorm1d) -> tuple[Tensor, Tensor, Tensor]:
    """z, and what `norm` applies to it, on the CPU. That z is for one kernel, whose gradient will be overwritten."""
    if norm.training:
        z, mean, variance = _Moments.apply(z)
    return z, *fold(norm, z.numel() // z.shape[-1], lambda: (mean, variance))


def normalise(z: Tensor, norm: nn.BatchNorm1d, slope: float) -> Tensor:
    """BatchNorm and its activation on the CPU: two passes over z each way."""
    z, scale, shift = scale_and_shift(z, norm)

    def step(z: Tensor) -> Tensor:
        return _Normalise.apply(z, scale, shift, slope)

    return redoable(step(z), step, z)
