"""The table that leads the report: each method's headline score under each protocol, with its size and its cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from harness.plugins.published import CLAIM_SIGN
from harness.report.aggregates import Column, Group
from harness.report.analysis import Analysis
from harness.report.papers import benchmarks
from harness.report.statistics import Ranking
from harness.report.tables.model import Cell, Row, Table, annotated, filled, lift
from harness.report.tables.scores import Placed, metric_name, ordered_columns, score_rows, spread_caption
from harness.report.variants import SUPERSEDED, setting_labels
from harness.report.words import amount, grouped, joined, number, unique

APART = "under another recipe, code or data than the rest of its block and column, so not comparable with them"
TIME = "pretrain_seconds"
SIZES = {"parameters": "Parameters", "macs": "Multiply-accumulates", TIME: "Pretraining time"}


def _display(name: str) -> str:
    return benchmarks().names.get(name, name)


def _placed(rankings: Sequence[Ranking]) -> Iterator[Placed]:
    """Each score with its row. Large rankings come first, so a method's cell shows the run with the most rivals."""
    sets = unique(each.entries[0].group.pretraining_set for each in rankings if not each.job.control)
    for ranking in sorted(rankings, key=lambda r: (-len(r.entries), len(r.job.overrides), -r.job.requested)):
        first, origin = ranking.entries[0].group, "without pretraining"
        if not first.job.control:
            data, fingerprint = first.pretraining_set
            versions = [version for name, version in sets if name == data and version]
            origin = f"pretrained on {_display(data)}"
            if not fingerprint:
                origin += " (imported)" if versions else ""
            elif len(versions) > 1:
                origin += f" (version {versions.index(fingerprint) + 1})"
        block = joined(_display(first.job.backbone), origin, SUPERSEDED * first.superseded)
        for each, job in ((each, each.group.job) for each in ranking.entries):
            own = {key: v for key, v in job.overrides.items() if key.partition(".")[0] not in ("recipe", job.protocol)}
            changes = list(setting_labels(own).values())
            method, *claim = job.method.partition(CLAIM_SIGN)
            details = joined(job.control_of and f"like {job.control_of}", *changes)
            name = "".join([each.group.published.name or method, *claim]) + f" ({details})" * bool(details)
            yield Placed(each, (block, name), each.column, ranking, changes)


def _size_cell(group: Group, detail: str) -> Cell:
    records = [record for record in group.origins if detail in record.details]
    if not records or (detail == TIME and group.job.control):
        return Cell()
    if detail == TIME:  # times from different machines have no meaningful mean
        places = grouped(
            records, lambda each: each.timed_on or f"{each.hardware}, beside other work or partly elsewhere"
        )
        place = max(places, key=lambda name: (bool(places[name][0].timed_on), len(places[name])))
        value = fmean(float(record.details[TIME]) for record in places[place])
        return Cell(amount("s", value), notes=(f"timed on {place}",), order=value)
    value = fmean(float(record.details[detail]) for record in records)
    size, prefix = next((pair for pair in ((1e9, "G"), (1e6, "M")) if value >= pair[0]), (1e3, "k"))
    return Cell(f"{number(value / size)} {prefix}", order=value)


def _shorten(row: Row) -> None:
    """Drops the gains, each gap without a verdict, and each `best` without a published figure."""
    lines = {line.name: line.cells for line in row.lines}
    for index, figure in enumerate(lines.get("paper", ())):
        if not lines["gap"][index].verdict:
            figure.notes, lines["gap"][index] = figure.notes + lines["gap"][index].notes, Cell()
    for index, cell in enumerate(lines.get("best", ())):
        if not cell.score:
            lines["best"][index] = Cell(cell.text) if "paper" in lines and lines["paper"][index] != Cell() else Cell()
    row.lines = filled(line for line in row.lines if line.name != "gain")


def summary_tables(analysis: Analysis) -> Iterator[Table]:
    """The summary table, or none if the runs are all costs or rows of sweeps."""
    placed, headings = [], dict[Column, tuple[str, ...]]()
    candidates = list(_placed(list(analysis.all_rankings)))
    for protocol, own in grouped(candidates, lambda each: each.score.group.job.stage, ordered=True).items():
        rows_with = Counter(column for column, _ in {(each.column, each.row) for each in own})
        dataset, setting, metric = chosen = max(ordered_columns(own), key=rows_with.__getitem__)
        own = [each._replace(column=Column(protocol, "", "")) for each in own if each.column == chosen]
        largest = {each.row[0]: each.ranking for each in reversed(own)}
        placed += [each if each.ranking is largest[each.row[0]] else each._replace(ranking=None) for each in own]
        metric = metric_name(metric, own[0].score.score.unit)
        headings[own[0].column] = _display(protocol), _display(dataset), setting, metric
    if not placed:
        return
    placed.sort(key=lambda each: (each.row[0], each.score.group.job.control, each.row[1]))
    rows = score_rows(placed, list(headings), analysis.checks)
    apart = {(each.row, each.score) for each in placed if not each.ranking}
    precisions_differ = len({each.score.group.job.precision for each in candidates}) > 1
    titles = [*headings.values(), *((name, "", "", "") for name in SIZES.values())]
    columns: list[list[Cell]] = [[] for _ in titles]  # the cells of our own scores and sizes
    for row in rows:
        _shorten(row)
        scores = [(at, cell, cell.score) for line in row.lines for at, cell in enumerate(line.cells) if cell.score]
        for at, cell, score in scores:
            cell.notes += (APART,) * (((row.block, *row.labels), score) in apart)
            cell.notes += (score.group.job.precision,) * precisions_differ
            columns[at].append(cell)
        group = min((score.group for *_, score in scores), key=lambda group: group.job.per_point)
        for at, detail in enumerate(SIZES, len(headings)):
            for line in row.lines:
                line.cells.append(_size_cell(group, detail) if line is row.lines[0] else Cell())
            columns[at] += [cell for cell in row.lines[0].cells[-1:] if cell != Cell()]
    wide = {"All scores": [cell for own in columns for cell in own if cell.score]}
    wide |= {title[0]: own for title, own in zip(titles, columns, strict=True)}
    remarks = [f"{name}: {'; '.join(notes)}." for name, own in wide.items() if (notes := lift(own))]
    table = Table("Headline scores", spread_caption(placed), ("method",), titles, rows, remarks)
    yield annotated(table.with_columns([at for at, own in enumerate(columns) if own]))
