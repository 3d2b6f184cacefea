"""BatchNorm as a scale and a shift, found from moments that are cheaper than the activation they describe."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.kernels import per_chunk, runs_on_cpu_kernels
from harness.precision import at_least_float32, full_precision
from harness.ranks import shares, whole_batch


class _Moments(torch.autograd.Function):
    """One matrix product each way, and no centred copy of the rows is kept."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean = rows.mean(0)
        covariance = rows.new_zeros(len(mean), len(mean))
        for chunk in rows.split(per_chunk(4 * len(mean))) if runs_on_cpu_kernels(rows) else [rows]:
            centred = chunk - mean
            covariance = torch.addmm(covariance, centred.T, centred)
        ctx.save_for_backward(rows, mean)
        return mean, covariance / len(rows)

    @staticmethod
    def backward(ctx: Any, mean_gradient: Tensor, covariance_gradient: Tensor) -> Tensor:
        rows, mean = ctx.saved_tensors
        with full_precision(rows):
            symmetric = (covariance_gradient + covariance_gradient.T) / len(rows)
            return torch.addmm(mean_gradient / len(rows) - mean @ symmetric, rows, symmetric)


def linear_moments(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance of Wx over all rows: W·mean(x), and the diagonal of W·cov(x)·Wᵀ."""
    mean, covariance = _Moments.apply(at_least_float32(x).flatten(0, -2))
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


def activate(x: Tensor, slope: float) -> Tensor:
    """ReLU or LeakyReLU, in place."""
    return F.leaky_relu_(x, slope) if slope else x.relu_()
