"""What a table says of one score: its readings, its n, its tests and its notes."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from harness.plugins.published import Figure
from harness.report.aggregates import PRETRAINING_RUNS, Aggregate, Column
from harness.report.papers import remarks
from harness.report.statistics.inference import CHECKPOINTS, METHODS, SINGLE_RUNS, Comparison
from harness.report.tables.model import ABSENT, Cell, Line, Notes
from harness.report.verdicts import Check
from harness.report.words import counted, listed, natural_order, number, signed, unique

Count = tuple[int, str]  # such as 10 folds
Counts = Mapping[str, Count]  # by setting
Entries = Sequence[Aggregate | None]  # a row's, by column

NO_DIRECTION = 'not ranked, as its metric has no direction: declare Protocol.metrics = {"name": Metric("lower", "mm")}'
CLAIMS = {
    METHODS: "compare methods, over three or more pretrainings each",
    CHECKPOINTS: "compare checkpoints, not methods",
    SINGLE_RUNS: "compare single runs, not methods",
}


def line(name: str, entries: Entries, make: Callable[[Aggregate], Cell | None]) -> Line:
    return Line(name, [(each and make(each)) or Cell() for each in entries])


def usual_counts(scores: Iterable[Aggregate]) -> Counts:
    """What the caption says that ± is over. Cells that differ say so themselves."""
    seen: dict[str, Counter[Count]] = defaultdict(Counter)
    for each in scores:
        seen[each.setting][each.group.planned_n, each.group.spread] += 1
    commonest_first = sorted(seen.items(), key=lambda item: -item[1].total())
    return {setting: max(own, key=lambda count: (own[count], count)) for setting, own in commonest_first}


def spread_caption(counts: Counts) -> str:
    [(usual, _)] = Counter(counts.values()).most_common(1)
    exceptions = listed(*(f"{setting}: {counted(*count)}" for setting, count in counts.items() if count != usual))
    rule = f"Mean ± sd over {counted(*usual)}" if usual[0] > 1 else "One run each"
    return f"{rule} ({exceptions})." if exceptions else f"{rule}."


def count_cell(each: Aggregate, usual: Counts) -> Cell | None:
    group = each.group
    is_usual = each.n == group.planned_n and (each.n, group.spread) == usual[each.setting]
    return None if is_usual else Cell(group.count(each.n))


def estimate(each: Aggregate, divisor: float = 1) -> str:
    if each.n == 0:
        return "failed" if each.group.failed_jobs else ABSENT
    mean = each.mean / divisor
    return number(mean) if math.isnan(each.std) else f"{number(mean)} ± {number(each.std / divisor, mean)}"


def run_notes(each: Aggregate, stated: Collection[str] = ()) -> Notes:
    """Its differences from the papers' conditions and its data's known overlaps, but for those `stated` in a label."""
    group, job = each.group, each.group.job
    notes = [str(each) for each in group.differences if str(each) not in stated]
    notes += group.cautions + [NO_DIRECTION] * (not each.sign and not each.score.cost)
    if group.spread == PRETRAINING_RUNS and len(each.values) < group.planned_jobs:
        notes.append(f"only {len(each.values)} of {group.planned_jobs} jobs finished")
    for overlap in () if each.score.cost else remarks().overlaps:
        pretrained_on = None if job.control else job.pretrain_data
        if overlap.dataset == job.dataset and overlap.pretrain_data in (None, pretrained_on):
            notes.append(overlap.note)
    return tuple(unique(notes))


def score_cell(each: Aggregate, stated: Collection[str] = (), bold: bool = False) -> Cell:
    return Cell(estimate(each), bold=bold, notes=run_notes(each, stated), score=each)


def best_cell(each: Aggregate) -> Cell | None:
    """With what choosing on the test set added."""
    if not (best := each.read("best")) or (added := best.selection_gain()) is None:
        return None
    aside = f"({signed(added, best.mean)})"
    return Cell(estimate(best), aside, brief=f"{number(best.mean)} {aside}")


def interval(comparison: Comparison, like: float) -> str:
    low, high = comparison.interval
    return f"({number(low, like)}, {number(high, like)})"


def difference_cell(comparison: Comparison | None, like: float) -> Cell | None:
    if comparison is None:
        return None
    return Cell(signed(comparison.difference, like) + "*" * comparison.significant, aside=interval(comparison, like))


def figure_text(figure: Figure, divisor: float = 1) -> str:
    """With the digits that the paper prints."""
    values = [value / divisor for value in (figure.mean, figure.std) if value is not None]
    return " ± ".join(number(each, like=values[0]) if round(each, 1) == each else f"{each:g}" for each in values)


def paper_check(each: Aggregate, checks: Mapping[Aggregate, Check]) -> Check | None:
    """Of whichever reading the paper prints."""
    return checks.get(each.read("best") or each) or checks.get(each.read("last") or each)


def gap_text(check: Check, divisor: float = 1) -> str:
    return "n/a" if math.isnan(check.gap) else signed(check.gap / divisor, check.figure.mean / divisor)


def paper_lines(entries: Entries, checks: Mapping[Aggregate, Check]) -> list[Line]:
    found = [each and paper_check(each, checks) for each in entries]
    figures = [
        Cell(figure_text(each.figure), notes=(each.figure.note,) if each.figure.note else ()) if each else Cell()
        for each in found
    ]
    gaps = [Cell(gap_text(each), verdict=each.verdict, notes=each.differences) if each else Cell() for each in found]
    return [Line("paper", figures), Line("gap", gaps)]


def tests_caption(comparisons: Iterable[Comparison]) -> str:
    kinds = Counter((each.claim, each.counts_test_noise) for each in comparisons)
    if not kinds:
        return ""
    claims = unique(claim for (claim, _), _ in kinds.most_common())
    subject = f"Tests {CLAIMS[claims[0]]}" + "".join(f"; some {CLAIMS[claim]}" for claim in claims[1:])
    noise = {counts for _, counts in kinds}
    if noise == {True}:
        return f"{subject}. They count test-set noise."
    return f"{subject}. {'Some' if True in noise else 'They'} lack per-shape results, so omit test-set noise."


def ordered_columns(scores: Iterable[Aggregate]) -> list[Column]:
    """Settings that one job gives keep its order; those of separate jobs sort by name."""
    positions: dict[Column, int] = {}
    for each in scores:
        positions.setdefault(each.column, each.position)
    return sorted(
        positions, key=lambda each: (natural_order(each.dataset), positions[each], natural_order(each.setting))
    )


def headings(
    protocol: str, columns: Sequence[Column], scores: Iterable[Aggregate]
) -> tuple[str, list[tuple[str, ...]]]:
    """A title with what all columns share, and each column's heading with the rest."""
    units = {each.metric: f" ({each.score.unit})" for each in scores if each.score.unit not in ("", "%")}
    columns = [each._replace(metric=each.metric + units.get(each.metric, "")) for each in columns]
    varying = [index for index in range(len(Column._fields)) if len({column[index] for column in columns}) > 1]
    varying = varying or [Column._fields.index("metric")]
    shared = ", ".join(part for index, part in enumerate(columns[0]) if part and index not in varying)
    return f"{protocol}: {shared}" if shared else protocol, [tuple(each[i] for i in varying) for each in columns]
