"""Sampling, neighbours and token order for batches of clouds, (B, N, channels), on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.errors import HarnessError
from harness.geometry import operators
from harness.geometry.plain import flat_index, gather
from harness.precision import at_least_float32, full_precision

__all__ = [
    "chamfer",
    "farthest_points",
    "gather",
    "greedy_path",
    "interpolate",
    "knn",
    "neighbour_max",
    "neighbour_sum",
]


def _coordinates(points: Tensor) -> Tensor:
    if points.dim() != 3 or points.shape[2] != 3 or points.shape[1] == 0:
        raise HarnessError(f"Expected clouds of shape (batch, points, 3), not {tuple(points.shape)}.")
    return at_least_float32(points.detach())


def farthest_points(points: Tensor, count: int, random_start: bool = True) -> Tensor:
    """Indices (B, count) of a farthest point sample. Without `random_start` it begins at the first point."""
    points = _coordinates(points)
    start = torch.randint(points.shape[1] if random_start else 1, points.shape[:1], device=points.device)
    return operators.farthest_points(points, count, start)


def knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Indices (B, Q, k) of each query's nearest points, in no particular order, in any number of channels."""
    if not 1 <= k <= points.shape[1]:
        raise HarnessError(f"Cannot find {k} neighbours among {points.shape[1]} points.")
    if queries.shape[::2] != points.shape[::2]:
        raise HarnessError(f"Queries {tuple(queries.shape)} and points {tuple(points.shape)} do not match.")
    with full_precision(points):
        points = at_least_float32(points.detach())
        return operators.knn(queries.detach().to(points.dtype), points, k)


def greedy_path(points: Tensor, from_first: bool = False) -> Tensor:
    """Point-JEPA's sequencer: from the point of least x + y + z, always to the nearest one not yet visited."""
    points = _coordinates(points)
    start = points.sum(-1).argmin(-1)
    return operators.greedy_path(points, torch.zeros_like(start) if from_first else start)


def neighbour_max(values: Tensor, neighbours: Tensor) -> Tensor:
    """Each channel's maximum over a point's neighbours: (B, N, C) and (B, Q, k) give (B, Q, C)."""
    return values.gather(1, operators.neighbour_argmax(values.detach(), neighbours))


def neighbour_sum(values: Tensor, neighbours: Tensor, weights: Tensor | None = None) -> Tensor:
    """The sum over a point's neighbours, optionally weighted, without forming the (B, Q, k, C) tensor."""
    bags = flat_index(neighbours, values.shape[1]).flatten(0, 1)
    weights = None if weights is None else weights.flatten(0, 1)
    sums = F.embedding_bag(bags, values.flatten(0, 1), mode="sum", per_sample_weights=weights)
    return sums.unflatten(0, neighbours.shape[:2])


def interpolate(points: Tensor, centres: Tensor, features: Tensor, eps: float) -> Tensor:
    """Features at `points`, blended from the three nearest centres in proportion to 1 / (distance² + eps)."""
    nearest = knn(points, centres, 3)
    weights = 1 / ((gather(centres, nearest) - points[:, :, None]).square().sum(-1) + eps)
    return neighbour_sum(at_least_float32(features), nearest, weights / weights.sum(-1, keepdim=True))


def chamfer(first: Tensor, second: Tensor) -> Tensor:
    """Mean squared distance to the nearest point of the other cloud, added over both directions: (B,)."""

    def one_way(source: Tensor, target: Tensor) -> Tensor:
        return (gather(target, knn(source, target, 1)[..., 0]) - source).square().sum(-1).mean(-1)

    first, second = at_least_float32(first), at_least_float32(second)
    return one_way(first, second) + one_way(second, first)
