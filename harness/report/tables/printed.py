"""The papers' own tables, with our rows among the published ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from harness.plugins.published import Figure, claimed_method
from harness.report.aggregates import Aggregate, Group
from harness.report.analysis import Analysis
from harness.report.loading import published
from harness.report.papers import Paper, PrintedColumn, PrintedRow, PrintedTable, papers
from harness.report.tables import cells
from harness.report.tables.model import ABSENT, Cell, Line, Row, Table, annotated, filled
from harness.report.verdicts import Check
from harness.report.words import listed

Run = tuple[str, str, str]  # a method, a backbone, and whatever else tells the run apart


def _fits(column: PrintedColumn, dataset: str, setting: str, metric: str) -> bool:
    return (dataset, metric) == (column.dataset, column.metric) and column.setting in (None, setting)


def _our_runs(table: PrintedTable, groups: Sequence[Group]) -> dict[Run, dict[int, Aggregate]]:
    """Their scores by column, in the reading that the paper prints."""
    runs: dict[Run, dict[int, Aggregate]] = defaultdict(dict)
    for each in (each for group in groups for each in group.aggregates.values() if each.selection == table.selection):
        group, scored = each.group, each.column
        for index, column in enumerate(table.columns):
            if _fits(column, *scored):
                machine = group.hardware if each.score.cost and group.hardware not in group.variant else ""
                details = listed(*group.variant, machine, "" if column.setting else each.setting)
                runs[group.job.method, group.job.backbone, details][index] = each
    return runs


def _published_row(table: PrintedTable, row: PrintedRow, figures: Sequence[Figure]) -> Row:
    own = [each for each in figures if (each.method, each.backbone) == (row.method, row.backbone)]

    def quoted(column: PrintedColumn) -> Cell:
        for each in own:
            if each.protocol == table.protocol and _fits(column, each.dataset, each.setting, each.metric):
                return Cell(cells.figure_text(each, column.divisor), notes=(each.note,) if each.note else ())
        return Cell()

    values = [quoted(column) for column in table.columns] if row.method else [Cell(v or ABSENT) for v in row.values]
    return Row((row.name,), [Line("", values)], published=True, notes=(row.note,) if row.note else ())


def _our_row(
    table: PrintedTable,
    run: Run,
    scores: Mapping[int, Aggregate],
    usual: cells.Counts,
    checks: Mapping[Aggregate, Check],
) -> Row:
    other = "last" if table.selection == "best" else "best"
    lines = [Line(name, [Cell() for _ in table.columns]) for name in (table.selection, other, "n", "gap")]
    for index, each in scores.items():
        group, divisor, check = each.group, table.columns[index].divisor, checks.get(each)
        origin = () if group.job.control or check else (f"pretrained on {group.job.pretrain_data}",)
        notes = tuple(note for note in (*cells.run_notes(each), *origin) if note not in group.variant)
        lines[0].cells[index] = Cell(cells.estimate(each, divisor), notes=notes, score=each)
        if second := each.read(other):
            lines[1].cells[index] = Cell(cells.estimate(second, divisor))
        lines[2].cells[index] = cells.count_cell(each, usual) or Cell()
        if check:
            lines[3].cells[index] = Cell(cells.gap_text(check, divisor), verdict=check.verdict, notes=check.differences)
    method, *details = run
    return Row((f"{method} ({listed(*details)})",), filled(lines))


def _table(paper: Paper, table: PrintedTable, analysis: Analysis, figures: Sequence[Figure]) -> Iterator[Table]:
    runs = _our_runs(table, analysis.main.get(table.protocol, []))
    if not runs:
        return
    usual = cells.usual_counts(each for scores in runs.values() for each in scores.values())
    rows = []
    for row in table.rows:
        rows.append(_published_row(table, row, figures))
        followers = [run for run in runs if (claimed_method(run[0]), run[1]) == (row.method, row.backbone)]
        rows += [_our_row(table, run, runs.pop(run), usual, analysis.checks) for run in followers]
    rows += [_our_row(table, run, scores, usual, {}) for run, scores in runs.items()]  # no row here to have a gap to
    caption = f"Published rows: {paper.citation}, {table.where}. {table.rule} Our rows: {cells.spread_caption(usual)}"
    headings = [(column.heading,) for column in table.columns]
    title = f"{paper.name}, {table.where}: {table.title}"
    yield annotated(Table(title, caption, ("method",), headings, rows, table.notes, quotes_others=True))


def printed_tables(analysis: Analysis) -> list[Table]:
    """The tables in which we have a row. Demonstrations and validation scores have none."""
    if not analysis.scope.comparable:
        return []
    quoted = {row.method for paper in papers() for table in paper.tables for row in table.rows}
    figures = [figure for method in quoted for figure in published(method).figures]
    return [each for paper in papers() for table in paper.tables for each in _table(paper, table, analysis, figures)]
