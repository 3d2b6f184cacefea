"""Launches the Triton kernels. Nothing here waits for the device, so a CUDA graph can capture it.

Float64, and sizes past the limits below, take the plain form.
"""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from harness.geometry import plain
from harness.geometry import triton_kernels as kernels

WARP = 32
MOST_WALKED_POINTS = 2**13  # with more, a cloud and its distances no longer fit in a multiprocessor's registers
STREAMED_BLOCK = 2**12
MOST_SEARCHED_POINTS = 2**18
MOST_KEYS = 2**25  # pairs of query and point held at once in feature space, at four bytes each
KEY_TILE = 64
ARGMAX_ROWS, ARGMAX_COLUMNS = 16, 64


def _launch(kernel: Any, programs: int, first: Tensor, *arguments: Any, **constants: Any) -> None:
    with torch.cuda.device_of(first):  # Triton launches on the current device, wherever its tensors are
        kernel[(programs,)](first, *arguments, **constants, enable_fp_fusion=True)


def _covers(points: Tensor, most_points: int) -> bool:
    return points.dtype == torch.float32 and points.shape[1] <= most_points


def _walk(kernel: Any, points: Tensor, steps: int, start: Tensor) -> Tensor:
    clouds, size, _ = points.shape
    path, block = start.new_empty(clouds, steps), max(4 * WARP, next_power_of_2(size))
    warps = min(16, cdiv(block, 16 * WARP))  # few, as they all meet at every step
    _launch(kernel, clouds, points.contiguous(), start.contiguous(), path, size, steps, BLOCK=block, num_warps=warps)
    return path


def farthest_points(points: Tensor, count: int, start: Tensor) -> Tensor:
    if _covers(points, MOST_WALKED_POINTS):
        return _walk(kernels.farthest_points, points, count, start)
    if not _covers(points, MOST_SEARCHED_POINTS):
        return plain.farthest_points(points, count, start)
    clouds, size, _ = points.shape
    path, nearest = start.new_empty(clouds, count), points.new_full((clouds, size), torch.inf)
    tensors = points.mT.contiguous(), nearest, start.contiguous(), path
    _launch(kernels.farthest_points_streamed, clouds, *tensors, size, count, BLOCK=STREAMED_BLOCK, num_warps=16)
    return path


def greedy_path(points: Tensor, start: Tensor) -> Tensor:
    if not _covers(points, MOST_WALKED_POINTS):
        return plain.greedy_path(points, start)
    return _walk(kernels.greedy_path, points, points.shape[1], start)


def _select(source: Tensor, queries: Tensor | None, size: int, out: Tensor) -> None:
    clouds, count, k = out.shape
    width = max(WARP, next_power_of_2(math.isqrt(size - 1) + 1))
    _launch(kernels.select_nearest, clouds * count, source, queries, out, count, size, k, WIDTH=width, num_warps=1)


def _feature_keys(queries: Tensor, axes: Tensor, half_norms: Tensor) -> Tensor:
    (clouds, count, channels), size = queries.shape, axes.shape[2]
    keys = queries.new_empty(clouds, count, size, dtype=torch.int32)
    tiles = clouds * cdiv(count, KEY_TILE) * cdiv(size, KEY_TILE)
    _launch(
        kernels.feature_keys, tiles, queries, axes, half_norms, keys, count, size, channels, TILE=KEY_TILE, num_warps=2
    )
    return keys


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    if not _covers(points, MOST_SEARCHED_POINTS):
        return plain.knn(queries, points, k)
    (clouds, count, channels), size = queries.shape, points.shape[1]
    queries, axes = queries.contiguous(), points.mT.contiguous()
    out = queries.new_empty(clouds, count, k, dtype=torch.long)
    if channels == 3:
        _select(axes, queries, size, out)
        return out
    half_norms = points.square().sum(-1).contiguous() / 2
    rows = MOST_KEYS // size
    together = max(1, rows // max(1, count))  # whole clouds or part of one, so that each piece is contiguous
    for cloud, first in itertools.product(range(0, clouds, together), range(0, count, rows)):
        piece = some, _ = slice(cloud, cloud + together), slice(first, first + rows)
        _select(_feature_keys(queries[piece], axes[some], half_norms[some]), None, size, out[piece])
    return out


def neighbour_argmax(values: Tensor, neighbours: Tensor) -> Tensor:
    if values.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        return plain.neighbour_argmax(values, neighbours)
    (clouds, count, k), (size, channels) = neighbours.shape, values.shape[1:]
    out = neighbours.new_empty(clouds, count, channels)
    tiles = cdiv(clouds * count, ARGMAX_ROWS) * cdiv(channels, ARGMAX_COLUMNS)
    sizes = clouds * count, count, size, k, channels
    tensors = values.contiguous(), neighbours.contiguous(), out
    _launch(kernels.neighbour_argmax, tiles, *tensors, *sizes, ROWS=ARGMAX_ROWS, COLUMNS=ARGMAX_COLUMNS, num_warps=4)
    return out
