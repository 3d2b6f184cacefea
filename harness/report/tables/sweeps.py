"""The tables of ablations and grids."""

import re
from dataclasses import replace

from harness.plugins.published import Ablation
from harness.report.comparisons import Sweep
from harness.report.statistics import best_first
from harness.report.tables import scores
from harness.report.tables.model import ABSENT, Cell, Line, Row, Table, annotated, lift
from harness.report.tables.scores import Checks, Placed
from harness.report.words import grouped, listed, natural_order


def _ablation_table(sweep: Sweep, ablation: Ablation, placed: list[Placed], checks: Checks, caption: str) -> Table:
    """The lines of the other tables are columns here, as the papers give each setting one row."""
    by_label = {sweep.rows[each.score.group]: each for each in placed}
    printed = {row.label: Cell() if row.mean is None else Cell(str(row.mean)) for row in ablation.rows}
    printed |= {label: Cell() for label in by_label if label not in printed}  # rows that its file no longer has
    entries = [by_label.get(label) for label in printed]
    lines = scores.score_lines(entries, scores.usual_counts(placed), checks)
    lines = [Line("paper", list(printed.values())) if line.name == "paper" else line for line in lines]
    shared = tuple(note for line in lines for note in lift([cell for cell in line.cells if cell.text != ABSENT]))
    rows = [
        Row(
            (entry.row[-1] if entry else label,),
            [Line("", [score if entry else Cell("no score"), *rest])],
            notes=shared,
        )
        for label, entry, score, *rest in zip(printed, entries, *(line.cells for line in lines), strict=True)
    ]
    job = sweep.first.job
    subject = listed(job.method, job.backbone, *sweep.context(sweep.first), job.protocol, *placed[0].column)
    caption = f"{subject}. {scores.spread_caption(placed)}{scores.tests_caption(placed)} {caption}"
    for check in list(checks.values())[:1]:
        caption += f" Published rows: {check.figure.source}. A gap is our change less the paper's."
    remarks, columns = [ablation.note] if checks and ablation.note else [], [(line.name,) for line in lines]
    return annotated(Table(f"{ablation.name}: {ablation.title}", caption, ("setting",), columns, rows, remarks))


def sweep_table(sweep: Sweep, checks: Checks) -> Table:
    placed, job = [], sweep.first.job
    for each, group in ((each, each.group) for each in sweep.scores):
        label = sweep.rows[group] + " (default)" * (group in sweep.defaults)
        labels = [label] if sweep.ablation else re.split(r"(?:^| )[\w.-]+=", label, maxsplit=len(sweep.keys))[1:]
        row, stated = (listed(*sweep.context(group)), *labels), [*sweep.changes(group), *group.variant]
        placed.append(Placed(each, row, each.column, sweep.rankings[each], stated))
    caption = "On the test set." if job.split == "test" else "On validation shapes."
    caption += " Changes are from the default." * bool(sweep.defaults)
    if sweep.ablation:
        return _ablation_table(sweep, sweep.ablation, placed, checks, caption)
    table, winners = scores.score_table(sorted(placed, key=lambda each: natural_order(str(each.row))), {}, caption), []
    for column, own in grouped((each for each in sweep.scores if each.n and each.sign), lambda e: e.column).items():
        winner = best_first(own)[0]
        doubt = ", though not significantly ahead of every other" * (sweep.rankings[winner].leaders != {winner})
        winners.append(f"Winner on {listed(*column[:2])}: {sweep.rows[winner.group]}{doubt}.")
    title = f"Grid of {job.method} on {job.backbone}, {table.title}"
    return replace(table, title=title, label_headings=tuple(sweep.keys), remarks=[*winners, *table.remarks])
