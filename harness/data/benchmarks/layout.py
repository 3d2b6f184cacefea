"""How a benchmark lies on disk, and what the readers of all benchmarks share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.formats.clouds import read_cloud
from harness.data.shapes import Contents, Problem, Shape, checked, normalised, shape_or_problem
from harness.errors import HarnessError


@dataclass(frozen=True)
class Layout:
    """One way that a benchmark lies on disk, and what the official release in that layout holds."""

    benchmark: str
    title: str
    usual_folder: str  # where an imported archive goes, inside the data folder
    is_in: Callable[[Path], bool]
    files: Callable[[Path], list[str]]  # all that `read` depends on
    read: Callable[[Path], Contents]
    shapes: tuple[int, int]  # training and test
    classes: int
    points: int | None = None  # where every shape has as many
    release: tuple[str, str] | None = None  # the value and text of a difference, if the papers used another release


def list_entries(path: Path) -> list[str]:
    """The names in a list file, such as train.txt."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").split()
    except OSError as error:
        raise HarnessError(f"Cannot read {path}: {error.strerror}. Restore it from the dataset's archive.") from error


def read_normalised(path: Path) -> Shape:
    """Every row of a file's first three columns, centred in the unit sphere."""
    return normalised(read_cloud(path, columns="x,y,z", every_row=True))


def labelled(
    points: np.ndarray, label: int, classes: int, parts: np.ndarray | None = None, allowed: Sequence[int] = ()
) -> Shape:
    """A checked shape, whose label must be one of the classes and whose parts must be among those `allowed`."""
    if not 0 <= label < classes:
        raise HarnessError(f"has label {label}, outside 0 to {classes - 1}")
    shape = checked(Shape(points, parts))
    if shape.parts is not None and not allowed[0] <= shape.parts.min() <= shape.parts.max() <= allowed[-1]:
        raise HarnessError(f"has part labels outside those of its category, {allowed[0]} to {allowed[-1]}")
    return shape


def labelled_arrays(
    source: str, rows: Iterable[tuple[Any, int]], classes: int, normalise: bool = False
) -> Iterator[Shape | Problem]:
    """Shapes from the (cloud, label) rows of one file."""

    def read(cloud: Any, label: int) -> Shape:
        if not isinstance(cloud, np.ndarray):
            raise HarnessError("is not an array")
        shape = labelled(cloud, label, classes)
        return normalised(shape) if normalise else shape

    for index, (cloud, label) in enumerate(rows):
        yield shape_or_problem(f"{source}[{index}]", label, read, cloud, label)
