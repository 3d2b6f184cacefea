"""One shape on its way from a file into a dataset: its checks and its normalisation."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.differences import Difference
from harness.errors import HarnessError, unknown

MAX_POINTS = 50_000_000
MAX_FILE_BYTES = 2 * 2**30
STORED_POINTS = 8192
MOST_PROBLEMS_NAMED = 10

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
    reading: str = ""  # which of the file's columns were taken, and which left out
    up_axis: str | None = None  # where the file's format or header states it
    is_image: bool = False  # a depth image, in which some pixels have no return
    dropped: int = 0  # how many rows were dropped because the scanner got no return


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
    up_axis: str | None = None  # None for a benchmark, and never for a user's own data
    details: tuple[str, ...] = ()
    shuffle: bool = False  # whether to shuffle each cloud, because a file's first points do not cover its shape


def untrained_class(name: str, class_name: str) -> Problem:
    return Problem(name, f"is of the class {class_name!r}, which has no training shape")


def printable(text: str) -> str:
    """The text without control characters and bytes that are not UTF-8, both of which a file's name may hold."""
    if text.isprintable():
        return text
    return re.sub(r"[\0-\x1f\x7f]", "?", os.fsencode(text).decode(errors="backslashreplace"))


def problems_error(source: str, problems: Iterable[Problem]) -> HarnessError:
    """One error that counts the problems and names a few, of as many kinds as it can."""
    problems = list(dict.fromkeys(problems))
    one_of_each_kind = {re.sub(r"[\d,]+|:.*", "", problem.reason): problem for problem in reversed(problems)}
    shown = set(list(dict.fromkeys([*reversed(one_of_each_kind.values()), *problems]))[:MOST_PROBLEMS_NAMED])
    lines = [f"  {problem.name}: {problem.reason}" for problem in problems if problem in shown]
    lines += [f"  and {len(problems) - len(shown):,} more, {len(problems):,} in all"] * (len(problems) > len(shown))
    return HarnessError(
        "\n".join(map(printable, [f"{source} cannot be used until these are fixed or removed:", *lines]))
    )


def truncated(count: int, what: str) -> HarnessError:
    return HarnessError(f"is truncated: it announces {count:,} {what}")


@contextmanager
def parsing(message: str) -> Iterator[None]:
    """Replaces whatever a parser raises on a damaged file with a message that a user can act on."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (HarnessError, PermissionError, ImportError):
        raise
    except Exception as error:
        raise HarnessError(message) from error


def shape_or_problem(name: str, label: int | None, read: Callable[..., Shape], *arguments: Any) -> Shape | Problem:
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


def cleaned(shape: Shape) -> Shape:
    """A user's cloud, checked, without the rows that are no points."""
    shape = checked(_without_no_returns(shape))
    _check_scale(shape.points)
    return shape


def _without_no_returns(shape: Shape) -> Shape:
    """Drops the rows that scanners write where no light came back: all NaN or infinite, or many at the origin."""
    x, y, z = shape.points.T
    finite, at_origin = [np.isfinite(axis) for axis in (x, y, z)], (x == 0) & (y == 0) & (z == 0)
    kept = finite[0] & finite[1] & finite[2] if shape.is_image else finite[0] | finite[1] | finite[2]
    if shape.is_image or at_origin.sum() > max(2, len(x) / 100):
        kept &= ~at_origin
    if kept.all() or not kept.any() or (shape.parts is not None and shape.parts.size != len(x)):
        return shape
    parts = None if shape.parts is None else shape.parts.reshape(-1)[kept]
    return replace(shape, points=shape.points[kept], parts=parts, dropped=int((~kept).sum()))


def checked(shape: Shape) -> Shape:
    """The shape with three columns and whole-number parts. Raises if it cannot be a cloud."""
    points, parts = shape.points, shape.parts
    if points.size == 0:
        raise HarnessError("holds no points")
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise HarnessError(f"has shape {points.shape} and type {points.dtype}, where rows of x, y, z are needed")
    check_point_count(len(points))
    points = points[:, :3]
    if parts is not None and parts.size != len(points):
        raise HarnessError(f"has {len(points):,} points but {parts.size:,} part labels")
    if not np.isfinite(points).all():
        bad = np.flatnonzero(~np.isfinite(points).all(axis=1))
        raise HarnessError(f"has a NaN or infinite coordinate in {len(bad):,} of its points, first point {bad[0] + 1}")
    if (points[-1] == points[0]).all() and (points == points[0]).all():
        raise HarnessError("holds only one distinct point")
    if parts is not None and not are_whole(parts):
        raise HarnessError("has part labels that are not whole numbers")
    return replace(shape, points=points, parts=None if parts is None else parts.reshape(-1).astype(np.int32))


def are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "fiub" and bool(((values == np.floor(values)) & (np.abs(values) < 2.0**31)).all())


def _check_scale(points: np.ndarray) -> None:
    """Refuses a value such as -9999 that stands for no data. It would shrink the real points to a dot."""
    axes = np.array(points[:: len(points) // 2**16 + 1].T, np.float64, order="C")  # enough for the others' extent
    ends = np.array([[end(axis) for axis in points.T] for end in (np.min, np.max)], np.float64)
    inner = axes.compress(((axes > ends[0, :, None]) & (axes < ends[1, :, None])).all(axis=0), axis=1)
    if len(inner.T) < max(10, len(axes.T) / 20):
        return
    extent = np.ptp(inner, axis=1).max()
    for side, axis in np.argwhere(np.abs(ends - inner[:, 0]) > extent * 1.001):
        value, others = ends[side, axis], axes[axis][~np.isin(axes[axis], ends[:, axis])]
        gap = np.abs(others - value).min() / max(extent, np.ptp(others), 1e-30)
        if gap > (1 if re.fullmatch(r"9{3,}(\.9+)?|3276[78]|65535", f"{abs(value):g}") else 50):
            raise HarnessError(
                f"has the coordinate {value:g} far from all its other points, which would set the scale; "
                "if it stands for no data, remove those rows or write them as NaN"
            )


def normalised(shape: Shape, up_axis: str = "y") -> Shape:
    """The shape centred in the unit sphere, y up. It works in float64, which survey coordinates need."""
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
