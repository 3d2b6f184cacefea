"""Tests differences between scores, with the noise of the runs and of the finite test set, and ranks by them.

Runs are crossed with what they share: test shapes, and between pretrainings also seeds or folds. The variance of the
mean is that between runs, plus what each shared factor adds to it. This is the Obuchowski-Rockette model of studies in
which several readers see the same cases.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from harness.report.aggregates import FOLDS, VOTING, Aggregate, seeds_of
from harness.report.loading import per_shape_results
from harness.runs.job import Job
from harness.runs.records import Record

ALPHA = 0.05
LEAST_PRETRAININGS = 3  # for a claim about methods

METHODS, CHECKPOINTS, SINGLE_RUNS = "methods", "checkpoints", "single runs"
MOST_FOR_ALL_PAIRS = 8  # with more entries, each meets only the leader and its baseline


@dataclass(frozen=True)
class Sample:
    scores: np.ndarray  # (pretrainings, seeds)
    seeds: tuple[int, ...]
    shapes: np.ndarray | None = None  # (pretrainings, seeds, test shapes), in the unit of the scores
    folds: bool = False  # each seed has test shapes of its own
    percent: bool = True
    tuned: np.ndarray | None = None  # for voting: each fine-tuning seed's score without it

    def at(self, seeds: Sequence[int]) -> "Sample":
        index = [self.seeds.index(seed) for seed in seeds]
        return replace(self, scores=self.scores[:, index], seeds=tuple(seeds), shapes=None)


@dataclass(frozen=True, slots=True)
class Comparison:
    difference: float
    half_width: float  # of the 95% interval
    p: float  # NaN, as is the interval, where nothing shows how noisy the difference is
    claim: str  # what is compared: METHODS, CHECKPOINTS or SINGLE_RUNS
    counts_test_noise: bool
    limit: float  # the largest possible difference

    @property
    def tested(self) -> bool:
        return not math.isnan(self.p)

    @property
    def significant(self) -> bool:
        return self.p < ALPHA

    @property
    def interval(self) -> tuple[float, float]:
        return max(self.difference - self.half_width, -self.limit), min(self.difference + self.half_width, self.limit)

    def reversed(self) -> "Comparison":
        return replace(self, difference=-self.difference)


class _Term(NamedTuple):
    """A share of the variance of the difference."""

    variance: float
    freedom: float


@lru_cache(maxsize=64)
def _quantile(freedom: float) -> float:
    return float(stdtrit(freedom, 1 - ALPHA / 2))


def interval_of_mean(mean: float, std: float, n: int, percent: bool) -> tuple[float, float]:
    """The 95% t interval. That of a percentage stays between 0 and 100."""
    half = _quantile(n - 1) * std / math.sqrt(n) if n > 1 else math.nan
    return (max(mean - half, 0), min(mean + half, 100)) if percent and 0 <= mean <= 100 else (mean - half, mean + half)


def _variance_of_mean(values: np.ndarray) -> float:
    centred = values - values.sum() / len(values)
    return float(centred @ centred) / (len(values) - 1) / len(values)


def _between_runs(first: np.ndarray, second: np.ndarray, paired: bool) -> list[_Term]:
    """The variance between runs, as in a paired t-test or Welch's. A lone run is taken to vary as the others do."""
    sides = [runs for runs in ([first - second] if paired else [first, second]) if len(runs) > 1]
    variances = [_variance_of_mean(runs) for runs in sides]
    if not (total := sum(variances)):
        return [_Term(0, len(runs) - 1) for runs in sides]
    freedom = 1 / sum(
        (variance / total) ** 2 / (len(runs) - 1) for variance, runs in zip(variances, sides, strict=True)
    )
    if not paired and len(sides) == 1:
        total *= 1 + len(sides[0])
    return [_Term(total, freedom)]


def _interaction(table: np.ndarray) -> float:
    """The run-by-item variance of a (runs, items) table's mean. Both the runs' and the items' variance hold it."""
    runs, items = table.shape
    if runs == 1:
        return 0
    residuals = table - table.mean(0)
    residuals -= residuals.mean(1, keepdims=True)
    return float(np.vdot(residuals, residuals)) / ((runs - 1) * (items - 1) * runs * items)


def _between_items(first: np.ndarray, second: np.ndarray, paired: bool, between_runs: float) -> list[_Term]:
    """What the items of two (runs, items) tables add to the variance between runs."""
    if (items := first.shape[1]) < 2:
        return []
    total = _variance_of_mean(first.sum(0) / len(first) - second.sum(0) / len(second))
    counted = _interaction(first - second) if paired else _interaction(first) + _interaction(second)
    counted = min(counted, between_runs)  # runs that agree by chance have not counted it
    return [_Term(total - counted, items - 1)] if total > counted else []


def _mean(array: np.ndarray, axis: int) -> np.ndarray:
    """`array.mean(axis)`, without a copy where that axis has one entry."""
    return array.squeeze(axis) if array.shape[axis] == 1 else array.mean(axis)


def compare(first: Sample, second: Sample) -> Comparison | None:
    """A two-sided test of the first mean less the second. None where the two have no fold in common."""
    if first.folds and first.seeds != second.seeds:  # folds differ in difficulty, so only shared ones compare
        if not (shared := sorted(set(first.seeds) & set(second.seeds))):
            return None
        first, second = first.at(shared), second.at(shared)
    of_methods = min(len(first.scores), len(second.scores)) >= LEAST_PRETRAININGS
    averaged = 1 if of_methods else 0  # the axis that is not the runs
    paired = not of_methods and first.seeds == second.seeds
    first_runs, second_runs = _mean(first.scores, averaged), _mean(second.scores, averaged)

    terms = _between_runs(first_runs, second_runs, paired)
    between_runs = sum(term.variance for term in terms)
    if of_methods and first.seeds == second.seeds:
        terms += _between_items(first.scores, second.scores, paired, between_runs)
    counts_test_noise, unseen = first.folds and len(first.seeds) > 1, 0.0
    if first.shapes is not None and second.shapes is not None and first.shapes.shape[2] == second.shapes.shape[2]:
        terms += _between_items(_mean(first.shapes, averaged), _mean(second.shapes, averaged), paired, between_runs)
        counts_test_noise = True
        # Models that agree on every test shape can still differ on this share of all shapes, by the exact binomial.
        unseen = 100 * first.percent * (1 - ALPHA ** (1 / first.shapes.shape[2]))

    difference = float(first_runs.sum() / len(first_runs) - second_runs.sum() / len(second_runs))
    claim = METHODS if of_methods else CHECKPOINTS if max(len(first_runs), len(second_runs)) > 1 else SINGLE_RUNS
    if not of_methods and first.tuned is not None and second.tuned is not None:
        # Voting seeds share one fine-tuned model, so all its luck is in their mean.
        known = [runs for runs in (first.tuned, second.tuned) if len(runs) > 1]
        terms += [_Term(float(runs.var(ddof=1)) * 2 / len(known), len(runs) - 1) for runs in known]
        claim = claim if known else SINGLE_RUNS
    limit = 100 if first.percent and abs(difference) <= 100 else math.inf
    variance = sum(term.variance for term in terms)
    if variance < 1e-20:  # equal results are a tie; a difference that never varies is too little to judge by
        if math.isclose(difference, 0, abs_tol=1e-9) and (terms or counts_test_noise):
            return Comparison(0, unseen, 1, claim, counts_test_noise, limit)
        return Comparison(difference, math.nan, math.nan, claim, counts_test_noise, limit)
    # A harmonic mean, as in Cochran and Cox's weighted t. Satterthwaite's rule rejects up to 8% with three seeds.
    freedom = variance / sum(term.variance / term.freedom for term in terms)
    error = math.sqrt(variance)
    p = 2 * float(stdtr(freedom, -abs(difference) / error))
    return Comparison(difference, _quantile(freedom) * error, p, claim, counts_test_noise, limit)


def holm(p_values: Sequence[float], family: int) -> list[float]:
    """Adjusted p-values. Members of the family that were not tested count as p = 1."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate((family - np.arange(len(order))) * np.take(p_values, order))
    return adjusted.clip(max=1).tolist()


@dataclass(eq=False)
class Ranking:
    entries: list[Aggregate]
    baselines: Mapping[Aggregate, Aggregate]  # for each entry, the one that its gain is measured from
    comparisons: dict[tuple[Aggregate, Aggregate], Comparison] = field(default_factory=dict)  # the better one first
    leaders: frozenset[Aggregate] = frozenset()  # those that are significantly behind no other

    @property
    def job(self) -> Job:
        return self.entries[0].group.job

    def between(self, first: Aggregate, second: Aggregate) -> Comparison | None:
        if turned := self.comparisons.get((second, first)):
            return turned.reversed()
        return self.comparisons.get((first, second))

    def is_gain(self, first: Aggregate, second: Aggregate) -> bool:
        return self.baselines.get(first) is second or self.baselines.get(second) is first

    def gain(self, entry: Aggregate) -> Comparison | None:
        return self.between(entry, self.baselines[entry]) if entry in self.baselines else None


def _shape_scores(record: Record, score: Aggregate) -> np.ndarray:
    """Each test shape's share in a score. Whole numbers are predicted classes, and others each shape's own score."""
    per_shape = per_shape_results(record)
    results = np.array(per_shape[f"{score.setting}/{score.selection}"])
    if score.score.unit == "%":
        if results.dtype.kind == "f":
            return 100.0 * results
        labels = np.fromiter(per_shape["labels"], int)
        return 100.0 * (results.reshape(labels.shape) == labels)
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
    if score.group.job.spread == VOTING:
        plain = replace(plain, tuned=np.array(tuned.runs if (tuned := score.before_voting()) else []))
    if plain.folds:
        return plain
    records = {seeds_of(record): record for record in score.group.records}
    try:
        shapes = np.array([[_shape_scores(records[each, seed], score) for seed in seeds] for each in pretrainings])
    except (KeyError, TypeError, ValueError):  # a protocol need not record them; the comparison then says so
        return plain
    return replace(plain, shapes=shapes) if shapes.size else plain


def best_first(entries: Sequence[Aggregate]) -> list[Aggregate]:
    return sorted(entries, key=lambda each: -each.sign * each.mean if each.n else float("inf"))


def rank(entries: Sequence[Aggregate], baselines: Mapping[Aggregate, Aggregate]) -> Ranking:
    """Ranks scores by testing pairs. The leader is picked by its score, so Holm's family is every possible pair."""
    ranking = Ranking(list(entries), baselines)
    scored = best_first([each for each in entries if each.n and each.sign and each.selection == "last"])
    if len(scored) < 2 or scored[0].score.cost:
        return ranking
    leader, *others = scored
    place, samples = {each: at for at, each in enumerate(scored)}, {each: sample(each) for each in scored}
    pairs = list(combinations(scored, 2)) if len(scored) <= MOST_FOR_ALL_PAIRS else [(leader, each) for each in others]
    pairs += [(a, b) if place[a] < place[b] else (b, a) for a, b in baselines.items() if a in place and b in place]
    for one, other in dict.fromkeys(pairs):
        first, second = samples[one], samples[other]
        if first and second and (comparison := compare(first, second)):
            if one.sign * comparison.difference < 0:  # the better mean can lose on the folds that both have finished
                ranking.comparisons[other, one] = comparison.reversed()
            else:
                ranking.comparisons[one, other] = comparison
    tested = {pair: each for pair, each in ranking.comparisons.items() if each.tested}
    adjusted = holm([each.p for each in tested.values()], len(scored) * (len(scored) - 1) // 2) if tested else []
    ranking.comparisons |= {pair: replace(each, p=p) for (pair, each), p in zip(tested.items(), adjusted, strict=True)}
    if all((leader, each) in tested or (each, leader) in tested for each in others):
        ranking.leaders = frozenset(scored) - {b for (_, b), each in ranking.comparisons.items() if each.significant}
    return ranking
