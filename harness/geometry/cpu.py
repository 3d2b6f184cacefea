"""Numba kernels for the geometry that is sequential or bound by selection."""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from harness.kernels import CHUNK_ELEMENTS, helper, kernel
from harness.products import product
from harness.vectors import LANES, bits, count_bits, full, largest, load, lowest_bit, store, where

QUERY_TILE = 64


@njit(inline="always")
def _squared_distances(axes: np.ndarray, cloud: int, j: int, x: float, y: float, z: float) -> Any:
    dx, dy, dz = load(axes, (cloud, 0, j)) - x, load(axes, (cloud, 1, j)) - y, load(axes, (cloud, 2, j)) - z
    return dx * dx + dy * dy + dz * dz


@kernel
def _farthest_points(axes: np.ndarray, nearest: np.ndarray, chosen: np.ndarray) -> None:
    for cloud in prange(len(axes)):
        for step in range(1, chosen.shape[1]):
            last = chosen[cloud, step - 1]
            x, y, z = axes[cloud, 0, last], axes[cloud, 1, last], axes[cloud, 2, last]
            top, place = full(axes, -1), full(axes, 0)
            for j in range(0, axes.shape[2], LANES):
                old, new = load(nearest, (cloud, j)), _squared_distances(axes, cloud, j, x, y, z)
                new = where(old > new, new, old)
                store(nearest, (cloud, j), new)
                top, place = where(new > top, new, top), where(new > top, j, place)
            place = where(top == largest(top), 0 - place, -np.inf)  # of equals, the first
            chosen[cloud, step] = lowest_bit(bits(place == largest(place))) - np.int64(largest(place))


def farthest_points(points: Tensor, count: int, start: Tensor) -> Tensor:
    chosen = start[:, None].repeat(1, count)
    _farthest_points(points.mT, points.new_full(points.shape[:2], torch.inf), chosen)
    return chosen


@helper
def _kth_smallest(values: np.ndarray, size: int, k: int) -> float:
    """Quickselect that counts instead of moving elements. NaNs follow the first `size` values."""
    too_small, enough = -np.inf, np.inf
    while True:
        undecided, first = 0, -LANES
        while not undecided:
            first += LANES
            if first >= size:
                return enough
            undecided = bits(load(values, (first,)) > too_small) & bits(enough > load(values, (first,)))
        pivot, count = values[first + lowest_bit(undecided)], 0
        for j in range(0, size, LANES):
            count += count_bits(bits(pivot >= load(values, (j,))))
        if count == k:
            return pivot
        too_small, enough = too_small if count > k else pivot, pivot if count > k else enough


@helper
def _select_smallest(row: np.ndarray, values: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Deals the row into piles. The k-th least of their minima bounds the answer and leaves about k candidates."""
    k = len(out)
    piles = min(len(row), LANES * (k // 12 + 1))  # about three for each neighbour
    for pile in range(0, piles, LANES):
        least = full(row, np.inf)
        for j in range(pile, len(row), piles):
            least = where(least > load(row, (j,)), load(row, (j,)), least)
        store(values, (pile,), least)
    bound, found = _kth_smallest(values, piles, k), 0
    for j in range(0, len(row), 2 * LANES):
        within = bits(bound >= load(row, (j,))) | bits(bound >= load(row, (j + LANES,))) << LANES
        end = found + count_bits(within)
        while True:
            for i in range(4):  # four at a time, needed or not: a test after each would be mispredicted
                columns[np.uint64(found + i)], within = j + lowest_bit(within), within & within - 1
            found = min(found + 4, end)
            if found == end:
                break
    for i in range(found):
        values[i] = row[np.uint64(columns[i])]
    store(values, (found,), full(row, np.nan))
    bound, taken = _kth_smallest(values, found, k), 0
    for i in range(found):
        out[taken] = columns[i]
        taken = min(k - 1, taken + (values[i] < bound))  # only infinities could pass k - 1
    for i in range(found):
        if values[i] == bound and taken < k:
            out[taken] = columns[i]
            taken += 1


@njit
def _selection_buffers(like: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scratch space for selecting. Its row is padded to whole pairs of vectors with NaNs, which no comparison picks."""
    size = -(-like.shape[2] // (2 * LANES)) * 2 * LANES
    return np.full(size, np.nan, like.dtype), np.empty(size + LANES, like.dtype), np.empty(size + 4, np.int64)


@kernel
def _knn_3d(queries: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    clouds, count, _ = out.shape
    tiles = (count + QUERY_TILE - 1) // QUERY_TILE
    for task in prange(clouds * tiles):
        cloud, first = np.int64(task) // tiles, np.int64(task) % tiles * QUERY_TILE
        row, values, columns = _selection_buffers(axes)
        filled = row[: axes.shape[2]]
        for q in range(first, min(first + QUERY_TILE, count)):
            x, y, z = queries[cloud, q, 0], queries[cloud, q, 1], queries[cloud, q, 2]
            for j in range(0, len(filled), LANES):
                store(filled, (j,), _squared_distances(axes, cloud, j, x, y, z))
            _select_smallest(row, values, columns, out[cloud, q])


@kernel
def _knn_from_products(products: np.ndarray, half_norms: np.ndarray, out: np.ndarray) -> None:
    """|q − p|² ranks the points p as |p|²/2 − q·p does."""
    clouds, count, _ = out.shape
    tiles = (count + QUERY_TILE - 1) // QUERY_TILE
    for task in prange(clouds * tiles):
        cloud, first = np.int64(task) // tiles, np.int64(task) % tiles * QUERY_TILE
        row, values, columns = _selection_buffers(products)
        filled = row[: products.shape[2]]
        for q in range(first, min(first + QUERY_TILE, count)):
            for j in range(0, len(filled), LANES):
                store(filled, (j,), load(half_norms, (cloud, j)) - load(products, (cloud, q, j)))
            _select_smallest(row, values, columns, out[cloud, q])


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    (clouds, count, channels), size = queries.shape, points.shape[1]
    out = torch.zeros(clouds, count, k, dtype=torch.long)  # zeros: a NaN must still leave valid indices
    if channels == 3:
        _knn_3d(queries, points.mT, out)
        return out
    half_norms = points.square().sum(-1) / 2
    rows = max(1, CHUNK_ELEMENTS // size)
    together = max(1, rows // count)  # whole clouds or part of one, so that each piece of `out` is contiguous
    for cloud in range(0, clouds, together):
        some = slice(cloud, cloud + together)
        for first in range(0, count, rows):
            tile = (some, slice(first, first + rows))
            _knn_from_products(product(queries[tile], points[some]), half_norms[some], out[tile])
    return out


@kernel
def _greedy_path(axes: np.ndarray, order: np.ndarray) -> None:
    clouds, _, size = axes.shape
    for cloud in prange(clouds):
        x, y, z = axes[cloud, 0], axes[cloud, 1], axes[cloud, 2]
        visited = np.empty(size, np.bool_)
        for i in range(size):
            visited[i] = False
        for step in range(1, size):
            last = order[cloud, step - 1]
            visited[last] = True
            least, nearest = np.inf, last
            for i in range(size):
                distance = (x[i] - x[last]) ** 2 + (y[i] - y[last]) ** 2 + (z[i] - z[last]) ** 2
                if distance < least and not visited[i]:
                    least, nearest = distance, i
            order[cloud, step] = nearest


def greedy_path(points: Tensor, start: Tensor) -> Tensor:
    order = start[:, None].repeat(1, points.shape[1])
    _greedy_path(points.mT, order)
    return order


@kernel
def _neighbour_argmax(values: np.ndarray, neighbours: np.ndarray, out: np.ndarray) -> None:
    clouds, count, channels = out.shape
    for cloud in prange(clouds):
        for point in range(count):
            for j in range(0, channels, LANES):
                top, winner = full(values, -np.inf), full(out, neighbours[cloud, point, 0])
                for neighbour in neighbours[cloud, point]:
                    value = load(values, (cloud, neighbour, j))
                    top, winner = where(value > top, value, top), where(value > top, neighbour, winner)
                store(out, (cloud, point, j), winner)


def neighbour_argmax(values: Tensor, neighbours: Tensor) -> Tensor:
    out = neighbours.new_empty(*neighbours.shape[:2], values.shape[2])
    _neighbour_argmax(values.to(torch.promote_types(values.dtype, torch.float32)), neighbours, out)
    return out
