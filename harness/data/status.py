"""What a data folder holds, what it lacks, and the next step for each."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.data.benchmarks import fewshot, modelnet_c
from harness.data.benchmarks.search import Copy, find_copies, find_folds
from harness.data.catalog import BENCHMARKS
from harness.data.dataset import Dataset
from harness.errors import HarnessError


class Status(NamedTuple):
    name: str
    state: str  # present, missing or unusable
    details: tuple[str, ...]


def survey(folder: Path | None, read: bool = False) -> Iterator[Status]:
    """The status of each benchmark. With `read`, every file is converted and checked, as a run would do first."""
    copies = find_copies(folder) if folder else {}
    for name, benchmark in BENCHMARKS.items():
        if name in copies:
            yield _benchmark_status(copies[name], read)
        else:
            yield Status(name, "missing", (benchmark.how_to_get(folder),))
    for name, check, stand_in, how_to_get in (
        ("few-shot folds", _checked_folds, "seeded folds are drawn", fewshot.HOW_TO_GET),
        ("ModelNet-C", _checked_corruptions, "corruptions are generated", modelnet_c.HOW_TO_GET),
    ):
        try:
            if folder and (place := check(folder, read)):
                yield Status(name, "present", (f"in {place}",))
            else:
                yield Status(name, "missing", (f"Optional: without these files, {stand_in}.", how_to_get))
        except HarnessError as error:
            yield Status(name, "unusable", tuple(str(error).splitlines()))


def describe(dataset: Dataset) -> tuple[str, ...]:
    """What was understood of a dataset, a fact on each line."""
    splits = {"training": dataset.train, "validation": dataset.validation, "test": dataset.test}
    apart = f", {len(dataset.validation):,} validation" if dataset.validation and not dataset.benchmark else ""
    facts = [f"{len(dataset.train):,} training{apart} and {len(dataset.test):,} test shapes"]
    facts.append(f"{len(dataset.class_names):,} classes" if dataset.class_names else "no labels")
    if dataset.category_parts:
        facts.append(f"{sum(map(len, dataset.category_parts)):,} parts")
    facts.append(f"up to {dataset.train.points.shape[1]:,} points a shape; fingerprint {dataset.fingerprint}")
    lines = [", ".join(facts), *dataset.details]
    if dataset.up_axis:
        lines.append(f"up axis: {dataset.up_axis}; --up-axis names another")
        for label, name in enumerate(dataset.class_names):
            counts = (f"{np.sum(split.labels == label):,} {kind}" for kind, split in splits.items() if split)
            lines.append(f"class {name}: {', '.join(counts)}")
    repeats = (f"{scored} is the same shape as {copy}" for scored, copy in dataset.duplicates[:30])
    return (*lines, *map(str, dataset.differences), *repeats)


def _benchmark_status(copy: Copy, read: bool) -> Status:
    name, place = copy.layout.benchmark, f"{copy.layout.title}, in {copy.folder}"
    try:
        copy.layout.files(copy.folder)  # fails where a list of the shapes is missing
        return Status(name, "present", (place, *(describe(copy.load()) if read else ())))
    except HarnessError as error:
        return Status(name, "unusable", (place, *str(error).splitlines()))


def _checked_folds(root: Path, read: bool) -> Path | None:
    if folder := find_folds(root):
        for way, shot in fewshot.SETTINGS:
            fewshot.check_complete(folder, way, shot)
            for fold in range(fewshot.FOLDS if read else 0):
                fewshot.load_fold(folder, way, shot, fold)
    return folder


def _checked_corruptions(root: Path, read: bool) -> Path | None:
    files = modelnet_c.official_files(root)
    for file in files if read else ():
        modelnet_c.read_file(file)
    return files[0].parent if files else None
