"""BatchNorm as a scale and a shift, found from moments that are cheaper than the activation they describe."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor, nn

from harness.kernels import kernel, per_chunk, runs_on_cpu_kernels
from harness.layers.linear import redoable
from harness.precision import at_least_float32, full_precision
from harness.products import outer_sum, product
from harness.ranks import shares, whole_batch
from harness.vectors import LANES, add, load, store, where

# Kernels add up this many rows at a time, which bounds the rounding and is the same on any number of threads.
BLOCK = 256


class _Covariance(torch.autograd.Function):
    """The rows' mean and covariance, in one matrix product each way and without a centred copy."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.on_cpu = runs_on_cpu_kernels(rows)
        mean = column_moments(rows)[0] if ctx.on_cpu else rows.mean(0)
        ctx.save_for_backward(rows, mean)
        if not ctx.on_cpu:
            return mean, (centred := rows - mean).T @ centred / len(rows)
        if rows.dtype == torch.bfloat16:  # float32 holds its products exactly, and centring would round them
            return mean, outer_sum(rows) / len(rows) - mean.outer(mean)
        chunks = rows.split(per_chunk(2 * len(mean)))
        return mean, torch.stack([outer_sum(chunk - mean) for chunk in chunks]).sum(0) / len(rows)

    @staticmethod
    def backward(ctx: Any, mean_gradient: Tensor, covariance_gradient: Tensor) -> Tensor:
        rows, mean = ctx.saved_tensors
        with full_precision(rows):
            symmetric = ((covariance_gradient + covariance_gradient.T) / len(rows)).to(rows.dtype)
            constant = mean_gradient / len(rows) - mean @ symmetric.to(mean.dtype)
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
        for row in range(block * BLOCK, min(len(z), (block + 1) * BLOCK)):
            for j in range(0, z.shape[1], LANES):
                value = load(z, (row, j)) - load(z, (0, j))
                add(totals, (block, 0, j), value)
                add(totals, (block, 1, j), value * value)


@kernel
def _add_line(z: np.ndarray, slope: np.ndarray, intercept: np.ndarray, total: np.ndarray) -> None:
    for row in prange(len(z)):
        for j in range(0, z.shape[1], LANES):
            add(total, (row, j), load(slope, (j,)) * load(z, (row, j)) + load(intercept, (j,)))


@kernel
def _normalise(z: np.ndarray, scale: np.ndarray, shift: np.ndarray, slope: float, out: np.ndarray) -> None:
    for row in prange(len(z)):
        for j in range(0, z.shape[1], LANES):
            value = load(scale, (j,)) * load(z, (row, j)) + load(shift, (j,))
            store(out, (row, j), where(value > 0, value, slope * value))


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
        for row in range(block * BLOCK, min(len(z), (block + 1) * BLOCK)):
            for j in range(0, z.shape[1], LANES):
                value, flow, factor = load(z, (row, j)), load(gradient, (row, j)), load(scale, (j,))
                flow = where(factor * value + load(shift, (j,)) > 0, flow, slope * flow)
                add(totals, (block, 0, j), flow * value)
                add(totals, (block, 1, j), flow)
                store(for_z, (row, j), flow * factor)


def _block_totals(z: Tensor) -> Tensor:
    return at_least_float32(z.new_zeros(-(-len(z) // BLOCK), 2, z.shape[1]))


def column_moments(z: Tensor) -> tuple[Tensor, Tensor]:
    _sum_columns(z, totals := _block_totals(z))
    offset, mean_square = totals.sum(0) / len(z)
    return z[0] + offset, mean_square - offset.square()


class _Moments(torch.autograd.Function):
    """Mean and variance. It also hands z on, so that their gradient can be added in place to z's own."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, variance = column_moments(z.flatten(0, -2))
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


def normalise(z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    """activate(scale·z + shift) on the CPU, in one pass each way."""

    def step(z: Tensor) -> Tensor:
        return _Normalise.apply(z, scale, shift, float(slope))

    return redoable(step(z), step, z)
