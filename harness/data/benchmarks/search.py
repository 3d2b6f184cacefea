"""Finding benchmarks in a data folder, and telling how a copy differs from the official release."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.data.benchmarks import fewshot, modelnet, scanobjectnn, shapenet55, shapenetpart
from harness.data.benchmarks.layout import Layout
from harness.data.cache import cached
from harness.data.dataset import Dataset
from harness.data.walk import entries
from harness.errors import HarnessError

# Where several layouts of one benchmark are present, the first is read.
LAYOUTS = (*modelnet.LAYOUTS, *scanobjectnn.LAYOUTS, *shapenetpart.LAYOUTS, *shapenet55.LAYOUTS)
FAMILY_NAME = re.compile(r"modelnet|shapenet(?!_pc$)|scanobject|h5_files|hdf5_data|main_split", re.IGNORECASE)
GENERIC_NAMES = ("data", "dataset", "datasets", "raw")
MAX_DEPTH = 4


@dataclass(frozen=True)
class Copy:
    layout: Layout
    folder: Path

    def load(self) -> Dataset:
        layout, name = self.layout, self.layout.benchmark
        reading = f"{name} {layout.title}"
        dataset = cached(name, self.folder, reading, layout.files(self.folder), lambda: layout.read(self.folder))
        differences = tuple(f"{name} {phrase}" for phrase in _departures(dataset, layout))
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
    copies = find_copies(root.parent if root.name == shapenet55.CLOUDS else root)
    if root.name == shapenet55.CLOUDS:
        return copies.get("shapenet55")
    if not copies:
        return None
    copy, *others = copies.values()
    if others or not (copy.folder == root or FAMILY_NAME.search(root.name)):
        raise HarnessError(
            f"{folder} is a data folder that holds {', '.join(copies)}. Give it as --data, and the dataset by name."
        )
    return copy


def _departures(dataset: Dataset, official: Layout) -> Iterator[str]:
    if official.caveat:
        yield official.caveat
    shapes = (len(dataset.train), len(dataset.test))
    if shapes != official.shapes:
        yield "has {:,} training and {:,} test shapes, not {:,} and {:,}".format(*shapes, *official.shapes)
    assert dataset.train.labels is not None
    if (classes := len(np.unique(dataset.train.labels))) != official.classes:
        yield f"has training shapes in {classes} of {official.classes} classes"
    most = dataset.train.points.shape[1]
    fewest = min(
        (split.sizes.min() for split in (dataset.train, dataset.test) if split.sizes is not None), default=most
    )
    if official.points and (fewest, most) != (official.points, official.points):
        counts = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        yield f"has {counts} points a shape, not {official.points:,}"
