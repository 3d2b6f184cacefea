"""Lays scores out as a table's rows: each one's readings, its n, its tests, its published figure and its notes."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from harness.plugins.published import Figure
from harness.report.aggregates import PRETRAINING_RUNS, Aggregate, Column
from harness.report.papers import benchmarks
from harness.report.statistics import CHECKPOINTS, METHODS, SINGLE_RUNS, Comparison, Ranking
from harness.report.tables.model import Cell, Line, Notes, Row, Table, annotated
from harness.report.verdicts import Check
from harness.report.words import amount, counted, grouped, joined, natural_order, number, signed, unique

Counts = Mapping[str, tuple[int, str]]  # by setting, such as 10 folds
Checks = Mapping[Aggregate, Check]

NO_DIRECTION = 'not ranked, as its metric has no direction: declare Protocol.metrics = {"name": Metric("lower", "mm")}'
CLAIMS = {
    METHODS: "compare methods, over three or more pretrainings each",
    CHECKPOINTS: "compare checkpoints, not methods",
    SINGLE_RUNS: "compare single runs, not methods",
}


class Placed(NamedTuple):
    """A score, and its place in a table."""

    score: Aggregate
    row: tuple[str, ...]  # the heading of its block, and then its labels
    column: Column
    ranking: Ranking | None = None
    stated: Collection[str] = ()  # differences that the row's heading or labels name, and that need no note


def metric_name(metric: str, unit: str) -> str:
    """A metric's name as a heading. Percentages need no unit, and each time shows its own."""
    name = re.sub("_seconds$", " time", metric) if unit == "s" else metric.removesuffix(f"_{unit.lower()}")
    return name.replace("_", " ").replace("miou", "mIoU") + f" ({unit})" * (unit not in ("", "%", "s", "1/s"))


def estimate(each: Aggregate) -> str:
    return amount(each.score.unit, each.mean, each.std) if each.n else "failed"


def cautions(each: Aggregate) -> list[str]:
    """The notes that every table must show: unfinished jobs, accepted edits, and overlaps with the scored shapes."""
    group, job, notes = each.group, each.group.job, each.group.cautions
    if group.spread == PRETRAINING_RUNS and len(each.values) < group.planned_jobs:
        notes.append(f"only {len(each.values)} of {group.planned_jobs} jobs finished")
    known = (own for own in benchmarks().overlaps if own.dataset == job.dataset and not each.score.cost)
    pretrained_on = None if job.control else job.pretrain_data
    return notes + [own.note for own in known if own.pretrain_data in (None, pretrained_on)]


def run_notes(each: Aggregate, stated: Collection[str] = ()) -> Notes:
    notes = [str(difference) for difference in each.group.differences if str(difference) not in stated]
    return tuple(unique(notes + cautions(each) + [NO_DIRECTION] * (not each.sign and not each.score.cost)))


def difference_cell(test: Comparison, like: float) -> Cell:
    aside = f"({', '.join(number(end, like) for end in test.interval)})" if test.tested else "(no test)"
    return Cell(signed(test.difference, like) + "*" * test.significant, aside)


def figure_cell(figure: Figure, unit: str) -> Cell:
    """A published figure's cell, with the digits that the paper prints."""
    values = [value for value in (figure.mean, figure.std) if value is not None]
    text = " ± ".join(number(each, like=values[0]) if round(each, 1) == each else f"{each:g}" for each in values)
    notes = tuple(filter(None, (figure.note, figure.misprint and f"probably a misprint: {figure.misprint}")))
    return Cell(amount(unit, figure.mean, figure.std) if unit == "s" else text, notes=notes, order=figure.mean)


def paper_check(each: Aggregate, checks: Checks) -> Check | None:
    """The check of whichever reading the paper prints."""
    return checks.get(each.read("best") or each) or checks.get(each.read("last") or each)


def gap_text(check: Check) -> str:
    return "n/a" if math.isnan(check.gap) else amount(check.unit, check.gap, like=check.figure.mean, sign=True)


def unusual_count(each: Aggregate, usual: Counts) -> str:
    """A score's n in words, or nothing if the caption already states it."""
    group = each.group
    return group.count(each.n) * (each.n != group.planned_n or (each.n, group.spread) != usual[each.setting])


def _cells(placed: Placed, usual: Counts, checks: Checks) -> dict[str, Cell]:
    """A score's cells, by the names of their lines."""
    each, ranking = placed.score, placed.ranking
    leads, notes = bool(ranking and each in ranking.leaders), run_notes(each, placed.stated)
    cells: dict[str, Cell] = {}
    cells[each.selection] = Cell(estimate(each), bold=leads, notes=notes, score=each, order=each.mean)
    if (last := each.read("last")) and last is not each:
        cells["last"] = Cell(estimate(last))
    elif (best := each.read("best")) and (added := best.selection_gain()) is not None:
        aside = f"({signed(added, best.mean)})"
        cells["best"] = Cell(estimate(best), aside, brief=f"{number(best.mean)} {aside}")
    if count := unusual_count(each, usual):
        cells["n"] = Cell(count)
    if ranking and (gain := ranking.gain(each)):
        is_gain = ranking.baselines[each].group.job.control > each.group.job.control
        cells["gain" if is_gain else "change"] = difference_cell(gain, each.mean)
    if check := paper_check(each, checks):
        cells["paper"] = figure_cell(check.figure, check.unit)
        cells["gap"] = Cell(gap_text(check), verdict=check.verdict, notes=check.differences)
    return cells


def score_lines(entries: Sequence[Placed | None], usual: Counts, checks: Checks) -> list[Line]:
    cells = [_cells(each, usual, checks) if each else {} for each in entries]
    ranks_by_last = any(each and each.score.selection == "last" for each in entries)
    readings = ("last", "best") if ranks_by_last else ("best", "last")
    names = (name for name in (*readings, "n", "gain", "change", "paper", "gap") if any(name in own for own in cells))
    return [Line(name, [own.get(name) or Cell() for own in cells]) for name in names]


def score_rows(placed: Sequence[Placed], columns: Sequence[Column], checks: Checks) -> list[Row]:
    """A table's rows, in the order of the scores. If several scores fall in one cell, the first is shown."""
    usual, rows = usual_counts(placed), []
    for (block, *labels), own in grouped(placed, lambda each: each.row).items():
        by_column = {each.column: each for each in reversed(own)}
        lines = score_lines([by_column.get(column) for column in columns], usual, checks)
        rows.append(Row(tuple(labels), lines, block=block, method=own[0].score.group.job.method))
    return rows


def usual_counts(placed: Iterable[Placed]) -> Counts:
    """Each setting's commonest n and spread, which the caption states. The commonest setting comes first."""
    seen = grouped((each.score for each in placed), lambda score: score.setting)
    counts = {setting: Counter((s.group.planned_n, s.group.spread) for s in own) for setting, own in seen.items()}
    commonest_first = sorted(counts.items(), key=lambda item: -item[1].total())
    return {setting: max(own, key=lambda count: (own[count], count)) for setting, own in commonest_first}


def spread_caption(placed: Iterable[Placed]) -> str:
    counts = usual_counts(placed)
    [(usual, _)] = Counter(counts.values()).most_common(1)
    exceptions = joined(*(f"{setting}: {counted(*count)}" for setting, count in counts.items() if count != usual))
    rule = f"Mean ± sd over {counted(*usual)}" if usual[0] > 1 else "One run each"
    return f"{rule} ({'mean ± sd for ' * (usual[0] == 1)}{exceptions})." if exceptions else f"{rule}."


def tests_caption(placed: Iterable[Placed]) -> str:
    rankings = unique(each.ranking for each in placed if each.ranking)
    tests = [each for ranking in rankings for each in ranking.comparisons.values() if each.tested]
    if not tests:
        return ""
    claims = [CLAIMS[claim] for claim, _ in Counter(each.claim for each in tests).most_common()]
    noise = {each.counts_test_noise for each in tests}
    lacking = f"{'Some' if True in noise else 'They'} lack per-shape results, so omit test-set noise."
    return f" Tests {'; some '.join(claims)}. {lacking if False in noise else 'They count test-set noise.'}"


def ordered_columns(placed: Iterable[Placed]) -> list[Column]:
    """The scores' columns. Settings that one job gives keep its order; those of separate jobs sort by name."""
    positions = {each.column: each.score.position for each in reversed(list(placed))}
    return sorted(positions, key=lambda at: (natural_order(at.dataset), positions[at], natural_order(at.setting), at))


def score_table(placed: Sequence[Placed], checks: Checks, caption: str = "", subject: str = "") -> Table:
    """A table of scores. Its title has what all columns share, and each column's heading the rest."""
    columns, units = ordered_columns(placed), {each.column.metric: each.score.score.unit for each in placed}
    named = [(*column[:2], metric_name(column.metric, units[column.metric])) for column in columns]
    varying = [index for index, parts in enumerate(zip(*named, strict=True)) if len(set(parts)) > 1] or [2]
    shared = joined(*(part for index, part in enumerate(named[0]) if index not in varying), subject)
    title = ": ".join(filter(None, [placed[0].score.group.job.protocol, shared]))
    errors = unique(each.column.metric for each in placed if each.ranking and each.score.sign < 0)
    direction = f" Lower {joined(*errors)} is better, and so is a negative gain." if errors else ""
    caption = f"{spread_caption(placed)}{tests_caption(placed)}{direction} {caption}".strip()
    headings = [tuple(parts[index] for index in varying) for parts in named]
    return annotated(Table(title, caption, ("method",), headings, score_rows(placed, columns, checks)))
