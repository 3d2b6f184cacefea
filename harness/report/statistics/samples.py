"""Gathers an aggregate's scores and per-shape results for a test."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from harness.report.aggregates import FOLDS, Aggregate
from harness.report.statistics.inference import Sample


def _list_text(content: bytes, key: str) -> bytes:
    """The inside of one list of `per_shape`. Parsing the whole record again would take five times as long."""
    start = content.index(b'"per_shape"')
    opening = re.compile(re.escape(to_json(key)) + rb"\s*:\s*\[").search(content, start)
    if not opening:
        raise ValueError(f"no per-shape results for {key}")
    return content[opening.end() : content.index(b"]", opening.end())]


@lru_cache(maxsize=2)  # the labels come again with every seed
def _numbers(text: bytes) -> np.ndarray:
    return np.fromstring(text, dtype=float if b"." in text or b"e" in text else int, sep=",")


def _shape_scores(path: Path, reading: str) -> np.ndarray:
    """In percent. Whole numbers are predicted classes, and others each shape's own score."""
    content = path.read_bytes()
    results = _numbers(_list_text(content, reading))
    if results.dtype.kind != "f":
        labels = _numbers(_list_text(content, "labels"))
        results = results.reshape(labels.shape) == labels
    return 100.0 * results


def sample(aggregate: Aggregate) -> Sample | None:
    """Of the seeds that every pretraining has finished."""
    values = aggregate.values
    pretrainings = sorted({pretraining for pretraining, _ in values})
    seeds = sorted({seed for _, seed in values if all((each, seed) in values for each in pretrainings)})
    if not seeds:
        return None
    scores = np.array([[values[each, seed] for seed in seeds] for each in pretrainings])
    if aggregate.group.job.spread == FOLDS:
        return Sample(scores, tuple(seeds), folds=True)
    paths = {(record.job.pretrain_seed, record.job.seed): record.path for record in aggregate.group.records}
    reading = f"{aggregate.setting}/{aggregate.selection}"
    try:
        shapes = np.array([[_shape_scores(paths[each, seed], reading) for seed in seeds] for each in pretrainings])
    except (ValueError, OSError):  # a protocol need not record them, and the comparison then says what it lacks
        return Sample(scores, tuple(seeds))
    return Sample(scores, tuple(seeds), shapes if shapes.size else None)
