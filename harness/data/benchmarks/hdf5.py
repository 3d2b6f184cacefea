"""Shards with the datasets `data`, `label` and, for parts, `pid`. Coordinates and point order are kept."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.benchmarks.layout import labelled
from harness.data.places import entries
from harness.data.shapes import Contents, Problem, Shape, problems_error, shape_or_problem
from harness.errors import HarnessError

SHAPES_PER_READ = 1024
CategoryParts = tuple[tuple[int, ...], ...]


def shards(folder: Path, *splits: str) -> list[str]:
    """These splits' files, in numeric order. The shipped `train_files.txt` holds paths of somebody else's disk."""
    names = sorted((entry.name for entry in entries(folder)), key=lambda name: (len(name), name))
    return [name for split in splits for name in names if re.fullmatch(rf"(ply_data_)?{split}\d+\.h5", name)]


def read_shards(
    folder: Path,
    train: list[str],
    test: list[str],
    class_names: tuple[str, ...],
    category_parts: CategoryParts = (),
    val: Sequence[str] = (),
) -> Contents:
    import h5py

    count, problems = 0, []
    for name in train + test:
        try:
            with h5py.File(folder / name, "r", locking=False) as shard:
                count += _count(shard, ("data", "label", _parts_key(shard))[: 3 if category_parts else 2])
        except (OSError, HarnessError) as error:
            cause = "is missing or damaged" if isinstance(error, OSError) else f"is not this dataset: {error}"
            problems.append(Problem(name, f"{cause}; get it again"))
    if problems:
        raise problems_error(str(folder), problems)

    def shapes(names: Sequence[str]) -> Iterator[Shape | Problem]:
        for name in names:
            try:
                with h5py.File(folder / name, "r", locking=False) as shard:
                    yield from _shapes(name, shard, len(class_names), category_parts)
            except OSError:
                yield Problem(name, "is damaged; get it again")

    return Contents(shapes(train), shapes(test), count, class_names, category_parts, val=shapes(val))


def _parts_key(shard: Any) -> str:
    return "seg" if "seg" in shard and "pid" not in shard else "pid"


def _count(shard: Any, keys: Sequence[str]) -> int:
    """The number of shapes in a shard, which must have a row for each in all of these arrays."""
    if absent := [key for key in keys if not getattr(shard.get(key), "shape", None)]:
        raise HarnessError(f"no array named {' or '.join(absent)}")
    if any(len(shard[key]) != shard["label"].size for key in keys):
        raise HarnessError(f"{', '.join(keys)} differ in length")
    return len(shard["data"])


def _shapes(name: str, shard: Any, classes: int, category_parts: CategoryParts) -> Iterator[Shape | Problem]:
    labels = shard["label"][:].reshape(-1).astype(np.int64).tolist()
    for start in range(0, len(labels), SHAPES_PER_READ):
        block = slice(start, start + SHAPES_PER_READ)
        clouds, parts = shard["data"][block], shard[_parts_key(shard)][block] if category_parts else None
        for offset, label in enumerate(labels[block]):
            of_parts = () if parts is None else (parts[offset], category_parts[label % classes])
            yield shape_or_problem(
                f"{name}[{start + offset}]", label, labelled, clouds[offset], label, classes, *of_parts
            )
