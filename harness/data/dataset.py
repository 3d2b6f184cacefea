"""What every reader returns."""

from dataclasses import dataclass

import numpy as np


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


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Split
    test: Split
    fingerprint: str  # changes whenever the contents do, and only then
    class_names: tuple[str, ...] = ()
    category_parts: tuple[tuple[int, ...], ...] = ()  # the part ids of each class, where points are labelled
    benchmark: str | None = None  # the standard dataset whose recipes apply; None for a user's own data
    differences: tuple[str, ...] = ()  # from the release that the papers used, shown beside every score
    duplicates: tuple[tuple[str, str], ...] = ()  # (test shape, identical training shape); counted in `differences`
