"""What a data folder holds, what it lacks, and the next step for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.data.benchmarks import fewshot
from harness.data.benchmarks.search import Copy, find_copies, find_folds
from harness.data.catalog import BENCHMARKS
from harness.data.dataset import Dataset
from harness.errors import HarnessError


@dataclass(frozen=True)
class Status:
    name: str
    state: str  # present, missing or unusable
    details: tuple[str, ...]


def survey(folder: Path | None, read: bool = False) -> Iterator[Status]:
    """With `read`, every file is converted and checked, as a run would do first."""
    copies = find_copies(folder) if folder else {}
    for name, benchmark in BENCHMARKS.items():
        yield (
            _of_copy(copies[name], read) if name in copies else Status(name, "missing", (benchmark.how_to_get(folder),))
        )
    yield _of_folds(find_folds(folder) if folder else None, read)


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


def _of_copy(copy: Copy, read: bool) -> Status:
    name, place = copy.layout.benchmark, f"{copy.layout.title}, in {copy.folder}"
    try:
        copy.layout.files(copy.folder)  # fails where a list of the shapes is missing
        return Status(name, "present", (place, *(describe(copy.load()) if read else ())))
    except HarnessError as error:
        return Status(name, "unusable", (place, *str(error).splitlines()))


def _of_folds(folder: Path | None, read: bool) -> Status:
    name = "few-shot folds"
    if folder is None:
        return Status(name, "missing", ("Optional: without them, seeded folds are drawn.", fewshot.HOW_TO_GET))
    try:
        for way, shot in fewshot.SETTINGS:
            fewshot.check_complete(folder, way, shot)
            for fold in range(fewshot.FOLDS if read else 0):
                fewshot.load_fold(folder, way, shot, fold)
    except HarnessError as error:
        return Status(name, "unusable", tuple(str(error).splitlines()))
    return Status(name, "present", (f"in {folder}",))
