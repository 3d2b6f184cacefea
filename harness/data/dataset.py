"""A dataset and its splits, as every reader returns them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.differences import Difference

UNLABELLED = -1  # the part of a point that is neither trained on nor scored
MOST_BYTES_TO_COPY = 2**29


class Rows:
    """Some rows of a large memory map. It is indexed like an array, and reads only the rows asked for."""

    def __init__(self, array: np.ndarray, rows: np.ndarray) -> None:
        self.array, self.rows = array, rows
        self.shape, self.ndim, self.dtype = (len(rows), *array.shape[1:]), array.ndim, array.dtype
        self.nbytes = array.nbytes // len(array) * len(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = self.rows[first]
        return self.array[rows][(first if first is ... else slice(None),) * rows.ndim + tuple(rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array[self.rows], dtype)


@dataclass(frozen=True)
class Split:
    """Clouds with y up. The arrays may be read-only memory maps."""

    points: np.ndarray  # (shapes, stored points, 3) float32
    labels: np.ndarray | None = None  # (shapes,) int64 class or category
    parts: np.ndarray | None = None  # (shapes, stored points) integer part of each point
    sizes: np.ndarray | None = None  # (shapes,) real points of each shape, where some rows are filled by repeating them
    names: np.ndarray | None = None  # (shapes,) the file, or the row of a file, that each shape came from

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, shapes: np.ndarray | slice) -> "Split":
        optional = (self.labels, self.parts, self.sizes, self.names)
        return Split(self.points[shapes], *(None if array is None else array[shapes] for array in optional))

    def subset(self, rows: np.ndarray) -> "Split":
        """`split[rows]`, except that the points of a large memory map stay on disk."""
        if not isinstance(self.points, np.memmap | Rows) or self.points[0].nbytes * len(rows) <= MOST_BYTES_TO_COPY:
            return self[rows]
        on_disk: Any = Rows(self.points, rows)
        return replace(replace(self, points=np.arange(len(self)))[rows], points=on_disk)


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Split
    test: Split
    fingerprint: str  # changes whenever the training or test shapes do, and only then
    class_names: tuple[str, ...] = ()
    category_parts: tuple[tuple[int, ...], ...] = ()  # the part ids of each class, where points are labelled
    benchmark: str | None = None  # the standard dataset whose recipes apply; None for a user's own data
    differences: tuple[Difference, ...] = ()  # from the release that the papers used, shown beside every score
    duplicates: tuple[tuple[str, str], ...] = ()  # (scored shape, its copy among the training shapes)
    validation: Split | None = None  # a user's val/, or ShapeNetPart's, which the papers also train on
    up_axis: str | None = None  # the axis of a user's clouds that was turned to y; None for benchmarks and demo sets
    part_labels: tuple[int, ...] = ()  # for each part id, the label that a user's files gave it
    details: tuple[str, ...] = ()  # how a user's files were understood, for `data --dataset`
