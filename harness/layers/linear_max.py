"""The maximum over points of a linear layer."""

import functools
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.geometry.cpu import keep_larger
from harness.kernels import kernel, narrow, per_chunk, product, runs_on_cpu_kernels, widen
from harness.layers.linear import outer_sum
from harness.precision import at_least_float32, autocast_type


@kernel
def _max_over_rows(x: np.ndarray, best: np.ndarray, winners: np.ndarray) -> None:
    groups, rows, channels = x.shape
    for group in prange(groups):
        for channel in range(channels):
            best[group, channel], winners[group, channel] = widen(x[group, 0, channel]), 0
        for row in range(1, rows):
            keep_larger(x[group, row], row, best[group], winners[group])


@kernel
def _add_and_rectify(x: np.ndarray, offset: np.ndarray) -> None:
    for group in prange(len(x)):
        for row in range(x.shape[1]):
            values, added = x[group, row], offset[group]
            for i in range(len(values)):
                values[i] = narrow(np.maximum(widen(values[i]) + added[i], np.float32(0)), x)


@functools.partial(kernel, fastmath=True)
def _linear_max_backward(
    gradient: np.ndarray,
    winners: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    for_x: np.ndarray,
    for_weight: np.ndarray,
    for_offset: np.ndarray,
) -> None:
    """Where `for_offset` has rows, x is relu(· + offset), and the gradient goes back through that too."""
    groups, rows, inputs = x.shape
    shares = len(for_weight)
    for share in prange(shares):
        sums = np.zeros((rows, inputs), gradient.dtype)
        for group in range(share * groups // shares, (share + 1) * groups // shares):
            for channel in range(len(weight)):
                factor, winner = gradient[group, channel], winners[group, channel]
                to_x, from_weight = sums[winner], weight[channel]
                to_weight, from_x = for_weight[share, channel], x[group, winner]
                for i in range(inputs):
                    to_x[i] += factor * widen(from_weight[i])
                    to_weight[i] += factor * widen(from_x[i])
            for row in range(rows):
                summed, from_x, target = sums[row], x[group, row], for_x[group, row]
                if len(for_offset):
                    to_offset = for_offset[group]
                    for i in range(inputs):
                        summed[i] *= gradient.dtype.type(widen(from_x[i]) > 0)
                        to_offset[i] += summed[i]
                for i in range(inputs):
                    target[i], summed[i] = narrow(summed[i], for_x), 0


def _winning_rows(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The maximum of Wx over the rows of each group (groups, rows, inputs), and the rows that attain it."""
    best = torch.empty(len(x), len(weight), dtype=torch.promote_types(x.dtype, torch.float32))
    winners = torch.empty_like(best, dtype=torch.int32)
    groups = per_chunk(x.shape[1] * len(weight))
    for chunk, *outputs in zip(x.split(groups), best.split(groups), winners.split(groups), strict=True):
        _max_over_rows(product(chunk, weight), *outputs)
    return best, winners


def _hidden(x: Tensor, offset: Tensor, weight: Tensor) -> Tensor:
    _add_and_rectify(hidden := product(x, weight), offset)
    return hidden


class _LinearMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        weight = weight.to(x.dtype)
        best, winners = _winning_rows(x, weight)
        ctx.save_for_backward(x, weight, winners)
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight, winners = ctx.saved_tensors
        for_x, for_weight = x.new_empty(x.shape), gradient.new_zeros(torch.get_num_threads(), *weight.shape)
        _linear_max_backward(gradient, winners, x, weight, for_x, for_weight, gradient[:0])
        return for_x, for_weight.sum(0)


class _TwoLayerMax(torch.autograd.Function):
    """Goes through a chunk of groups at a time, and makes the wide hidden layer again rather than keep it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, first: Tensor, second: Tensor) -> Tensor:
        groups, first, second = per_chunk(x.shape[1] * len(first)), first.to(x.dtype), second.to(x.dtype)
        chunks = zip(x.split(groups), offset.split(groups), strict=True)
        best, winners = zip(*(_winning_rows(_hidden(*chunk, first), second) for chunk in chunks), strict=True)
        ctx.save_for_backward(x, offset, first, second, torch.cat(winners))
        return torch.cat(best)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        x, offset, first, second, winners = ctx.saved_tensors
        for_x, for_offset = x.new_empty(x.shape), offset.new_zeros(offset.shape)
        for_first, for_second = offset.new_zeros(first.shape), offset.new_zeros(torch.get_num_threads(), *second.shape)
        groups = per_chunk(x.shape[1] * len(first))
        for start in range(0, len(x), groups):
            some = slice(start, start + groups)
            hidden = _hidden(x[some], offset[some], first)
            for_hidden = torch.empty_like(hidden)
            _linear_max_backward(
                gradient[some], winners[some], hidden, second, for_hidden, for_second, for_offset[some]
            )
            for_x[some] = product(for_hidden, first.T)
            for_first += outer_sum(for_hidden, x[some])
        return for_x, for_offset, for_first, for_second.sum(0)


def two_layer_max(x: Tensor, offset: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`linear_max(relu(first·x + offset), second)`, with one offset for all rows of a group."""
    if not runs_on_cpu_kernels(x):
        return linear_max((x @ first.T).add_(offset.unsqueeze(-2)).relu_(), second)
    groups, offset = x.to(autocast_type(x)).flatten(0, -3), at_least_float32(offset).flatten(0, -2)
    return _TwoLayerMax.apply(groups, offset, first, second).unflatten(0, x.shape[:-2])


def linear_max(x: Tensor, weight: Tensor) -> Tensor:
    """The maximum of Wx over the second last axis.

    Only each channel's winning row has a gradient, so the CPU keeps the winners in place of the wide
    activation and replaces both backward matrix products with one row operation per channel.
    """
    if not runs_on_cpu_kernels(x):
        return (x @ weight.T).max(-2).values
    return _LinearMax.apply(x.to(autocast_type(x)).flatten(0, -3), weight).unflatten(0, x.shape[:-2])
