"""The test of a difference between two scores, with the noise of the runs and of the finite test set.

Runs are crossed with what they share: test shapes, and between pretrainings also seeds or folds. The variance of the
mean is that between runs, plus what each shared factor adds to it. This is the Obuchowski-Rockette model of studies in
which several readers see the same cases.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
LEAST_PRETRAININGS = 3  # for a claim about methods

METHODS, CHECKPOINTS, SINGLE_RUNS = "methods", "checkpoints", "single runs"


@dataclass(frozen=True)
class Sample:
    scores: np.ndarray  # (pretrainings, seeds)
    seeds: tuple[int, ...]
    shapes: np.ndarray | None = None  # (pretrainings, seeds, test shapes), in the unit of the scores
    folds: bool = False  # each seed has test shapes of its own
    percent: bool = True

    def at(self, seeds: Sequence[int]) -> "Sample":
        index = [self.seeds.index(seed) for seed in seeds]
        return replace(self, scores=self.scores[:, index], seeds=tuple(seeds), shapes=None)


@dataclass(frozen=True, slots=True)
class Comparison:
    difference: float
    half_width: float  # of the 95% interval
    p: float
    claim: str  # what is compared: METHODS, CHECKPOINTS or SINGLE_RUNS
    counts_test_noise: bool

    @property
    def significant(self) -> bool:
        return self.p < ALPHA

    @property
    def interval(self) -> tuple[float, float]:
        return self.difference - self.half_width, self.difference + self.half_width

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
    """A paired t-test, or else Welch's. A single run shows no noise, so is given that of one of the other side."""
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
    """The variance that the runs and the items of a (runs, items) table would both count."""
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
    return array.squeeze(axis) if array.shape[axis] == 1 else array.mean(axis)


def compare(first: Sample, second: Sample) -> Comparison | None:
    """First less second, two-sided. None where nothing shows how noisy the difference is."""
    if first.folds and first.seeds != second.seeds:  # other folds are other problems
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
    variance = sum(term.variance for term in terms)
    if variance < 1e-20:  # equal results are a tie; a difference that never varies is too little to judge by
        is_tie = math.isclose(difference, 0, abs_tol=1e-9) and (terms or counts_test_noise)
        return Comparison(0, unseen, 1, claim, counts_test_noise) if is_tie else None
    # A harmonic mean, as in Cochran and Cox's weighted t. Satterthwaite's rule rejects up to 8% with three seeds.
    freedom = variance / sum(term.variance / term.freedom for term in terms)
    error = math.sqrt(variance)
    p = 2 * float(stdtr(freedom, -abs(difference) / error))
    return Comparison(difference, _quantile(freedom) * error, p, claim, counts_test_noise)


def holm(p_values: Sequence[float], family: int) -> list[float]:
    """Adjusted p-values. Members of the family that were not tested count as p = 1."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate((family - np.arange(len(order))) * np.take(p_values, order))
    return adjusted.clip(max=1).tolist()
