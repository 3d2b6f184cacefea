"""One shape on its way from a file into a dataset: its checks and its normalisation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.differences import Difference
from harness.errors import HarnessError, unknown

MAX_POINTS = 50_000_000
MAX_FILE_BYTES = 2 * 2**30
STORED_POINTS = 8192

# Proper rotations, as matrices that multiply rows from the right, which turn the named axis to +y.
TO_Y_UP = {
    "x": ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
    "y": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "z": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "-x": ((0, -1, 0), (1, 0, 0), (0, 0, 1)),
    "-y": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "-z": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
}


@dataclass(frozen=True)
class Shape:
    points: np.ndarray  # (points, 3)
    parts: np.ndarray | None = None  # (points,)
    parts_guessed: bool = False  # they come from a column without a name, which may hold something else
    label: int | None = None
    name: str = ""


@dataclass(frozen=True)
class Problem:
    """Why a file cannot be used. Readers yield these, so that one error can name every bad file."""

    name: str
    reason: str


@dataclass(frozen=True)
class Contents:
    """A dataset as a reader finds it. The splits are consumed once, training first."""

    train: Iterable[Shape | Problem]
    test: Iterable[Shape | Problem]
    count: int
    class_names: tuple[str, ...] = ()
    category_parts: tuple[tuple[int, ...], ...] | None = ()  # None: number whatever parts the shapes have
    differences: tuple[Difference, ...] = ()  # their keys and texts lack the dataset's name
    val: Iterable[Shape | Problem] = ()
    up_axis: str | None = None  # set for a user's own data alone


def untrained_class(name: str, class_name: str) -> Problem:
    return Problem(name, f"is a test shape of the class {class_name!r}, which has no training shape")


def refuse(source: str, problems: Iterable[Problem]) -> HarnessError:
    lines = [f"  {problem.name}: {problem.reason}" for problem in problems]
    return HarnessError("\n".join([f"{source} cannot be used until these are fixed or removed:", *lines]))


def attempt(name: str, label: int | None, read: Callable[..., Shape], *arguments: Any) -> Shape | Problem:
    try:
        return replace(read(*arguments), name=name, label=label)
    except HarnessError as error:
        return Problem(name, str(error))
    except OSError as error:
        return Problem(name, error.strerror or str(error))


def check_up_axis(up_axis: str) -> None:
    if up_axis not in TO_Y_UP:
        raise unknown("up axis", up_axis, TO_Y_UP)


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise HarnessError(f"has more points than the limit of {MAX_POINTS:,}; thin it first")


def checked(points: np.ndarray, parts: np.ndarray | None = None) -> Shape:
    """The first three columns as a shape, unless they cannot be one."""
    if points.size == 0:
        raise HarnessError("holds no points")
    if points.ndim != 2 or points.shape[1] < 3:
        raise HarnessError(f"has shape {points.shape}, where one row of x, y, z for each point is needed")
    if points.dtype.kind not in "fiu":
        raise HarnessError(f"holds values of type {points.dtype}, not numbers")
    check_point_count(len(points))
    points = points[:, :3]
    if not np.isfinite(points).all():
        bad = np.flatnonzero(~np.isfinite(points).all(axis=1))
        raise HarnessError(f"has a NaN or infinite coordinate in {len(bad):,} of its points, first point {bad[0] + 1}")
    if (points[-1] == points[0]).all() and (points == points[0]).all():
        raise HarnessError("holds only one distinct point")
    return Shape(points, None if parts is None else _checked_parts(parts, len(points)))


def are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "fiub" and bool(((values == np.floor(values)) & (np.abs(values) < 2.0**31)).all())


def _checked_parts(parts: np.ndarray, points: int) -> np.ndarray:
    if parts.size != points:
        raise HarnessError(f"has {points:,} points but {parts.size:,} part labels")
    if not are_whole(parts):
        raise HarnessError("has part labels that are not whole numbers")
    return parts.reshape(-1).astype(np.int32)


def normalised(shape: Shape, up_axis: str = "y") -> Shape:
    """Centred, in the unit sphere, y up. In float64, since float32 holds survey coordinates only to half a metre."""
    columns = np.array(shape.points.T, dtype=np.float64, order="C")
    with np.errstate(all="ignore"):
        columns -= columns.mean(axis=1, keepdims=True)
        radius = np.sqrt(np.einsum("ij,ij->j", columns, columns).max())
    if not 0 < radius < np.inf:
        raise HarnessError("has coordinates too large or too close together to be scaled")
    if up_axis != "y":
        columns = np.array(TO_Y_UP[up_axis]).T @ columns
    return replace(shape, points=np.ascontiguousarray((columns / radius).T, dtype=np.float32))


def prepared(shape: Shape, up_axis: str) -> Shape:
    """A user's cloud, thinned and normalised. It is shuffled too, so that its first n points are a uniform draw."""
    count = len(shape.points)
    kept = np.random.default_rng(0).choice(count, min(count, STORED_POINTS), replace=False)
    parts = None if shape.parts is None else shape.parts[kept]
    return normalised(replace(shape, points=shape.points[kept], parts=parts), up_axis)
