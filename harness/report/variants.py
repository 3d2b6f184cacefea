"""Short names for groups of jobs that would otherwise look like the same row."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from harness.report.loading import Summary

Facets = dict[str, str]  # how each property would read in a label, by the property's name
Place = tuple[str, str]  # a dataset and a setting

HASH_DIGITS_SHOWN = 8


def _assignments(values: Mapping[str, Any], prefix: str = "") -> Facets:
    return {
        f"{prefix}{key}": f"{prefix}{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in sorted(values.items())
    }


def _short(version: str) -> str:
    return version[:HASH_DIGITS_SHOWN] if re.fullmatch("[0-9a-f]+", version) else version


def _choices(record: Summary) -> Facets:
    return {"pretraining set": f"pretrained on {record.job.pretrain_data}"} | _assignments(record.job.overrides)


def _versions(record: Summary) -> Facets:
    data = {f"{name} data": value for name, value in record.job.fingerprints.items()}
    code = {f"{part} code": value for part, value in record.job.code.items()}
    named = {name: f"{name} {_short(value)}" for name, value in (data | code).items()}
    return named | {"precision": record.job.precision}


def _settings(record: Summary) -> Facets:
    parts = record.job.settings.items()
    return {key: text for part, values in parts for key, text in _assignments(values, f"{part}.").items()}


def _hardware(record: Summary) -> Facets:
    return {"hardware": record.hardware}


def _group(record: Summary) -> Facets:
    return {"group": f"group {record.job.group}"}


def _differing(facets: Iterable[Facets]) -> set[str]:
    pairs = [set(each.items()) for each in facets]
    return {name for name, _ in set.union(*pairs) - set.intersection(*pairs)}


def name_variants(records: Mapping[str, Summary], places: Mapping[str, set[Place]]) -> dict[str, str]:
    """A label for each group of one method, backbone, preset and protocol; empty where none is needed.

    Both arguments are by group. Two groups with a place in common never get the same label.
    """
    labels: dict[str, tuple[str, ...]] = dict.fromkeys(records, ())

    def extend(groups: Iterable[str], describe: Callable[[Summary], Facets], names: set[str]) -> None:
        for group in groups:
            labels[group] += tuple(text for name, text in describe(records[group]).items() if name in names)

    def clashes() -> list[list[str]]:
        by_cell = defaultdict(list)
        for group, label in labels.items():
            for place in places[group]:
                by_cell[label, place].append(group)
        return [groups for groups in by_cell.values() if len(groups) > 1]

    def telling(describe: Callable[[Summary], Facets]) -> set[str]:
        return {name for groups in clashes() for name in _differing(describe(records[group]) for group in groups)}

    # Choices and versions label the whole family, so that one run's columns stay on one row.
    extend(records, _choices, _differing(map(_choices, records.values())))
    extend(records, _versions, versions := telling(_versions))
    if "method code" in versions:
        last = max(record.finished for record in records.values())
        if len(newest := {r.job.code.get("method") for r in records.values() if r.finished == last}) == 1:
            labels |= {g: (*labels[g], "newest") for g, r in records.items() if r.job.code.get("method") in newest}
    for describe in (_settings, _hardware, _group):
        extend({group for groups in clashes() for group in groups}, describe, telling(describe))
    return {group: ", ".join(label) for group, label in labels.items()}
