"""The generated datasets of the `demo` preset. Each plays a benchmark's role under a name of its own."""

import hashlib
import zlib
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from harness.data.catalog import DEMO_DATASETS
from harness.data.dataset import Dataset, Split
from harness.data.demo_shapes import FAMILIES, generate, part_count

STORED_POINTS = 256


class Plan(NamedTuple):
    train_each: int
    test_each: int
    turn_degrees: float = 180
    holes: bool = False
    clutter: float = 0
    tilt_degrees: float = 0


PLANS = {
    "demo-pretrain": Plan(200, 0),
    "demo-objects": Plan(50, 30),
    "demo-scans-only": Plan(25, 15, holes=True),
    "demo-scans-bg": Plan(25, 15, holes=True, clutter=0.25),
    "demo-scans-hard": Plan(25, 15, holes=True, clutter=0.25, tilt_degrees=20),
    "demo-parts": Plan(12, 6, turn_degrees=20),
}


def _turned(points: np.ndarray, degrees: float, axes: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    angle = np.radians(random.uniform(-degrees, degrees, (len(points), 1)))
    a, b, turned = points[..., axes[0]], points[..., axes[1]], points.copy()
    turned[..., axes[0]] = a * np.cos(angle) + b * np.sin(angle)
    turned[..., axes[1]] = b * np.cos(angle) - a * np.sin(angle)
    return turned


def _normalised(points: np.ndarray) -> np.ndarray:
    points = points - points.mean(1, keepdims=True)
    return points / np.linalg.norm(points, axis=2).max(1)[:, None, None]


def _with_hole(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Keeps the `STORED_POINTS` farthest from one of the points, in their order."""
    distances = np.linalg.norm(points - points[:, :1], axis=2)
    kept = np.sort(np.argsort(distances, 1)[:, -STORED_POINTS:], 1)
    return np.take_along_axis(points, kept[..., None], 1) + random.normal(0, 0.01, (len(points), STORED_POINTS, 3))


def _with_clutter(points: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Moves a share of the points to a piece of floor or wall."""
    low, high = points.min(1, keepdims=True), points.max(1, keepdims=True)
    clutter = low + (high - low) * random.uniform(-0.2, 1.2, points.shape)
    normal_axis = random.integers(3, size=(len(points), 1, 1)) == np.arange(3)
    return np.where(random.random((*points.shape[:2], 1)) < share, np.where(normal_axis, low, clutter), points)


def _split(plan: Plan, each: int, first_parts: np.ndarray, random: np.random.Generator) -> Split:
    size = STORED_POINTS * 4 // 3 if plan.holes else STORED_POINTS
    families = [generate(family, each, size, random) for family in range(len(FAMILIES))]
    labels = np.arange(len(FAMILIES)).repeat(each)
    points, parts = (np.concatenate(arrays) for arrays in zip(*families, strict=True))
    points = _normalised(points)
    if plan.holes:
        points = _with_hole(points, random)
    if plan.clutter:
        points = _with_clutter(points, plan.clutter, random)
    points = _turned(_turned(points, plan.turn_degrees, (0, 2), random), plan.tilt_degrees, (0, 1), random)
    return Split(
        _normalised(points).astype(np.float32), labels, None if plan.holes else parts + first_parts[labels, None]
    )


def demo_dataset(name: str) -> Dataset:
    plan, random = PLANS[name], np.random.default_rng(zlib.crc32(name.encode()))
    first_parts = np.cumsum([0, *map(part_count, range(len(FAMILIES)))])
    train, test = (_split(plan, each, first_parts, random) for each in (plan.train_each, plan.test_each))
    return Dataset(
        name=name,
        train=train,
        test=test,
        fingerprint=hashlib.sha256(train.points.tobytes() + test.points.tobytes()).hexdigest()[:16],
        class_names=tuple(family.__name__ for family in FAMILIES),
        category_parts=() if plan.holes else tuple(tuple(range(a, b)) for a, b in pairwise(first_parts)),
        benchmark=DEMO_DATASETS[name].role,
    )
