"""The CPU's forms of DGCNN's edge block. An edge i → j has the value uⱼ + vᵢ, and the edges are never held whole."""

from collections.abc import Iterator
from itertools import product as pairs
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.kernels import kernel, per_chunk
from harness.layers.batch_norm import column_moments
from harness.layers.linear_max import add_winners_gradients, winning_rows
from harness.precision import autocast_type
from harness.products import outer_sum, product
from harness.vectors import LANES, add, full, load, store, where


@kernel
def _scan_edges(
    u: np.ndarray,
    v: np.ndarray,
    neighbours: np.ndarray,
    guess: np.ndarray,
    best: np.ndarray,
    winners: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Each point's largest edge, and each cloud's sums of edge − guess and of its square."""
    for cloud in prange(len(u)):
        for point in range(u.shape[1]):
            for j in range(0, u.shape[2], LANES):
                own = load(v, (cloud, point, j)) - load(guess, (j,))
                top, winner, sums, squares = full(u, -np.inf), full(winners, 0), full(u, 0), full(u, 0)
                for position in range(neighbours.shape[2]):
                    edge = load(u, (cloud, neighbours[cloud, point, position], j)) + own
                    top, winner = where(edge > top, edge, top), where(edge > top, position, winner)
                    sums, squares = sums + edge, squares + edge * edge
                store(best, (cloud, point, j), top + load(guess, (j,)) + 0 * sums)  # a NaN stays
                store(winners, (cloud, point, j), winner)
                add(totals, (cloud, 0, j), sums)
                add(totals, (cloud, 1, j), squares)


@kernel
def _scan_edges_backward(
    u: np.ndarray,
    v: np.ndarray,
    neighbours: np.ndarray,
    winners: np.ndarray,
    for_best: np.ndarray,
    line: np.ndarray,
    for_u: np.ndarray,
    for_v: np.ndarray,
) -> None:
    """Sends each edge's gradient to both its ends. The moments' share of it is linear in the edge's value."""
    for cloud in prange(len(u)):
        for point in range(u.shape[1]):
            for j in range(0, u.shape[2], LANES):
                here, slope, total = (cloud, point, j), load(line, (0, j)), full(u, 0)
                own, winner, won = slope * load(v, here) + load(line, (1, j)), load(winners, here), load(for_best, here)
                for position in range(neighbours.shape[2]):
                    there = (cloud, neighbours[cloud, point, position], j)
                    flow = slope * load(u, there) + own + where(winner == position, won, 0)
                    add(for_u, there, flow)
                    total += flow
                store(for_v, here, total)


class EdgeMaxAndMoments(torch.autograd.Function):
    """Each point's largest edge, and the mean and variance of all edges."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, v: Tensor, neighbours: Tensor, training: bool) -> tuple[Tensor, Tensor, Tensor]:
        # Squares about a point near the mean lose little to cancellation. In evaluation no cloud may touch another.
        guess = u[0].mean(0) + v[0].mean(0) if training else u.new_zeros(u.shape[2])
        best, winners = u.new_empty(u.shape), torch.empty(u.shape, dtype=torch.int16)
        totals = torch.zeros(len(u), 2, u.shape[2], dtype=torch.float64)
        _scan_edges(u, v, neighbours, guess, best, winners, totals)
        offset, mean_square = totals.sum(0) / neighbours.numel()
        mean = guess + offset.to(u.dtype)
        ctx.save_for_backward(u, v, neighbours, winners, mean)
        return best, mean, (mean_square - offset.square()).to(u.dtype)

    @staticmethod
    def backward(ctx: Any, for_best: Tensor, for_mean: Tensor, for_variance: Tensor) -> tuple[Tensor | None, ...]:
        u, v, neighbours, winners, mean = ctx.saved_tensors
        line = torch.stack([2 * for_variance, for_mean - 2 * for_variance * mean]) / neighbours.numel()
        for_u, for_v = u.new_zeros(u.shape), v.new_empty(v.shape)
        _scan_edges_backward(u, v, neighbours, winners, for_best, line, for_u, for_v)
        return for_u, for_v, None, None


@kernel
def _activate_edges(u: np.ndarray, v: np.ndarray, neighbours: np.ndarray, slope: float, out: np.ndarray) -> None:
    clouds, count, k = neighbours.shape
    for row in prange(clouds * count):
        cloud, point = divmod(np.int64(row), count)
        for position in range(k):
            for j in range(0, u.shape[2], LANES):
                edge = load(u, (cloud, neighbours[cloud, point, position], j)) + load(v, (cloud, point, j))
                store(out, (row, position, j), where(edge > 0, edge, slope * edge))


@kernel
def _activate_edges_backward(
    gradient: np.ndarray, hidden: np.ndarray, neighbours: np.ndarray, slope: float, for_u: np.ndarray, for_v: np.ndarray
) -> None:
    clouds, count, k = neighbours.shape
    for cloud in prange(clouds):
        for point in range(count):
            for j in range(0, for_u.shape[2], LANES):
                total = full(for_v, 0)
                for position in range(k):
                    edge = (np.int64(cloud) * count + point, position, j)
                    flow = where(load(hidden, edge) > 0, load(gradient, edge), slope * load(gradient, edge))
                    add(for_u, (cloud, neighbours[cloud, point, position], j), flow)
                    total += flow
                store(for_v, (cloud, point, j), total)


def _activated_chunks(ctx: Any, u: Tensor, v: Tensor, neighbours: Tensor) -> Iterator[tuple[tuple[slice, ...], Tensor]]:
    """Some points of some clouds at a time, with their activated edges (points, k, channels)."""
    (clouds, count, k), channels = neighbours.shape, u.shape[2]
    together, points = per_chunk(count * k * channels), per_chunk(k * channels)
    for cloud, point in pairs(range(0, clouds, together), range(0, count, points)):
        some = slice(cloud, cloud + together), slice(point, point + points)
        hidden = torch.empty(neighbours[some].numel() // k, k, channels, dtype=ctx.dtype)
        _activate_edges(u[some[0]], v[some], neighbours[some], ctx.slope, hidden)
        yield some, hidden


class SecondLayerMaxAndMoments(torch.autograd.Function):
    """For h = activate(edge): each point's maximum of Wh, and in training the means of h and of h·hᵀ."""

    @staticmethod
    def forward(
        ctx: Any, u: Tensor, v: Tensor, neighbours: Tensor, weight: Tensor, slope: float, training: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.dtype, ctx.slope = autocast_type(u), slope
        weight, best = weight.to(ctx.dtype), u.new_empty(*u.shape[:2], len(weight))
        winners, mean, squares = (
            torch.empty_like(best, dtype=torch.int32),
            u.new_zeros(u.shape[2]),
            u.new_zeros(u.shape[2], u.shape[2]),
        )
        for some, hidden in _activated_chunks(ctx, u, v, neighbours):
            best[some], winners[some] = (part.view_as(best[some]) for part in winning_rows(hidden, weight))
            if training:
                mean += column_moments(rows := hidden.flatten(0, 1))[0] * len(rows)
                squares += outer_sum(rows)
        ctx.save_for_backward(u, v, neighbours, weight, winners)
        return best, mean / neighbours.numel(), squares / neighbours.numel()

    @staticmethod
    def backward(ctx: Any, for_best: Tensor, for_mean: Tensor, for_squares: Tensor) -> tuple[Tensor | None, ...]:
        u, v, neighbours, weight, winners = ctx.saved_tensors
        for_u, for_v = u.new_zeros(u.shape), v.new_empty(v.shape)
        for_weight = u.new_zeros(torch.get_num_threads(), *weight.shape)
        symmetric = ((for_squares + for_squares.T) / neighbours.numel()).to(ctx.dtype)
        for some, hidden in _activated_chunks(ctx, u, v, neighbours):
            for_hidden, for_own = (
                product(hidden, symmetric.T, for_mean / neighbours.numel()),
                v.new_empty(v[some].shape),
            )
            won = for_best[some].flatten(0, 1)
            add_winners_gradients(won, winners[some].flatten(0, 1), hidden, weight, for_hidden, for_weight, won[:0])
            _activate_edges_backward(for_hidden, hidden, neighbours[some], ctx.slope, for_u[some[0]], for_own)
            for_v[some] = for_own
        return for_u, for_v, None, for_weight.sum(0), None, None
