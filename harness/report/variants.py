"""Short names for things that would otherwise look alike in a table, made of what differs between them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from harness.report.loading import Summary
from harness.runs.overrides import spelt

Key = TypeVar("Key", bound=Hashable)
Facets = dict[str, str]  # how each property would read in a label, by the property's name
Describe = Callable[[Summary], Facets]
Label = tuple[str, ...]
Place = tuple[str, str]  # a dataset and a setting

HASH_DIGITS_SHOWN = 8


def assignments(values: Mapping[str, Any], prefix: str = "") -> Facets:
    return {f"{prefix}{key}": f"{prefix}{key}={spelt(value)}" for key, value in sorted(values.items())}


def _short(version: str) -> str:
    return version[:HASH_DIGITS_SHOWN] if re.fullmatch("[0-9a-f]+", version) else version


def pretraining_set(record: Summary) -> Facets:
    return {"pretraining set": f"pretrained on {record.job.pretrain_data}"}


def _overrides(record: Summary) -> Facets:
    return assignments(record.job.overrides)


def data_versions(record: Summary) -> Facets:
    return {f"{name} data": f"{name} data {_short(value)}" for name, value in record.job.fingerprints.items()}


def code_versions(record: Summary) -> Facets:
    return {f"{part} code": f"{part} code {_short(value)}" for part, value in record.job.code.items()}


def _versions(record: Summary) -> Facets:
    return data_versions(record) | code_versions(record) | {"precision": record.job.precision}


def _settings(record: Summary) -> Facets:
    parts = record.job.settings.items()
    return {key: text for part, values in parts for key, text in assignments(values, f"{part}.").items()}


def differing(facets: Iterable[Facets]) -> set[str]:
    pairs = [set(each.items()) for each in facets]
    return {name for name, _ in set.union(*pairs) - set.intersection(*pairs)}


class Labeller(Generic[Key]):
    """Lengthens labels until no two things with a place in common share one. A record stands for each thing."""

    def __init__(self, records: Mapping[Key, Summary], places: Mapping[Key, Collection[Place]]) -> None:
        self.records, self.places = records, places
        self.labels: dict[Key, Label] = dict.fromkeys(records, ())

    def _clashes(self) -> list[list[Key]]:
        by_cell = defaultdict(list)
        for key, label in self.labels.items():
            for place in self.places[key]:
                by_cell[label, place].append(key)
        return [keys for keys in by_cell.values() if len(keys) > 1]

    def _extend(self, keys: Iterable[Key], describe: Describe, names: set[str]) -> None:
        for key in keys if names else ():
            self.labels[key] += tuple(text for name, text in describe(self.records[key]).items() if name in names)

    def state(self, describe: Describe) -> None:
        """Names all that differs, whether or not anything clashes."""
        self._extend(self.records, describe, differing(map(describe, self.records.values())))

    def separate(self, describe: Describe, everyone: bool = False) -> set[str]:
        """Names what tells clashing things apart. Naming it for `everyone` keeps one run's columns on one row."""
        clashes = self._clashes()
        names = {name for keys in clashes for name in differing(describe(self.records[key]) for key in keys)}
        self._extend(self.records if everyone else {key for keys in clashes for key in keys}, describe, names)
        return names


def variant_labels(
    records: Mapping[str, Summary], places: Mapping[str, Collection[Place]], control: bool = False
) -> dict[str, Label]:
    """For each group of one method, backbone, preset and protocol; empty where none is needed."""
    labeller = Labeller(records, places)
    if not control:
        labeller.state(pretraining_set)
    labeller.state(_overrides)
    if control:  # it takes its BatchNorm statistics from whichever set is scored, and stays one row
        labeller.separate(lambda record: {"statistics": f"statistics of {record.job.pretrain_data}"})
    if "method code" in labeller.separate(_versions, everyone=True):
        last = max(record.finished for record in records.values())
        if len(newest := {r.job.code.get("method") for r in records.values() if r.finished == last}) == 1:
            for group, record in records.items():
                labeller.labels[group] += ("newest",) if record.job.code.get("method") in newest else ()
    labeller.separate(_settings)
    labeller.separate(lambda record: {"hardware": record.hardware})
    labeller.separate(lambda record: {"group": f"group {record.job.group}"})
    return labeller.labels
