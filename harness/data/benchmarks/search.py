"""Finding benchmarks in a data folder, and telling how a copy differs from the official release."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.data.benchmarks import fewshot, modelnet, scanobjectnn, shapenet55, shapenetpart
from harness.data.benchmarks.layout import Layout
from harness.data.cache import cached
from harness.data.dataset import Dataset, Split
from harness.data.places import entries
from harness.differences import Difference
from harness.errors import HarnessError

# Where several layouts of one benchmark are present, the first is read.
LAYOUTS = (*modelnet.LAYOUTS, *scanobjectnn.LAYOUTS, *shapenetpart.LAYOUTS, *shapenet55.LAYOUTS)
FAMILY_NAME = re.compile(r"modelnet|shapenet(?!_pc$)|scanobject|h5_files|hdf5_data|main_split", re.IGNORECASE)
GENERIC_NAMES = ("data", "dataset", "datasets", "raw")
MAX_DEPTH = 4
MOST_UNEVENNESS = 0.3  # farthest-point sampling gives about 0.1, and independent draws 0.5


@dataclass(frozen=True)
class Copy:
    """A benchmark as it lies in one folder."""

    layout: Layout
    folder: Path

    def load(self) -> Dataset:
        layout, name = self.layout, self.layout.benchmark
        reading = f"{name} {layout.title}"
        dataset = cached(name, self.folder, reading, layout.files(self.folder), lambda: layout.read(self.folder))
        differences = tuple(
            Difference(f"{name}.{key}", value, f"{name} {text}") for key, value, text in _departures(dataset, layout)
        )
        return replace(dataset, benchmark=name, differences=differences + dataset.differences)


def candidate_folders(root: Path) -> list[Path]:
    """The folder and those below it that have a usual name, nearest first. A user's other folders are never walked."""
    folders = level = [root.resolve()]
    for _ in range(MAX_DEPTH):
        inside = (entry for parent in level for entry in entries(parent))
        level = [Path(e.path) for e in inside if (FAMILY_NAME.search(e.name) or e.name in GENERIC_NAMES) and e.is_dir()]
        folders = folders + level
    return folders


def find_copies(root: Path) -> dict[str, Copy]:
    folders = candidate_folders(root)
    copies: dict[str, Copy] = {}
    for layout in LAYOUTS:
        if layout.benchmark not in copies and (folder := next(filter(layout.is_in, folders), None)):
            copies[layout.benchmark] = Copy(layout, folder)
    return copies


def find_folds(root: Path) -> Path | None:
    return next(filter(fewshot.holds_folds, candidate_folders(root)), None)


def copy_at(folder: Path) -> Copy | None:
    """The benchmark that a folder is, if it is one."""
    root = folder.resolve()
    if root.name == shapenet55.CLOUDS:
        return find_copies(root.parent).get("shapenet55")
    if not (copies := find_copies(root)):
        return None
    copy, *others = copies.values()
    if others or not (copy.folder == root or FAMILY_NAME.search(root.name)):
        raise HarnessError(
            f"{folder} is a data folder that holds {', '.join(copies)}. Give it as --data, and the dataset by name."
        )
    return copy


def _departures(dataset: Dataset, official: Layout) -> Iterator[tuple[str, str, str]]:
    """How a copy differs from the official release: the key, value and text of each difference."""
    if official.release:
        yield "release", *official.release
    shapes = (len(dataset.train), len(dataset.test))
    if shapes != official.shapes:
        text = "has {:,} training and {:,} test shapes, not {:,} and {:,}".format(*shapes, *official.shapes)
        yield "shapes", "{}/{}".format(*shapes), text
    assert dataset.train.labels is not None
    if (classes := len(np.unique(dataset.train.labels))) != official.classes:
        yield "classes", str(classes), f"has training shapes in {classes} of {official.classes} classes"
    most = dataset.train.points.shape[1]
    sizes = (split.sizes for split in (dataset.train, dataset.test) if split.sizes is not None)
    fewest = min((each.min() for each in sizes), default=most)
    if official.points and (fewest, most) != (official.points, official.points):
        counts = sorted({fewest, most})
        shown = " to ".join(f"{count:,}" for count in counts)
        yield "points", "-".join(map(str, counts)), f"has {shown} points a shape, not {official.points:,}"
    if official.benchmark == "modelnet40" and _unevenness(dataset.train) > MOST_UNEVENNESS:
        yield "spacing", "uneven", "has unevenly spread points, unlike the HDF5 release"
    if official.benchmark == "shapenetpart" and shapes == official.shapes and not dataset.duplicates:
        # Where each copy of a shape has its own draw of points, only the official lists show this.
        yield "repeats", "26", "has 26 test shapes among its training shapes, by its official lists"


def _unevenness(split: Split) -> float:
    """How much the distance to the nearest neighbour varies, over its mean, among the first points of a few shapes."""
    ratios = []
    for cloud in split.points[:: len(split) // 8 + 1, :1024]:
        squares = sum(np.square(axis[:, None] - axis) for axis in cloud.T)
        nearest = np.sqrt(np.where(np.eye(len(cloud), dtype=bool), np.inf, squares).min(axis=1))
        ratios.append(nearest.std() / max(nearest.mean(), 1e-12))
    return float(np.median(ratios))
