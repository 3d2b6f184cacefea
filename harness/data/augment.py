"""Sampling and augmentation of whole batches, (B, N, 3), on their device and without synchronising."""

import math

import torch
from torch import Tensor

from harness.geometry import farthest_points, gather


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return like.new_empty(shape).uniform_(low, high)


def random_indices(points: Tensor, count: int, priority: Tensor | None = None, shuffled: bool = False) -> Tensor:
    """(B, count), drawn without replacement. Too small a cloud is repeated.

    Points of a higher `priority`, whole numbers (B, N), are used up first. The order is random only if `shuffled`.
    """
    size = points.shape[1]
    keys = torch.rand(points.shape[:2], device=points.device)
    if priority is not None:
        keys = keys + priority
    index = keys.topk(min(count, size), sorted=shuffled).indices
    return index if count <= size else index.repeat(1, math.ceil(count / size))[:, :count]


def sample_random(points: Tensor, count: int) -> Tensor:
    return points if count == points.shape[1] else gather(points, random_indices(points, count))


def sample_shuffled(points: Tensor, count: int) -> Tensor:
    """A random sample in random order."""
    return gather(points, random_indices(points, count, shuffled=True))


def sample_farthest(points: Tensor, count: int, random_start: bool = True) -> Tensor:
    if count >= points.shape[1]:
        return sample_random(points, count)
    return gather(points, farthest_points(points, count, random_start))


def normalise(points: Tensor) -> Tensor:
    """Centred on the mean point and scaled into the unit sphere."""
    points = points - points.mean(1, keepdim=True)
    return points / points.norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-12)


def scale_axes(points: Tensor, low: float, high: float, per_cloud: bool = True, per_axis: bool = True) -> Tensor:
    return points * uniform(low, high, len(points) if per_cloud else 1, 1, 3 if per_axis else 1, like=points)


def shift(points: Tensor, limit: float) -> Tensor:
    return points + uniform(-limit, limit, len(points), 1, 3, like=points)


def jitter(points: Tensor, sigma: float = 0.01, limit: float = 0.05) -> Tensor:
    return points + (torch.randn_like(points) * sigma).clamp_(-limit, limit)


def rotation(angles: Tensor, axis: int) -> Tensor:
    """Matrices (B, 3, 3) that turn row vectors about one axis."""
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrices = torch.eye(3, dtype=angles.dtype, device=angles.device).repeat(len(angles), 1, 1)
    matrices[:, a, a], matrices[:, a, b] = angles.cos(), angles.sin()
    matrices[:, b, a], matrices[:, b, b] = -angles.sin(), angles.cos()
    return matrices


def rotate_about_up(points: Tensor, per_cloud: bool = True) -> Tensor:
    return points @ rotation(uniform(-math.pi, math.pi, len(points) if per_cloud else 1, like=points), axis=1)
