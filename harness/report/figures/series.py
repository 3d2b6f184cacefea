"""The jobs of one group, which a figure may pool, and which groups a figure shows under what names."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from harness.report.loading import Summary
from harness.report.variants import variant_labels
from harness.report.words import listed, natural_order, unique
from harness.runs.records import Job, Score

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the natural order of the keys, so that the order of the records changes nothing."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return {name: groups[name] for name in sorted(groups, key=lambda name: natural_order(str(name)))}


@dataclass(frozen=True, eq=False)
class Series:
    records: list[Summary]  # by seed, then by pretraining seed
    from_scratch: bool

    @property
    def job(self) -> Job:
        return self.records[0].job

    @cached_property
    def finished(self) -> list[Summary]:
        return [record for record in self.records if not record.error]

    @cached_property
    def latest(self) -> str:
        return max(record.finished for record in self.records)

    @property
    def place(self) -> tuple[str, str]:
        return self.job.dataset, self.job.setting

    @property
    def pretrain_data(self) -> str:
        """A control's follows the dataset that it is scored on, which makes it no other run."""
        return "" if self.from_scratch else self.job.pretrain_data

    @cached_property
    def recipe(self) -> str:
        """What stays the same when one run is scored on several datasets and settings."""
        job = self.job
        network = {part: values for part, values in job.settings.items() if part != "protocol"}
        parts = [job.method, job.backbone, self.pretrain_data, job.overrides, job.code, job.precision, network]
        return json.dumps(parts, sort_keys=True)

    @property
    def scores(self) -> list[Score]:
        """Those of the first finished job, in the protocol's order."""
        return self.finished[0].outcome.scores if self.finished else []

    def values(self, setting: str, metric: str, selection: str) -> list[tuple[Summary, float]]:
        return [
            (record, score.value)
            for record in self.finished
            for score in record.outcome.scores
            if (score.setting, score.metric, score.selection) == (setting, metric, selection)
        ]

    @cached_property
    def over_pretrainings(self) -> bool:
        return len({record.job.pretrain_seed for record in self.records}) > 1


@dataclass(frozen=True, eq=False)
class Sample:
    """The independent values of a series: one for each seed or, with several pretrainings, the mean of each."""

    series: Series
    values: np.ndarray  # (n,) or, for a curve, (n, steps)

    @classmethod
    def of(cls, series: Series, values: Iterable[tuple[Summary, Any]]) -> "Sample":
        unit = "pretrain_seed" if series.over_pretrainings else "seed"
        units = grouped(values, lambda pair: getattr(pair[0].job, unit)).values()
        return cls(series, np.array([np.mean([value for _, value in pairs], 0) for pairs in units]))

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(0)

    @property
    def std(self) -> np.ndarray:
        """NaN for one value, which matplotlib leaves undrawn."""
        return self.values.std(0, ddof=1) if self.n > 1 else np.full_like(self.mean, np.nan, float)


@dataclass(frozen=True)
class Chosen:
    labels: dict[Series, str]  # in the order of the legend
    left_out: int  # runs


def plainest_first(candidates: Iterable[Series]) -> list[Series]:
    """Fewest changed settings, then the newest code. Of its runs the first goes first: others are for special tasks."""
    newest_first = sorted(candidates, key=lambda each: (each.latest, each.job.group), reverse=True)
    age = {code: rank for rank, code in enumerate(unique(str(each.job.code) for each in newest_first))}
    began = {each.recipe: each.latest for each in newest_first}
    return sorted(newest_first, key=lambda each: (len(each.job.overrides), age[str(each.job.code)], began[each.recipe]))


def choose(candidates: Iterable[Series], most_runs: int, name_backbones: bool = True) -> Chosen:
    """Every run if they are few, or else the plainest of each method, so never an arbitrary part of a sweep.

    If even those are too many, the oldest give way, and controls before all.
    """
    runs: dict[tuple[str, int], list[Series]] = defaultdict(list)
    repeats: Counter[tuple[str, tuple[str, str]]] = Counter()  # such as one recipe on two releases of a dataset
    for each in plainest_first(candidates):
        repeats[each.recipe, each.place] += 1
        runs[each.recipe, repeats[each.recipe, each.place]].append(each)
    kept = list(runs.values())
    if len(kept) > most_runs:
        families = grouped(kept, lambda run: (run[0].job.method, run[0].job.backbone, run[0].pretrain_data))
        plainest = [family[0] for family in families.values()]
        kept = sorted(plainest, key=lambda run: (not run[0].from_scratch, run[0].latest), reverse=True)[:most_runs]
    labels = _labels([each for run in kept for each in run], name_backbones)

    def order(each: Series) -> tuple[Any, ...]:
        job = each.job
        return job.backbone, each.from_scratch, job.method, len(job.overrides), natural_order(labels[each]), job.group

    return Chosen({each: labels[each] for each in sorted(labels, key=order)}, len(runs) - len(kept))


def _labels(shown: Sequence[Series], name_backbones: bool) -> Mapping[Series, str]:
    several = name_backbones and len({each.job.backbone for each in shown}) > 1
    labels: dict[Series, str] = {}
    for (method, backbone), family in grouped(shown, lambda each: (each.job.method, each.job.backbone)).items():
        firsts = {each.job.group: each.records[0] for each in family}
        variants = variant_labels(firsts, {each.job.group: {each.place} for each in family}, family[0].from_scratch)
        name = f"{method} ({backbone})" if several else method
        labels |= {each: listed(name, *variants[each.job.group]) for each in family}
    return labels
