"""Ranks scores that were measured alike, as one family of tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from harness.report.aggregates import Aggregate
from harness.report.metrics import direction, is_cost
from harness.report.statistics.inference import Comparison, compare, holm
from harness.report.statistics.samples import sample

MOST_FOR_ALL_PAIRS = 8  # with more entries, each meets only the leader and the baseline


@dataclass(frozen=True)
class Ranking:
    entries: list[Aggregate]
    baseline: Aggregate | None = None  # the entry that gains are measured from
    comparisons: dict[tuple[Aggregate, Aggregate], Comparison] = field(default_factory=dict)  # the better one first
    leaders: frozenset[Aggregate] = frozenset()  # the best, and those that are significantly behind none

    def between(self, first: Aggregate, second: Aggregate) -> Comparison | None:
        if turned := self.comparisons.get((second, first)):
            return turned.reversed()
        return self.comparisons.get((first, second))

    def gain(self, entry: Aggregate) -> Comparison | None:
        return self.between(entry, self.baseline) if self.baseline else None


def _pairs(ordered: list[Aggregate], baseline: Aggregate | None) -> list[tuple[Aggregate, Aggregate]]:
    if len(ordered) <= MOST_FOR_ALL_PAIRS:
        return list(combinations(ordered, 2))
    leader, *others = ordered
    pairs = [(leader, each) for each in others]
    if baseline in others:
        at = others.index(baseline)
        pairs += [(each, others[at]) for each in others[:at]] + [(others[at], each) for each in others[at + 1 :]]
    return pairs


def rank(entries: Sequence[Aggregate], baseline: Aggregate | None = None) -> Ranking:
    """The leader is picked by its score, so Holm's family is every pair, even where only some are tested."""
    scored = [each for each in entries if each.n and each.selection == "last" and not is_cost(each.metric)]
    if len(scored) < 2:
        return Ranking(list(entries), baseline)
    scored.sort(key=lambda each: -direction(each.metric) * each.mean)
    leader, *others = scored
    samples = {each: sample(each) for each in scored}
    tested = {}
    for better, worse in _pairs(scored, baseline):
        first, second = samples[better], samples[worse]
        if first and second and (comparison := compare(first, second)):
            tested[better, worse] = comparison
    if not tested:
        return Ranking(list(entries), baseline)
    adjusted = holm([each.p for each in tested.values()], len(scored) * (len(scored) - 1) // 2)
    comparisons = {pair: replace(each, p=p) for (pair, each), p in zip(tested.items(), adjusted, strict=True)}
    leaders: list[Aggregate] = []
    if all((leader, each) in comparisons for each in others):
        beaten = {worse for (_, worse), comparison in comparisons.items() if comparison.significant}
        leaders = [each for each in scored if each not in beaten]
    return Ranking(list(entries), baseline, comparisons, frozenset(leaders))
