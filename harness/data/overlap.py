"""Finds the shapes that two splits share, and drops training shapes.

Readers shuffle, thin, normalise and turn a cloud, so copies are never compared byte for byte. Moments that survive all
of that propose a few candidates for each shape, and the points themselves decide.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations, product
from typing import Any

import numpy as np

from harness.data.dataset import Dataset, Split
from harness.data.shapes import STORED_POINTS, TO_Y_UP

# Lengths are in units of a cloud's root-mean-square radius.
ROUNDING = 0.008  # how far float16 can move a point of a cloud that is not centred
SAMPLING_NOISE = 3.0  # two draws of n points from one shape have moments within this over √n
FEWEST_POINTS_OF_A_DRAW = 256  # fewer say too little about the surface that they came from
TURNS = np.array(  # the 48 ways to swap and flip the axes
    [np.eye(3)[list(axes)] * sign for axes in permutations(range(3)) for sign in product((1, -1), repeat=3)]
)
USUAL_TURNS = np.array([TO_Y_UP["y"], TO_Y_UP["z"], TO_Y_UP["-z"]])


def shared_shapes(first: Split, second: Split) -> list[tuple[int, int]]:
    """The rows (in `first`, in `second`) that hold the same shape.

    Two clouds are the same shape if they have the same points, or if one was thinned from the other. Two separate
    samplings of one mesh have no point in common, and look just like samplings of two similar meshes, so they count
    only if their files have the same name too.
    """
    if not len(first) or not len(second):
        return []
    (first_moments, first_sizes), (second_moments, second_sizes) = _summaries(first), _summaries(second)
    tree, sizes, pairs = _tree(first_moments), np.unique(first_sizes), set()
    for other, (moments, size) in enumerate(zip(second_moments, second_sizes, strict=True)):
        misses = 0
        for distance, row in _nearest_first(tree, moments, _tolerance(sizes, size).max()):
            if distance < _tolerance(first_sizes[row], size) and _coincide(_cloud(first, row), _cloud(second, other)):
                pairs.add((row, other))
            elif (misses := misses + 1) == 3:
                break
    for row, other in set(_namesakes(first, second)) - pairs:
        if _coincide(_cloud(first, row), _cloud(second, other), surface_is_enough=True):
            pairs.add((row, other))
    return sorted(pairs)


def without(dataset: Dataset, rows: Sequence[int] | np.ndarray) -> Dataset:
    """The dataset less those training rows, under a fingerprint of its own."""
    if not len(rows):
        return dataset
    kept = np.delete(np.arange(len(dataset.train), dtype=np.int64), rows)
    fingerprint = hashlib.sha256(dataset.fingerprint.encode() + kept.tobytes()).hexdigest()[:16]
    return replace(dataset, train=dataset.train.subset(kept), fingerprint=fingerprint)


def _tree(points: np.ndarray) -> Any:
    from scipy.spatial import KDTree  # here, as importing it takes longer than loading a converted dataset

    return KDTree(points, balanced_tree=False)


def _cloud(split: Split, row: int) -> np.ndarray:
    """The distinct points of a shape, which leaves out any padding, centred and scaled: (3, points)."""
    points = np.array(split.points[row][: None if split.sizes is None else split.sizes[row]].T, np.float64, order="C")
    keys = points[0] + np.pi * points[1] + np.e * points[2]
    if not np.diff(np.sort(keys)).all():
        points = points.take(np.unique(keys, return_index=True)[1], axis=1)
    points -= points.mean(axis=1, keepdims=True)
    power = np.vdot(points, points)
    return points * (len(points.T) / power) ** 0.5 if power > 0 else np.nan_to_num(points)


def _moments(cloud: np.ndarray) -> np.ndarray:
    """A cloud's moments (3, 3, 3): the means of a·b, a·|b| and |a|·|b| for each pair of axes. tanh tames outliers."""
    signed = np.tanh(cloud, dtype=np.float32)
    unsigned = np.abs(signed)
    return np.stack([np.inner(signed, signed), np.inner(signed, unsigned), np.inner(unsigned, unsigned)]) / len(cloud.T)


def _summaries(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Each shape's moments, sorted so that they do not depend on which axis is which, and its count of points."""
    moments, sizes = np.empty((len(split), 3, 3, 3)), np.empty(len(split), int)
    for row in range(len(split)):
        cloud = _cloud(split, row)
        moments[row], sizes[row] = _moments(cloud), len(cloud.T)
    return np.sort(np.abs(moments).reshape(-1, 3, 9)).reshape(-1, 27), sizes


def _tolerance(sizes: np.ndarray, size: int) -> np.ndarray:
    """How far the moments of a copy can be off, given its count of points."""
    fewer, more = np.minimum(sizes, size), np.maximum(sizes, size)
    may_be_thinned = (fewer >= FEWEST_POINTS_OF_A_DRAW) & ((more > 1.02 * fewer) | (more > 0.98 * STORED_POINTS))
    few_points_apart = (more > fewer) * 4 / np.maximum(fewer, 128)
    return np.where(may_be_thinned, SAMPLING_NOISE / np.sqrt(fewer), ROUNDING + few_points_apart)


def _nearest_first(tree: Any, moments: np.ndarray, within: float) -> Iterator[tuple[float, int]]:
    """The distance and row of each shape whose moments are `within` reach, nearest first."""
    seen: set[int] = set()
    while True:
        for distance, row in zip(*tree.query(moments, 4 * len(seen) + 3, distance_upper_bound=within), strict=True):
            if distance == np.inf:
                return
            if row not in seen:
                seen.add(row)
                yield distance, int(row)


def _namesakes(first: Split, second: Split) -> Iterator[tuple[int, int]]:
    """Rows whose files have the same name, unless their folders show that the name is only a running number."""

    def files(split: Split) -> Iterator[tuple[int, str, set[str], set[str]]]:
        for row, name in enumerate(() if split.names is None else split.names.tolist()):
            if file := re.fullmatch(r"(.*/)?([^/]+)\.\w+", name.lower()):  # a row of an array has no name
                folders = (file[1] or "").split("/")[:-1]
                splits = {word for word in ("train", "val", "test") if word in folders}
                classes = [folder for folder in folders if folder not in splits][-1:]
                yield row, "/".join([*classes, file[2]]) if file[2].isdecimal() else file[2], splits, set(classes)

    by_stem = defaultdict(list)
    for row, stem, *places in files(first):
        by_stem[stem].append((row, places))
    for other, stem, *other_places in files(second):
        for row, places in by_stem[stem]:
            if all(a == b or not a or not b for a, b in zip(places, other_places, strict=True)):
                yield row, other


def _coincide(cloud: np.ndarray, other: np.ndarray, surface_is_enough: bool = False) -> bool:
    """Whether the smaller cloud's points are among the larger's, once it is turned, shifted and scaled to fit."""
    small, large = sorted((cloud, other), key=np.size)
    tree = _tree(large.T)
    gaps = tree.query(large.T[:: len(large.T) // 64 + 1], [2])[0]
    spacing = np.median(gaps)
    is_grid = np.isclose(gaps, spacing, rtol=0.02).mean() > 0.3  # where distinct shapes have points in common
    was_thinned = len(large.T) > 0.98 * STORED_POINTS
    for turn in _likely_turns(small, large):
        few = small.T[:: len(small.T) // 128 + 1] @ turn
        if np.mean(tree.query(few, distance_upper_bound=4 * spacing + 0.03)[0] < np.inf) < 0.95:
            continue
        distances = _distances_after_fit(
            small.T[:: len(small.T) // 1024 + 1] @ turn if was_thinned else few, tree, spacing
        )
        # By chance a sixth of the points would lie within half the spacing, so a coarser rounding still shows.
        if np.mean(distances < max(ROUNDING, spacing / 2)) > 0.96 and np.median(distances) < spacing / 3:
            return True
        is_same_surface = len(small.T) >= FEWEST_POINTS_OF_A_DRAW and np.mean(distances < 4 * spacing) > 0.97
        # Two draws from one large scan share only some points, yet far more than chance puts so close.
        shares_points = was_thinned and not is_grid and np.mean(distances < spacing / 20) > 0.04
        if is_same_surface and (surface_is_enough or shares_points):
            return True
    return False


def _likely_turns(cloud: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The turn that matches the moments best. A symmetric shape leaves that to chance, so the usual ones follow."""
    turns = np.concatenate([USUAL_TURNS, TURNS])
    sides = np.stack([turns, turns, abs(turns)], axis=1), np.stack([turns, abs(turns), abs(turns)], axis=1)
    errors = np.linalg.norm(
        (sides[0].mT @ _moments(cloud) @ sides[1] - _moments(target)).reshape(len(turns), -1), axis=1
    )
    usual = np.flatnonzero(errors[: len(USUAL_TURNS)] < 3 * errors.min())
    return turns[list(dict.fromkeys([errors.argmin(), *usual]))]


def _distances_after_fit(points: np.ndarray, tree: Any, spacing: float) -> np.ndarray:
    """Each point's distance to its nearest in the tree, after fitting a shift and a scale to ever closer pairs."""
    for step, reach in enumerate(spacing * np.geomspace(8, 0.03, 12)):
        distances, nearest = tree.query(points)
        if distances.max() < ROUNDING / 8 or (step >= 2 and np.median(distances) > 1.2 * spacing):
            break
        targets = tree.data[nearest]
        for _ in range(4):
            weights = (1 + np.square(points - targets).sum(axis=1) / reach**2) ** -2.0
            weights /= weights.sum()
            points, centre = points - weights @ points, weights @ targets
            weighted = points * weights[:, None]
            scale = np.vdot(weighted, targets - centre) / max(np.vdot(weighted, points), 1e-12)
            points = points * np.clip(scale, 0.97, 1.03) + centre
    return distances
