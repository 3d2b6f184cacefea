"""Which columns of a table are the coordinates, and which the part labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from harness.data.shapes import Shape, are_whole, checked
from harness.errors import HarnessError

AXIS_NAMES = (
    ("x", "y", "z"),
    ("easting", "northing", "elevation"),
    ("easting", "northing", "height"),
    ("points0", "points1", "points2"),  # ParaView
)
PART_NAMES = ("part", "parts", "partid", "pid", "seg", "segment", "label", "labels")
WIDTHS_ENDING_IN_PARTS = (4, 7)  # x y z part, and the same with normals or colours between
DECORATION = re.compile(r"^scalar_|^(pos|position|point|coord)[_. ]?(?=[xyz]$)|(?<=^[xyz])_\w+$|[\W_]")


def _plain(names: Sequence[str]) -> list[str]:
    return [DECORATION.sub("", name.strip().lower()) for name in names]


def axis_columns(names: Sequence[str]) -> list[int] | None:
    plain = _plain(names)
    return next(([plain.index(axis) for axis in axes] for axes in AXIS_NAMES if set(axes) <= set(plain)), None)


def part_column(names: Sequence[str]) -> int | None:
    plain = _plain(names)
    return next((plain.index(name) for name in PART_NAMES if name in plain), None)


def from_named(columns: Mapping[str, np.ndarray]) -> Shape:
    names = list(columns)
    axes, part = axis_columns(names), part_column(names)
    if axes is None:
        raise HarnessError(f"has no x, y and z among its fields ({', '.join(names)})")
    coordinates = [np.ravel(columns[names[axis]]) for axis in axes]
    if len(set(map(len, coordinates))) > 1:
        raise HarnessError("has x, y and z of different lengths")
    return checked(np.column_stack(coordinates), None if part is None else columns[names[part]])


def from_records(records: np.ndarray) -> Shape:
    return from_named({name: records[name] for name in records.dtype.names or ()})


def with_guessed_parts(shape: Shape, last_column: np.ndarray) -> Shape:
    if not are_whole(last_column) or last_column.min() < 0:
        return shape
    return replace(shape, parts=last_column.astype(np.int32), parts_guessed=True)
