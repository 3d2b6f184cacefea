"""Sampling and augmentation of whole batches, (B, N, 3), on their device and without synchronising."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.geometry import farthest_points, gather, knn, neighbour_sum

BOX_ATTEMPTS = 10


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return like.new_empty(shape).uniform_(low, high)


def random_indices(points: Tensor, count: int, priority: Tensor | None = None, shuffled: bool = False) -> Tensor:
    """Indices (B, count), drawn without replacement. Too small a cloud is repeated.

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


def uniform_rotations(count: int, like: Tensor) -> Tensor:
    """Matrices (count, 3, 3) drawn evenly from SO(3): a random axis, and a random one at right angles to it."""
    first, other = like.new_empty(2, count, 3).normal_()
    first = F.normalize(first, dim=1)
    second = F.normalize(torch.linalg.cross(first, other), dim=1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], 1)


def rotate_uniformly(points: Tensor) -> Tensor:
    return points @ uniform_rotations(len(points), like=points)


def box_ranks(points: Tensor, centres: Tensor, axes: Tensor) -> Tensor:
    """Each point's rank (B, N) in a box that grows about `centres` (B, 1, 3), along the columns of `axes`."""
    order = ((points - centres) @ axes).abs().amax(2).argsort(1)
    return order.scatter(1, order, torch.arange(points.shape[1], device=points.device).expand_as(order))


def _random_box(points: Tensor, shares: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """The ranks for a box of random place, orientation and proportions, and the number of points (B, 1) in it."""
    clouds, size, _ = points.shape
    powers = (torch.rand_like(points[:, :1]).argsort(2) - 1) / 2  # −½, 0 and ½ in random order
    axes = uniform_rotations(clouds, like=points) * uniform(0.33, 3, clouds, 1, 1, like=points) ** powers
    centres = gather(points, torch.randint(size, (clouds, 1), device=points.device))
    return box_ranks(points, centres, axes), (uniform(*shares, clouds, 1, like=points) * size).floor()


def crop(points: Tensor, count: int, shares: tuple[float, float]) -> Tensor:
    """`count` points from a random box that holds a share of each cloud, or `count` points if that is more."""
    ranks, inside = _random_box(points, shares)
    return gather(points, random_indices(points, count, ranks < inside.clamp(min=count)))


def cutout(points: Tensor, count: int, shares: tuple[float, float]) -> Tensor:
    """`count` points from outside a random box that holds a share of each cloud, but leaves `count` points."""
    ranks, inside = _random_box(points, shares)
    return gather(points, random_indices(points, count, ranks >= inside.clamp(max=points.shape[1] - count)))


def upsample(points: Tensor, count: int) -> Tensor:
    """Adds points until there are `count`: each the mean of 5 drawn from the 10 nearest to a random point."""
    clouds, size, _ = points.shape
    if size >= count:
        return points
    anchors = gather(points, torch.randint(size, (clouds, count - size), device=points.device))
    nearest = knn(anchors, points, min(10, size))
    drawn = nearest.gather(2, torch.randint(nearest.shape[2], (clouds, count - size, 5), device=points.device))
    return torch.cat([points, neighbour_sum(points, drawn) / 5], 1)


def bounds(axes: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The low corner and the extent of the kept points, each (B, 3, 1). `axes` is (B, 3, N)."""
    penalty = torch.where(kept, 0, torch.inf)[:, None]
    low = (axes + penalty).amin(2, keepdim=True)
    return low, (axes - penalty).amax(2, keepdim=True) - low


def apply_box(axes: Tensor, kept: Tensor, sides: Tensor, keep_inside: bool, chance: float, least: int) -> Tensor:
    """The points left by the first of the boxes (B, attempts, 3) that removes some and leaves `least`."""
    low, extent = (bound[:, None] for bound in bounds(axes, kept))
    half_sides = sides[..., None] * extent / 2
    middles = low + torch.rand_like(half_sides) * (extent - 2 * half_sides) + half_sides
    margins = [(axes[:, None, i] - middles[:, :, i]).abs_().sub_(half_sides[:, :, i]) for i in range(3)]
    inside = margins[0].clamp_(min=margins[1]).clamp_(min=margins[2]) < 0  # (B, attempts, N)
    left = (inside if keep_inside else ~inside) & kept[:, None]
    counts = left.sum(2, dtype=torch.int32)
    works = (counts >= least) & (counts < kept.sum(1, keepdim=True))
    applies = works.any(1, keepdim=True) & (torch.rand(len(axes), 1, device=axes.device) < chance)
    return torch.where(applies, gather(left, works.byte().argmax(1)), kept)


def strl_view(
    clouds: Tensor, count: int, crop: float = 0.5, cutout: float = 0.5, point_dropout: float = 0.875
) -> Tensor:
    """STRL's chain, from stored clouds to `count` points: crop, cutout, scale, tilt, shift, jitter and point dropout.

    `crop` and `cutout` are chances. `point_dropout` is the largest share of the points that one of them overwrites.
    """
    if crop or cutout:  # from twice the points, or no box could leave enough
        real = sample_random(clouds, min(clouds.shape[1], 2 * count))
        points = upsample(real, 2 * count)
    else:  # as PointJEM's released script does
        real = clouds[:, :count]
        points = upsample(real, count)
    batch, axes = len(points), points.mT.contiguous()
    kept = torch.ones_like(axes[:, 0], dtype=torch.bool)  # a mask, so that all clouds stay one size

    side, aspect = (uniform(*limits, batch, BOX_ATTEMPTS, like=axes) for limits in ((0.6, 1.1), (0.75, 1.33)))
    kept = apply_box(axes, kept, torch.stack([side, side * aspect, side / aspect], 2), True, crop, count)
    weights = kept[:, None].to(axes.dtype)
    axes = axes - (axes * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
    axes = axes / (axes.square().sum(1, keepdim=True) * weights).amax(2, keepdim=True).sqrt().clamp(min=1e-12)
    kept = apply_box(axes, kept, uniform(0.3, 0.6, batch, BOX_ATTEMPTS, 3, like=axes), False, cutout, count)

    angles = (torch.randn(3, batch, dtype=axes.dtype, device=axes.device) * 0.06).clamp(-0.18, 0.18)
    turn = rotation(angles[0], 0) @ rotation(angles[1], 1) @ rotation(angles[2], 2)
    axes = (turn.mT * uniform(0.8, 1.25, batch, 1, 1, like=axes)) @ axes
    axes = axes + uniform(-0.1, 0.1, batch, 3, 1, like=axes) * bounds(axes, kept)[1]

    priority = kept.int()
    priority[:, : real.shape[1]] *= 2  # made-up points only fill a view that has too few real ones left
    # Jitter and dropout treat each point alone, so they can follow the sampling and touch half the points.
    chosen = random_indices(points, count, priority)
    view = jitter(gather(axes.mT, chosen))
    dropped = torch.rand_like(view[..., :1]) < uniform(0, point_dropout, batch, 1, 1, like=view)
    return torch.where(dropped, gather(view, chosen.argmin(1, keepdim=True)), view)
