"""The papers' own tables, with our rows among the published ones."""

from collections.abc import Iterator

from harness.plugins.published import Published, claimed_method
from harness.report.aggregates import Column, aggregates_of
from harness.report.analysis import Analysis
from harness.report.loading import published
from harness.report.papers import PrintedTable, RowSpec, TableSpec, papers
from harness.report.tables.model import ABSENT, Cell, Line, Row, Table, annotated
from harness.report.tables.scores import Placed, figure_cell, score_rows, spread_caption
from harness.report.words import joined, unique
from harness.runs.metrics import usual_metric


def quoted_row(table: TableSpec, row: RowSpec, source: Published) -> Row:
    """A row of figures that are typed in, or that come from a method's file."""
    figures = [column.figure(source, row.backbone) for column in table.columns if row.method]
    quoted = [figure_cell(each, usual_metric(each.metric).unit) if each else Cell() for each in figures]
    line = Line("", quoted or [Cell(str(value) or ABSENT) for value in row.values])
    return Row((row.name,), [line], published=True, notes=(row.note,) * bool(row.note))


def _rows(table: PrintedTable, analysis: Analysis) -> tuple[list[Row], list[Placed]]:
    """A paper's rows and ours, and our scores. Each of our rows follows its method's published one, or comes last."""
    columns, placed = [Column(column.heading, "", "") for column in table.columns], []
    places = {(row.method, row.backbone): at for at, row in enumerate(table.rows)}
    for each in aggregates_of(analysis.main.get(table.columns[0].protocol, [])):
        group, job = each.group, each.group.job
        for spec, column in zip(table.columns, columns, strict=True):
            if spec.fits(*each.subject[1:]):
                at = places.get((claimed_method(job.method), job.backbone), len(table.rows))
                origin = f"pretrained on {job.pretrain_data}" * (at == len(table.rows) and not job.control)
                details = [*group.variant, origin, group.hardware * each.score.cost, each.setting * (not spec.setting)]
                label = f"{job.method} ({joined(job.backbone, *unique(details))})"
                placed.append(Placed(each, (str(at), label), column, stated=group.variant))
    rows = [(at, quoted_row(table, row, published(row.method))) for at, row in enumerate(table.rows) if placed]
    for row in score_rows(placed, columns, analysis.checks):
        rows.append((at := int(row.block), row))
        unwanted = ("paper",) if at < len(table.rows) else ("paper", "gap")  # a gap needs its published row above it
        row.block, row.lines = "", [line for line in row.lines if line.name not in unwanted]
    return [row for _, row in sorted(rows, key=lambda pair: pair[0])], placed


def printed_tables(analysis: Analysis) -> Iterator[Table]:
    """The tables in which we have a row. Demonstrations and validation scores have none."""
    for paper in papers() if analysis.scope.comparable else ():
        for table in paper.tables:
            rows, placed = _rows(table, analysis)
            if placed:
                title, headings = f"{paper.name}, {table.where}: {table.title}", [(c.heading,) for c in table.columns]
                caption = (
                    f"Published rows: {paper.citation}, {table.where}. {table.rule} Our rows: {spread_caption(placed)}"
                )
                yield annotated(Table(title, caption, ("method",), headings, rows, table.notes, quotes_others=True))
