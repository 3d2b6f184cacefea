"""The groups that may share a figure, their curves, and which of them a figure shows under what names."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from harness.report.aggregates import DEMO, Aggregate, Group, Seeds, seeds_of
from harness.report.loading import outcome_of
from harness.report.variants import variant_labels
from harness.report.words import grouped, joined, natural_order
from harness.runs.job import digest
from harness.runs.records import Outcome

MOST_JOBS_READ = 30  # of one group
MOST_RUNS = 16  # `--method all` has 13 with its controls

Painting = tuple[Figure, list[str]]  # with the sentences of its caption


class Sketch(NamedTuple):
    """A figure that the records allow, not yet painted."""

    name: tuple[str, ...]
    title: str
    protocol: str | None
    paint: Callable[[], Painting]


class Sample:
    """A group's independent values of a score, (n,), or of a curve or matrix, (n, ...)."""

    def __init__(self, group: Group, values: Mapping[Seeds, Any]) -> None:
        self.group, self.values = group, np.array(group.independent(values))
        self.n = len(self.values)
        self.mean = self.values.mean(0) if self.n else self.values
        self.std = self.values.std(0, ddof=1) if self.n > 1 else None


class Study:
    """The groups of one preset and split, on real or on generated shapes."""

    def __init__(self, groups: Sequence[Group], colours: Mapping[str, str]) -> None:
        self.groups, self.colours, self.outcomes = groups, colours, cache(self._outcomes)
        demo, preset, split = groups[0].scope
        self.scored = "test" if split == "test" else "validation"
        self.name = [preset, *[DEMO] * (demo and preset != DEMO), *[split] * (split != "test")]
        self.title = joined(f"{preset} preset", "generated shapes" * demo, "on validation shapes" * (split != "test"))
        self.pretrainings = [each for each in groups if each.job.pretrains]
        self.protocols = grouped((each for each in groups if each.job.protocol), lambda g: g.job.stage, ordered=True)

    @staticmethod
    def _outcomes(group: Group) -> dict[Seeds, Outcome]:
        found = {seeds_of(record): outcome_of(record) for record in group.finished[:MOST_JOBS_READ]}
        return {seeds: each for seeds, each in found.items() if each.scores or each.curves or each.exhibits}

    def first(self, group: Group) -> Outcome:
        return next(iter(self.outcomes(group).values()), Outcome())

    def curve(self, group: Group, name: str) -> Sample:
        """A group's curves of one name, less any of unusual length, which cannot be averaged with the rest."""
        curves = {seeds: each.curves[name] for seeds, each in self.outcomes(group).items() if each.curves.get(name)}
        usual = [length for length, _ in Counter(map(len, curves.values())).most_common(1)]
        return Sample(group, {seeds: np.array(curve) for seeds, curve in curves.items() if len(curve) in usual})


def warn_left_out(what: str) -> None:
    warnings.warn(f"Left out of the figures: {what}", stacklevel=1)


def place(group: Group) -> tuple[str, str]:
    return group.job.dataset, group.job.setting


def headline(group: Group) -> Aggregate | None:
    """The first score that is neither a breakdown nor a cost."""
    totals = (each for each in group.aggregates.values() if not (each.is_breakdown or each.score.cost))
    return next((each.main_reading for each in totals), None)


def run_of(group: Group) -> str:
    """A hash of what stays the same when one run is scored on several datasets and settings."""
    job = group.job
    network = {part: values for part, values in job.settings.items() if part != "protocol"}
    origin = job.control_of if job.control else group.pretraining_set
    return digest(job.method, job.backbone, origin, job.overrides, job.code, job.precision, network)


def plainest_first(groups: Iterable[Group]) -> list[Group]:
    """Sorts runs: current code first, then those with a control, with the fewest changes, and the most recent."""
    groups = sorted(groups, key=lambda each: (len(each.job.overrides), each.job.per_point, -each.job.requested))
    controlled = {each.conditions for each in groups if each.job.control}
    return sorted(groups, key=lambda each: (each.superseded, each.conditions not in controlled))


@dataclass
class Chosen:
    """The runs that a figure shows."""

    labels: dict[Group, str]  # in the order of the legend
    left_out: int  # how many runs had no room

    def only(self, shown: Iterable[Group]) -> "Chosen":
        kept = set(shown)
        return Chosen({each: label for each, label in self.labels.items() if each in kept}, self.left_out)


def choose(candidates: Iterable[Group], most_runs: int = MOST_RUNS, name_backbones: bool = True) -> Chosen:
    """The runs that a figure shows, with their labels.

    All are shown if they fit. Otherwise each method keeps only its plainest run, so no sweep is shown in part.
    If even those are too many, controls are dropped first, and then the oldest.
    """
    runs: dict[tuple[str, int], list[Group]] = defaultdict(list)
    for (run, _), repeats in grouped(plainest_first(candidates), lambda each: (run_of(each), place(each))).items():
        for index, each in enumerate(repeats):  # such as one run on two releases of a dataset
            runs[run, index].append(each)
    kept = list(runs.values())
    if len(kept) > most_runs:
        families: dict[tuple[str, ...], list[Group]] = {}
        for members, job in ((members, members[0].job) for members in kept):
            origin = job.control_of if job.control else job.pretrain_data
            families.setdefault((job.method, job.backbone, origin), members)
        kept = sorted(families.values(), key=lambda run: (run[0].job.control, -run[0].job.requested))[:most_runs]
    shown, labels = [each for run in kept for each in run], dict[Group, str]()
    several = name_backbones and len({each.job.backbone for each in shown}) > 1
    for (method, backbone), family in grouped(shown, lambda each: (each.job.method, each.job.backbone)).items():
        variants = variant_labels({each: {place(each)} for each in family})
        labels |= {each: joined(f"{method} ({backbone})" if several else method, *variants[each]) for each in family}

    def order(each: Group) -> tuple[Any, ...]:
        job = each.job
        return job.backbone, job.control, job.method, len(job.overrides), natural_order(labels[each]), job.group

    return Chosen({each: labels[each] for each in sorted(labels, key=order)}, len(runs) - len(kept))
