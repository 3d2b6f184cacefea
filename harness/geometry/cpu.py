"""Numba kernels for the geometry that is sequential or bound by selection.

Running extremes use `np.minimum` and `np.maximum`: a conditional becomes a masked store, five times slower on AMD.
"""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from harness.kernels import CHUNK_ELEMENTS, LEAST_FOR_ONEDNN, helper, kernel, product, widen

FARTHEST_BLOCK = 256
QUERY_TILE = 64


@helper
def _squared_distance(x: np.ndarray, y: np.ndarray, z: np.ndarray, i: int, to: tuple[float, float, float]) -> float:
    dx, dy, dz = x[i] - to[0], y[i] - to[1], z[i] - to[2]
    return dx * dx + dy * dy + dz * dz


@helper
def _sample_farthest(axes: np.ndarray, nearest: np.ndarray, nearest_bits: np.ndarray, chosen: np.ndarray) -> None:
    for step in range(1, len(chosen)):
        last = chosen[step - 1]
        newest = (axes[0, last], axes[1, last], axes[2, last])
        largest, largest_block = 0, 0
        for first in range(0, len(nearest), FARTHEST_BLOCK):
            block = slice(first, first + FARTHEST_BLOCK)
            x, y, z, distances, bits = (
                axes[0, block],
                axes[1, block],
                axes[2, block],
                nearest[block],
                nearest_bits[block],
            )
            for i in range(len(distances)):
                distances[i] = np.minimum(distances[i], _squared_distance(x, y, z, i, newest))
            # Non-negative floats order as their bits do, and only an integer maximum is vectorised.
            block_largest = bits[0]
            for i in range(len(bits)):
                block_largest = max(block_largest, bits[i])
            if first == 0 or block_largest > largest:  # the bits of a NaN can be negative
                largest, largest_block = block_largest, first
        farthest = largest_block
        while nearest_bits[farthest] != largest:
            farthest += 1
        chosen[step] = farthest


@kernel
def _farthest_points(axes: np.ndarray, nearest: np.ndarray, nearest_bits: np.ndarray, chosen: np.ndarray) -> None:
    for cloud in prange(len(axes)):
        _sample_farthest(axes[cloud], nearest[cloud], nearest_bits[cloud], chosen[cloud])


def farthest_points(points: Tensor, count: int, start: Tensor) -> Tensor:
    nearest = points.new_full(points.shape[:2], torch.inf)
    chosen = start[:, None].repeat(1, count)
    _farthest_points(points.mT, nearest, nearest.view(torch.int32 if points.itemsize == 4 else torch.int64), chosen)
    return chosen


@helper
def _kth_smallest(values: np.ndarray, k: int) -> float:
    """Quickselect that counts instead of moving elements, so that its inner loop is vectorised."""
    too_small, enough = -np.inf, np.inf
    for pivot in values:
        if (too_small < pivot) & (pivot < enough):
            count = np.int32(0)
            for i in range(len(values)):
                count = np.int32(count + (values[i] <= pivot))
            if count == k:
                return pivot
            if count > k:
                enough = pivot
            else:
                too_small = pivot
    return enough


@helper
def _select_smallest(
    row: np.ndarray, lanes: np.ndarray, values: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Deals the row into lanes. The k-th least lane minimum bounds the answer and leaves about k candidates."""
    k, width = len(out), len(lanes)
    for lane in range(width):
        lanes[lane] = row[lane]
    for first in range(width, len(row), width):
        dealt = row[first : first + width]
        for lane in range(len(dealt)):
            lanes[lane] = np.minimum(lanes[lane], dealt[lane])
    bound = _kth_smallest(lanes, k)
    live = 0
    for lane in range(width):
        columns[len(row) + live] = lane
        live += lanes[lane] <= bound
    found = np.uint64(0)
    for lane in columns[len(row) : len(row) + live]:
        column = np.uint64(lane)
        while column < len(row):
            values[found], columns[found] = row[column], column
            found += np.uint64(row[column] <= bound)
            column += np.uint64(width)
    bound = _kth_smallest(values[:found], k)
    taken = 0
    for i in range(found):
        out[taken] = columns[i]
        taken = min(k - 1, taken + (values[i] < bound))  # only infinities could pass k - 1
    for i in range(found):
        if values[i] == bound and taken < k:
            out[taken] = columns[i]
            taken += 1


@njit
def _selection_buffers(like: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = len(like)
    width = min(size, 32 * (k // 12 + 1))  # about three lanes for each neighbour, in whole vectors
    return np.empty(width, like.dtype), np.empty(size, like.dtype), np.empty(size + width, np.int64)


@kernel
def _knn_3d(queries: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    clouds, count, k = out.shape
    tiles = (count + QUERY_TILE - 1) // QUERY_TILE
    for task in prange(clouds * tiles):
        cloud, first = np.int64(task) // tiles, np.int64(task) % tiles * QUERY_TILE
        x, y, z = axes[cloud, 0], axes[cloud, 1], axes[cloud, 2]
        row = np.empty(len(x), axes.dtype)
        lanes, values, columns = _selection_buffers(row, k)
        for q in range(first, min(first + QUERY_TILE, count)):
            query = (queries[cloud, q, 0], queries[cloud, q, 1], queries[cloud, q, 2])
            for i in range(len(row)):
                row[i] = _squared_distance(x, y, z, i, query)
            _select_smallest(row, lanes, values, columns, out[cloud, q])


@kernel
def _knn_from_products(products: np.ndarray, half_norms: np.ndarray, out: np.ndarray) -> None:
    """|q − p|² ranks the points p as |p|²/2 − q·p does."""
    clouds, count, k = out.shape
    tiles = (count + QUERY_TILE - 1) // QUERY_TILE
    for task in prange(clouds * tiles):
        cloud, first = np.int64(task) // tiles, np.int64(task) % tiles * QUERY_TILE
        row = np.empty(products.shape[2], products.dtype)
        lanes, values, columns = _selection_buffers(row, k)
        for q in range(first, min(first + QUERY_TILE, count)):
            for i in range(len(row)):
                row[i] = half_norms[cloud, i] - products[cloud, q, i]
            _select_smallest(row, lanes, values, columns, out[cloud, q])


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    (clouds, count, channels), size = queries.shape, points.shape[1]
    out = torch.zeros(clouds, count, k, dtype=torch.long)  # zeros: a NaN must still leave valid indices
    if channels == 3:
        _knn_3d(queries, points.mT, out)
        return out
    half_norms = points.square().sum(-1) / 2
    rows = max(1, CHUNK_ELEMENTS // size)
    together = max(1, rows // count) if count * size * channels < LEAST_FOR_ONEDNN else 1
    for cloud in range(0, clouds, together):  # whole clouds or part of one, so that each piece of `out` is contiguous
        some = slice(cloud, cloud + together)
        for first in range(0, count, rows):
            tile = (some, slice(first, first + rows))
            products = queries[tile] @ points[some].mT if together > 1 else product(queries[tile], points[cloud])
            _knn_from_products(products, half_norms[some], out[tile])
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
                distance = _squared_distance(x, y, z, i, (x[last], y[last], z[last]))
                if distance < least and not visited[i]:
                    least, nearest = distance, i
            order[cloud, step] = nearest


def greedy_path(points: Tensor, start: Tensor) -> Tensor:
    order = start[:, None].repeat(1, points.shape[1])
    _greedy_path(points.mT, order)
    return order


@helper
def keep_larger(row: np.ndarray, position: int, best: np.ndarray, winners: np.ndarray) -> None:
    """One step of a running maximum per channel, at rising positions. A NaN stays, so that divergence shows."""
    for channel in range(len(row)):
        value, old = widen(row[channel]), best[channel]
        winners[channel] = max(winners[channel], np.int32(np.int32(position) * np.int32(value > old)))
        best[channel] = np.maximum(old, value)


@kernel
def _neighbour_argmax(values: np.ndarray, neighbours: np.ndarray, out: np.ndarray) -> None:
    clouds, count, channels = out.shape
    for cloud in prange(clouds):
        best, winners = np.empty(channels, values.dtype), np.empty(channels, np.int32)
        for point in range(count):
            around = neighbours[cloud, point]
            for channel in range(channels):
                best[channel], winners[channel] = -np.inf, 0
            for position in range(len(around)):
                keep_larger(values[cloud, around[position]], position, best, winners)
            for channel in range(channels):
                out[cloud, point, channel] = around[np.uint32(winners[channel])]


def neighbour_argmax(values: Tensor, neighbours: Tensor) -> Tensor:
    out = neighbours.new_empty(*neighbours.shape[:2], values.shape[2])
    _neighbour_argmax(values.to(torch.promote_types(values.dtype, torch.float32)), neighbours, out)
    return out
