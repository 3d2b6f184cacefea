"""The tables of ablations and grids."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from harness.plugins.published import Ablation
from harness.report.comparisons import Sweep
from harness.report.tables import scores
from harness.report.tables.model import ABSENT, Cell, Line, Row, Table, annotated, lift
from harness.report.tables.scores import Checks, Placed
from harness.report.words import grouped, joined, natural_order
from harness.words import name_a_few


def _ablation_table(sweep: Sweep, ablation: Ablation, placed: list[Placed], checks: Checks, caption: str) -> Table:
    """An ablation's table. As in the papers, each variant takes one line, so its readings are columns."""
    by_label = {sweep.rows[each.score.group]: each for each in placed}
    printed = {row.label: Cell() if row.mean is None else Cell(str(row.mean)) for row in ablation.rows}
    printed |= {label: Cell() for label in by_label if label not in printed}  # rows that its file no longer has
    entries = [by_label.get(label) for label in printed]
    lines = scores.score_lines(entries, scores.usual_counts(placed), checks)
    lines = [Line("paper", list(printed.values())) if line.name == "paper" else line for line in lines]
    shared = tuple(note for line in lines for note in lift([cell for cell in line.cells if cell.text != ABSENT]))
    rows = []
    for label, entry, score, *rest in zip(printed, entries, *(line.cells for line in lines), strict=True):
        name, first = (entry.row[-1], score) if entry else (label, Cell("no score"))
        rows.append(Row((name,), [Line("", [first, *rest])], notes=shared))
    job = sweep.first.job
    subject = joined(job.method, job.backbone, *sweep.context(sweep.first), job.protocol, *placed[0].column)
    caption = f"{subject}. {scores.spread_caption(placed)}{scores.tests_caption(placed)} {caption}"
    for check in list(checks.values())[:1]:
        caption += f" Published rows: {check.figure.source}. A gap is our change less the paper's."
    remarks, columns = [ablation.note] if checks and ablation.note else [], [(line.name,) for line in lines]
    return annotated(Table(f"{ablation.name}: {ablation.title}", caption, ("setting",), columns, rows, remarks))


def _winners(sweep: Sweep) -> Iterator[str]:
    """Names a grid's best point on each dataset. As in `sweep`, that is the finished one with the best mean score."""
    ranked = (each for each in sweep.scores if each.sign)
    for dataset, own in grouped(ranked, lambda each: each.column.dataset).items():
        points, columns = grouped(own, lambda each: sweep.rows[each.group]), {each.column for each in own}
        means = {
            point: fmean(each.sign * each.mean for each in found)
            for point, found in points.items()
            if {each.column for each in found if each.is_complete} == columns
        }
        if means:
            winner, *tied = sorted(point for point, mean in means.items() if math.isclose(mean, max(means.values())))
            is_clear = all(sweep.rankings[each].leaders == {each} for each in points[winner])
            doubt = "" if is_clear else ", though not significantly ahead of all"
            yield f"Winner on {dataset}: {winner}" + (f", tied with {'; '.join(tied)}." if tied else f"{doubt}.")
        if unfinished := sorted(points.keys() - means.keys()):
            yield f"Cannot win on {dataset}, as some jobs have no score: {name_a_few(unfinished, separator='; ')}."


def sweep_table(sweep: Sweep, checks: Checks) -> Table:
    placed, job = [], sweep.first.job
    for each, group in ((each, each.group) for each in sweep.scores):
        labels = [sweep.rows[group]]
        if not sweep.ablation:  # a point is its settings, as a command line gives them
            pairs = (word.partition("=") for word in shlex.split(labels[0]))
            point = {key.removeprefix(f"{job.method}."): value for key, _, value in pairs}
            labels = [point.get(key, "") for key in sweep.keys]
        labels[-1] += " (default)" * (group in sweep.defaults)
        row, stated = (joined(*sweep.context(group)), *labels), [*sweep.changes(group), *group.variant]
        placed.append(Placed(each, row, each.column, sweep.rankings[each], stated))
    caption = "On the test set." if job.split == "test" else "On validation shapes."
    caption += " Changes are from the default." * bool(sweep.defaults)
    if sweep.ablation:
        return _ablation_table(sweep, sweep.ablation, placed, checks, caption)
    table = scores.score_table(sorted(placed, key=lambda each: natural_order(str(each.row))), {}, caption)
    title = f"Grid of {job.method} on {job.backbone}, {table.title}"
    return replace(table, title=title, label_headings=tuple(sweep.keys), remarks=[*_winners(sweep), *table.remarks])
