"""Ranks scores that were measured alike, as one family of tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from harness.report.aggregates import FOLDS, Aggregate, seeds_of
from harness.report.loading import outcome_of
from harness.report.statistics.inference import Comparison, Sample, compare, holm
from harness.runs.job import Job
from harness.runs.records import Record

MOST_FOR_ALL_PAIRS = 8  # with more entries, each meets only the leader and its baseline


@dataclass(eq=False)
class Ranking:
    entries: list[Aggregate]
    baselines: Mapping[Aggregate, Aggregate]  # for each entry, the one that its gain is measured from
    comparisons: dict[tuple[Aggregate, Aggregate], Comparison] = field(default_factory=dict)  # the better one first
    leaders: frozenset[Aggregate] = frozenset()  # the best, and those that are significantly behind none

    @property
    def job(self) -> Job:
        return self.entries[0].group.job

    def between(self, first: Aggregate, second: Aggregate) -> Comparison | None:
        if turned := self.comparisons.get((second, first)):
            return turned.reversed()
        return self.comparisons.get((first, second))

    def gain(self, entry: Aggregate) -> Comparison | None:
        return self.between(entry, self.baselines[entry]) if entry in self.baselines else None


def _shape_scores(record: Record, score: Aggregate) -> np.ndarray:
    """Each test shape's share in a score. Whole numbers are predicted classes, and others each shape's own score."""
    per_shape = outcome_of(record).per_shape
    results = np.array(per_shape[f"{score.setting}/{score.selection}"])
    if score.score.unit == "%":
        return 100.0 * (
            results if results.dtype.kind == "f" else results.reshape(len(labels := per_shape["labels"])) == labels
        )
    if not (results.size and np.isclose(results.mean(), score.values[seeds_of(record)], rtol=1e-3)):
        raise ValueError("the score is not the mean of its shapes' scores")
    return results


def sample(score: Aggregate) -> Sample | None:
    """The values of the seeds that every pretraining has finished, with their per-shape results."""
    values = score.values
    pretrainings = sorted({pretraining for pretraining, _ in values})
    seeds = sorted({seed for _, seed in values if all((each, seed) in values for each in pretrainings)})
    if not seeds:
        return None
    scores = np.array([[values[each, seed] for seed in seeds] for each in pretrainings])
    plain = Sample(scores, tuple(seeds), folds=score.group.job.spread == FOLDS, percent=score.score.unit == "%")
    if plain.folds:
        return plain
    records = {seeds_of(record): record for record in score.group.records}
    try:
        shapes = np.array([[_shape_scores(records[each, seed], score) for seed in seeds] for each in pretrainings])
    except (KeyError, ValueError):  # a protocol need not record them, and the comparison then says what it lacks
        return plain
    return replace(plain, shapes=shapes) if shapes.size else plain


def best_first(entries: Sequence[Aggregate]) -> list[Aggregate]:
    return sorted(entries, key=lambda each: -each.sign * each.mean if each.n else float("inf"))


def rank(entries: Sequence[Aggregate], baselines: Mapping[Aggregate, Aggregate]) -> Ranking:
    """Tests the pairs. The leader is picked by its score, so Holm's family is every pair, even if some go untested."""
    ranking = Ranking(list(entries), baselines)
    scored = best_first([each for each in entries if each.n and each.sign and each.selection == "last"])
    if len(scored) < 2 or scored[0].score.cost:
        return ranking
    leader, *others = scored
    place, samples, tested = {each: at for at, each in enumerate(scored)}, {each: sample(each) for each in scored}, {}
    pairs = list(combinations(scored, 2)) if len(scored) <= MOST_FOR_ALL_PAIRS else [(leader, each) for each in others]
    pairs += [(a, b) if place[a] < place[b] else (b, a) for a, b in baselines.items() if a in place and b in place]
    for better, worse in dict.fromkeys(pairs):
        first, second = samples[better], samples[worse]
        if first and second and (comparison := compare(first, second)):
            tested[better, worse] = comparison
    adjusted = holm([each.p for each in tested.values()], len(scored) * (len(scored) - 1) // 2) if tested else []
    ranking.comparisons = {pair: replace(each, p=p) for (pair, each), p in zip(tested.items(), adjusted, strict=True)}
    if all((leader, each) in tested for each in others):
        ranking.leaders = frozenset(scored) - {b for (_, b), each in ranking.comparisons.items() if each.significant}
    return ranking
