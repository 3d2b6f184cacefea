"""Seeded, stratified splits: a test set for data that has none, and the validation set."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.data.dataset import Dataset
from harness.data.overlap import shared_shapes, without
from harness.differences import Difference
from harness.errors import UnsupportedError

HELD_OUT_SHARE = 0.2
FEW_SHOT_QUERIES = 20
SEEDED_SPLIT = Difference("split", "seeded", f"the test set is a seeded {HELD_OUT_SHARE:.0%} of each class")


def held_out(classes: Sequence[str], names: Sequence[str], at_least: int = 1) -> list[bool]:
    """Which shapes are scored: a fifth of each class, or `at_least` if that is more and the class has twice as many.

    Names are ranked by their hash, so the split is the same on every machine and barely moves when files are added.
    A file's ending is ignored, so that one shape saved in two formats cannot fall on both sides.
    """
    keys = [re.sub(r"\.\w+$", "", name) for name in names]
    members: defaultdict[str, set[str]] = defaultdict(set)
    for name, key in zip(classes, keys, strict=True):
        members[name].add(key)
    chosen: set[str] = set()
    for group in members.values():
        fewest = at_least if len(group) >= 2 * at_least else min(1, len(group) - 1)
        count = max(fewest, round(HELD_OUT_SHARE * len(group)))
        chosen.update(sorted(group, key=lambda key: hashlib.sha256(os.fsencode(key)).digest())[:count])
    return [key in chosen for key in keys]


def for_validation(dataset: Dataset) -> Dataset:
    """The dataset with its validation shapes as `test`, and neither them nor a copy of them in `train`."""
    train, scored = dataset.train, dataset.validation
    if train.labels is None:
        raise UnsupportedError(f"{dataset.name} has no labels, so it has no validation shapes.")
    if scored is None:
        names = range(len(train)) if train.names is None else train.names
        rows = np.flatnonzero(held_out(list(map(str, train.labels)), list(map(str, names)), FEW_SHOT_QUERIES))
        scored, dataset = train.subset(rows), without(dataset, rows)
    if dataset.validation and train.names is not None and scored.names is not None:
        dataset = without(dataset, np.flatnonzero(np.isin(train.names, scored.names)))  # readers drop other copies
    else:
        dataset = without(dataset, [row for row, _ in shared_shapes(dataset.train, scored)])
    if not len(scored) or not len(dataset.train):
        raise UnsupportedError(
            f"{dataset.name} has too few distinct training shapes to hold any out for validation. "
            "Add shapes or a val/ folder, or pass --split test."
        )
    digest = hashlib.sha256(f"validation of {dataset.fingerprint}".encode())
    for array in (scored.points, scored.labels, scored.parts):
        if array is not None:
            for row in range(len(array)):  # not at once, as the points may not fit in memory
                digest.update(array[row].tobytes())
    return replace(dataset, test=scored, validation=None, duplicates=(), fingerprint=digest.hexdigest()[:16])
