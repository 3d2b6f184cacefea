"""Reads results folders: their records, the arrays beside those, and the methods' published figures."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness.plugins.discovery import BUILT_IN, name_of
from harness.plugins.published import Published, claimed_method, read_published
from harness.runs.records import DamagedRecordError, Outcome, Record, superseded
from harness.runs.store import Store


@dataclass(frozen=True)
class Loaded:
    records: list[Record]  # one per job id, in the order of ids
    superseded: set[str]  # the groups whose results are outdated
    left_out: int  # superseded groups of evaluations that `records` lacks
    skipped: list[str]  # why each unreadable file was left out
    names: dict[str, set[str]]  # every `method` and `tag` that could have been chosen


def load(
    folders: Iterable[Path], all: bool = False, methods: Collection[str] = (), tags: Collection[str] = ()
) -> Loaded:
    """The records of the code last run, or `all`. A job in several folders counts once, by its first success."""
    skipped: list[str] = []
    found = [record for folder in folders for record in Store(Path(folder)).records(skipped)]
    old = superseded(record.job for record in found)
    tagged = {record.job.group for record in found if set(record.job.tags) & set(tags)}
    parents = {record.job.parent for record in found if record.job.group in tagged}
    tagged |= {record.job.group for record in found if record.job.id in parents}
    by_id: dict[str, Record] = {}
    for record in sorted(found, key=lambda record: (record.job.id, bool(record.error))):
        job = record.job
        is_named = not methods or job.control or job.method in methods or claimed_method(job.method) in methods
        if is_named and (not tags or job.group in tagged):
            by_id.setdefault(job.id, record)
    hidden = set() if all else old
    left_out = {record.job.group for record in by_id.values() if record.job.protocol} & hidden
    names = {
        "method": {name for record in found for name in (record.job.method, claimed_method(record.job.method))},
        "tag": {tag for record in found for tag in record.job.tags},
    }
    shown = [record for record in by_id.values() if record.job.group not in hidden]
    return Loaded(shown, old, len(left_out), skipped, names)


def outcome_of(record: Record) -> Outcome:
    """A record's outcome, or an empty one if its file is lost. A copy reads it, so that memory is freed after use."""
    try:
        return record.model_copy().outcome
    except DamagedRecordError as error:
        warnings.warn(f"Left out of the figures and the tests of shapes: {error}", stacklevel=1)
        return Outcome()


def per_shape_results(record: Record) -> dict[str, Any]:
    """An outcome's `per_shape`, unvalidated: the tests of significance read every record's, and validation is slow."""
    try:
        return record.arrays().get("per_shape", {})
    except DamagedRecordError:
        return outcome_of(record).per_shape  # which warns


def published(method: str, results: Path | None = None) -> Published:
    """A method's TOML file: from `methods/` beside the results, else the copy that `run` stored, else built in."""
    method = claimed_method(method)

    def within(folder: Path) -> list[Path]:
        return [path for path in sorted(folder.glob("*.toml")) if name_of(path) == method]

    paths = [*within(results.resolve().parent / "methods"), Store(results).published_path(method)] if results else []
    path = next((path for path in [*paths, *within(BUILT_IN["method"])] if path.is_file()), None)
    return _parsed(path, method, path.read_bytes()) if path else Published()


@cache
def _parsed(path: Path, method: str, content: bytes) -> Published:
    """`read_published`, cached. `content` is part of the key, so that an edited file is read again."""
    return read_published(path, method)
