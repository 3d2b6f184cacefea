"""The maximum over points of a linear layer."""

import functools
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.kernels import kernel, per_chunk, runs_on_cpu_kernels
from harness.layers.pooling import max_over_rows


@functools.partial(kernel, fastmath=True)
def _linear_max_backward(
    gradient: np.ndarray,
    winners: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    for_x: np.ndarray,
    for_weight: np.ndarray,
) -> None:
    groups, rows, inputs = x.shape
    shares = len(for_weight)
    for share in prange(shares):
        for group in range(share * groups // shares, (share + 1) * groups // shares):
            for row in range(rows):
                for i in range(inputs):
                    for_x[group, row, i] = 0
            for channel in range(len(weight)):
                factor, winner = gradient[group, channel], winners[group, channel]
                to_x, from_weight = for_x[group, winner], weight[channel]
                for i in range(inputs):
                    to_x[i] += factor * from_weight[i]
                to_weight, from_x = for_weight[share, channel], x[group, winner]
                for i in range(inputs):
                    to_weight[i] += factor * from_x[i]


def _winning_rows(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The maximum of Wx over the rows of each group (groups, rows, inputs), and the rows that attain it."""
    best = x.new_empty(len(x), len(weight))
    winners = torch.empty_like(best, dtype=torch.int32)
    groups = per_chunk(x.shape[1] * len(weight))
    for chunk, *outputs in zip(x.split(groups), best.split(groups), winners.split(groups), strict=True):
        max_over_rows(chunk @ weight.T, *outputs)
    return best, winners


class _LinearMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        best, winners = _winning_rows(x, weight)
        ctx.save_for_backward(x, weight, winners)
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight, winners = ctx.saved_tensors
        for_x, for_weight = x.new_empty(x.shape), x.new_zeros(torch.get_num_threads(), *weight.shape)
        _linear_max_backward(gradient, winners, x, weight, for_x, for_weight)
        return for_x, for_weight.sum(0)


class _TwoLayerMax(torch.autograd.Function):
    """Goes through a chunk of groups at a time, and makes the wide hidden layer again rather than keep it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, first: Tensor, second: Tensor) -> Tensor:
        groups = per_chunk(x.shape[1] * len(first))
        chunks = zip(x.split(groups), offset.split(groups), strict=True)
        best, winners = zip(*(_winning_rows(_hidden(*chunk, first), second) for chunk in chunks), strict=True)
        ctx.save_for_backward(x, offset, first, second, torch.cat(winners))
        return torch.cat(best)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        x, offset, first, second, winners = ctx.saved_tensors
        for_x, for_offset = x.new_empty(x.shape), x.new_empty(offset.shape)
        for_first, for_second = torch.zeros_like(first), x.new_zeros(torch.get_num_threads(), *second.shape)
        groups = per_chunk(x.shape[1] * len(first))
        for start in range(0, len(x), groups):
            some = slice(start, start + groups)
            hidden = _hidden(x[some], offset[some], first)
            for_hidden = torch.empty_like(hidden)
            _linear_max_backward(gradient[some], winners[some], hidden, second, for_hidden, for_second)
            for_hidden.mul_(hidden.sign_())
            torch.sum(for_hidden, 1, out=for_offset[some])
            torch.matmul(for_hidden, first, out=for_x[some])
            for_first.addmm_(for_hidden.flatten(0, 1).T, x[some].flatten(0, 1))
        return for_x, for_offset, for_first, for_second.sum(0)


def _hidden(x: Tensor, offset: Tensor, weight: Tensor) -> Tensor:
    return (x @ weight.T).add_(offset.unsqueeze(-2)).relu_()


def two_layer_max(x: Tensor, offset: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`linear_max(relu(first·x + offset), second)`, with one offset for all rows of a group."""
    if not runs_on_cpu_kernels(x):
        return linear_max(_hidden(x, offset, first), second)
    return _TwoLayerMax.apply(x.flatten(0, -3), offset.flatten(0, -2), first, second).unflatten(0, x.shape[:-2])


def linear_max(x: Tensor, weight: Tensor) -> Tensor:
    """The maximum of Wx over the second last axis.

    Only each channel's winning row has a gradient, so the CPU keeps the winners in place of the wide
    activation and replaces both backward matrix products with one row operation per channel.
    """
    if not runs_on_cpu_kernels(x):
        return (x @ weight.T).max(-2).values
    return _LinearMax.apply(x.flatten(0, -3), weight).unflatten(0, x.shape[:-2])
