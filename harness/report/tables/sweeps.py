"""The tables of ablations and grids."""

import re
from collections.abc import Mapping

from harness.plugins.published import Ablation
from harness.report.aggregates import Aggregate
from harness.report.statistics.ranking import best_first
from harness.report.sweeps import Sweep
from harness.report.tables import cells
from harness.report.tables.leaderboards import score_lines
from harness.report.tables.model import Cell, Line, Row, Table, annotated, filled, lift
from harness.report.verdicts import Check
from harness.report.words import grouped, listed, natural_order, unique


def _caption(sweep: Sweep, usual: cells.Counts) -> str:
    scored = "On the test set." if sweep.first.scope.split == "test" else "On validation shapes."
    tests = cells.tests_caption(each for own in unique(sweep.rankings.values()) for each in own.comparisons.values())
    change = "Changes are from the default." * bool(sweep.defaults)
    return " ".join(filter(None, [scored, cells.spread_caption(usual), change, tests]))


def _ablation_table(sweep: Sweep, ablation: Ablation, checks: Mapping[Aggregate, Check]) -> Table:
    """The lines of the other tables are columns here, as the papers give each setting one row."""
    usual, first, context = cells.usual_counts(sweep.scores), sweep.scores[0], sweep.context(sweep.first)
    by_label = {sweep.rows[each.group]: each for each in sweep.scores}
    printed = dict.fromkeys(by_label.keys() - {row.label for row in ablation.rows}, Cell())
    printed = {
        row.label: Cell() if row.mean is None else Cell(f"{row.mean:g}" if row.mean % 1 else f"{row.mean:.1f}")
        for row in ablation.rows
    } | printed
    entries = [by_label.get(label) for label in printed]
    stated = [*context, *(text for group in sweep.rows for text in sweep.changes(group))]
    lines = score_lines(entries, sweep.rankings, usual, checks, stated, "change")
    lines = [Line(line.name, list(printed.values())) if line.name == "paper" else line for line in lines]
    shared = [
        note for line in lines for note in lift([own for own, ran in zip(line.cells, entries, strict=True) if ran])
    ]
    rows = []
    for label, entry, score, *others in zip(printed, entries, *(line.cells for line in lines), strict=True):
        name = f"{label} (default)" if entry and entry.group in sweep.defaults else label
        rows.append(Row((name,), [Line("", [score if entry else Cell("no score"), *others])], notes=tuple(shared)))
    job = first.group.job
    subject = listed(job.method, job.backbone, *context, job.protocol, *first.column)
    source = next((f" Published rows: {check.figure.source}." for check in checks.values()), "")
    caption = f"{subject}. {_caption(sweep, usual)}{source}"
    remarks, columns = [ablation.note] if checks and ablation.note else [], [(line.name,) for line in lines]
    return annotated(Table(f"{ablation.name}: {ablation.title}", caption, ("setting",), columns, rows, remarks))


def _grid_table(sweep: Sweep) -> Table:
    columns, usual = cells.ordered_columns(sweep.scores), cells.usual_counts(sweep.scores)
    points = grouped(sweep.scores, lambda each: (sweep.rows[each.group], listed(*sweep.context(each.group))))
    contexts, rows = unique(context for _, context in points), []
    for point, context in sorted(points, key=lambda key: natural_order(str(key[::-1]))):
        own = {each.column: each for each in points[point, context]}
        entries, group = [own.get(column) for column in columns], points[point, context][0].group
        lines = score_lines(entries, sweep.rankings, usual, {}, [*sweep.changes(group), *group.variant], "change")
        *leading, final = re.split(r"(?:^| )[\w.-]+=", point, maxsplit=len(sweep.keys))[1:]
        labels = (*leading, final + " (default)" * (group in sweep.defaults))
        rows.append(Row(labels, filled(lines), block=context * (len(contexts) > 1)))
    job = sweep.first.job
    title, headings = cells.headings(job.stage, columns, sweep.scores)
    remarks = []
    for column, entries_of in grouped(
        (each for each in sweep.scores if each.n and each.sign), lambda e: e.column
    ).items():
        winner = best_first(entries_of)[0]
        lead = "" if sweep.rankings[winner].leaders == {winner} else ", though not significantly ahead of every other"
        remarks.append(f"Winner on {listed(*column[:2])}: {sweep.rows[winner.group]}{lead}.")
    title = f"Grid of {listed(f'{job.method} on {job.backbone}', *contexts * (len(contexts) == 1))}, {title}"
    return annotated(Table(title, _caption(sweep, usual), tuple(sweep.keys), headings, rows, remarks))


def sweep_table(sweep: Sweep, checks: Mapping[Aggregate, Check]) -> Table:
    return _ablation_table(sweep, sweep.ablation, checks) if sweep.ablation else _grid_table(sweep)
