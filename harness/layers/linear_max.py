"""The maximum over points of a linear layer."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.kernels import kernel, per_chunk, runs_on_cpu_kernels
from harness.precision import at_least_float32, autocast_type
from harness.products import outer_sum, product
from harness.vectors import LANES, add, load, store, where


@kernel
def _max_over_rows(x: np.ndarray, best: np.ndarray, winners: np.ndarray) -> None:
    groups, rows, channels = x.shape
    for group in prange(groups):
        for first in range(0, rows, 16):  # few enough rows to read side by side
            for j in range(0, channels, LANES):
                top, winner = load(best, (group, j)), load(winners, (group, j))
                nans = where(top == top, 0, top)  # a NaN stays, so that divergence shows
                for row in range(first, min(rows, first + 16)):
                    value = load(x, (group, row, j))
                    top, winner, nans = (
                        where(value > top, value, top),
                        where(value > top, row, winner),
                        nans + 0 * value,
                    )
                store(best, (group, j), top + nans)
                store(winners, (group, j), winner)


@kernel
def add_winners_gradients(
    gradient: np.ndarray,
    winners: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    for_x: np.ndarray,
    for_weight: np.ndarray,
    for_offset: np.ndarray,
) -> None:
    """Adds the winning rows' gradients, to a share of `for_weight` for each thread.

    Where `for_offset` has rows, x is relu(· + offset).
    """
    groups, rows, inputs = x.shape
    shares = len(for_weight)
    for share in prange(shares):
        sums = np.zeros((rows, inputs), gradient.dtype)
        for group in range(share * groups // shares, (share + 1) * groups // shares):
            for channel in range(len(weight)):
                factor, winner = gradient[group, channel], winners[group, channel]
                for j in range(0, inputs, LANES):
                    add(sums, (winner, j), factor * load(weight, (channel, j)))
                    add(for_weight, (share, channel, j), factor * load(x, (group, winner, j)))
            for row in range(rows):
                for j in range(0, inputs, LANES):
                    flow = load(sums, (row, j))
                    if len(for_offset):
                        flow = where(load(x, (group, row, j)) > 0, flow, 0)
                        add(for_offset, (group, j), flow)
                    add(for_x, (group, row, j), flow)
                    store(sums, (row, j), 0)


def winning_rows(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The maximum of Wx over the rows of each group (groups, rows, inputs), and the rows that attain it."""
    best = torch.full((len(x), len(weight)), -torch.inf, dtype=torch.promote_types(x.dtype, torch.float32))
    winners = torch.zeros_like(best, dtype=torch.int32)
    groups = per_chunk(x.shape[1] * len(weight))
    for chunk, *outputs in zip(x.split(groups), best.split(groups), winners.split(groups), strict=True):
        _max_over_rows(product(chunk, weight), *outputs)
    return best, winners


class _LinearMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        weight = weight.to(x.dtype)
        best, winners = winning_rows(x, weight)
        ctx.save_for_backward(x, weight, winners)
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight, winners = ctx.saved_tensors
        for_x, for_weight = x.new_zeros(x.shape), gradient.new_zeros(torch.get_num_threads(), *weight.shape)
        add_winners_gradients(gradient, winners, x, weight, for_x, for_weight, gradient[:0])
        return for_x, for_weight.sum(0)


class _TwoLayerMax(torch.autograd.Function):
    """`two_layer_max`, a chunk of groups at a time. It makes the wide hidden layer again rather than keep it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, first: Tensor, second: Tensor) -> Tensor:
        groups, first, second = per_chunk(x.shape[1] * len(first)), first.to(x.dtype), second.to(x.dtype)
        chunks = zip(x.split(groups), offset.split(groups), strict=True)
        best, winners = zip(
            *(winning_rows(product(rows, first, added, slope=0), second) for rows, added in chunks), strict=True
        )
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
            hidden = product(x[some], first, offset[some], slope=0)
            for_hidden = torch.zeros_like(hidden)
            add_winners_gradients(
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
