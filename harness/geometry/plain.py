"""Geometry in plain torch: the path of devices with no kernels, and what every kernel is held to."""

import torch
from torch import Tensor


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Rows of each cloud: (B, N, C) and (B, ...) give (B, ..., C)."""
    return values.flatten(0, 1).index_select(0, flat_index(index, values.shape[1]).flatten()).unflatten(0, index.shape)


def flat_index(index: Tensor, size: int) -> Tensor:
    """Indices into each cloud of `size` points, as indices into all clouds laid end to end."""
    first_rows = torch.arange(len(index), device=index.device) * size
    return index + first_rows.view(-1, *[1] * (index.dim() - 1))


def farthest_points(points: Tensor, count: int, start: Tensor) -> Tensor:
    chosen = [start]
    nearest = torch.full_like(points[..., 0], torch.inf)
    for _ in range(count - 1):
        nearest = nearest.minimum((points - gather(points, chosen[-1][:, None])).square().sum(-1))
        chosen.append(nearest.argmax(-1))
    return torch.stack(chosen, 1)


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    return torch.cdist(queries, points).topk(k, largest=False, sorted=False).indices


def greedy_path(points: Tensor, start: Tensor) -> Tensor:
    order = [start]
    visited = torch.zeros_like(points[..., 0], dtype=torch.bool)
    for _ in range(points.shape[1] - 1):
        visited.scatter_(1, order[-1][:, None], True)
        distances = (points - gather(points, order[-1][:, None])).square().sum(-1)
        order.append(distances.masked_fill(visited, torch.inf).argmin(-1))
    return torch.stack(order, 1)


def neighbour_argmax(values: Tensor, neighbours: Tensor) -> Tensor:
    return neighbours.gather(2, gather(values, neighbours).argmax(2))
