"""The report as GitHub-flavoured Markdown, with every metric."""

import re
from collections.abc import Iterable, Iterator

from harness.report.cells import Cell, depends_on_hardware
from harness.report.document import LEGEND, REFERENCE_TITLE, Report, Results, one_line
from harness.report.frames import unique
from harness.report.tables import Table, Topic

MAX_COLUMNS = 6  # beyond this, each metric gets its own table

# An underscore inside a word is never emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|^[-+=]|(?<=\d)[.)](?= )")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text).strip())


def render_markdown(report: Report) -> str:
    blocks = ["# Results", LEGEND if report.own.sections else escape(report.no_scores), *_results(report.own)]
    blocks += _listing("Skipped records", report.skipped)
    if report.reference.sections:
        blocks += [f"# {REFERENCE_TITLE}", LEGEND, *_results(report.reference)]
    sources = (f"{figure.source} ({figure.method}, {figure.protocol}): {figure.rule}" for figure in report.figures())
    blocks += _listing("Sources of the published figures", sorted(unique(sources)))
    return "\n\n".join(blocks) + "\n"


def _bullets(entries: Iterable[str]) -> str:
    return "\n".join(f"- {escape(entry)}" for entry in entries)


def _listing(title: str, entries: list[str]) -> list[str]:
    return [f"## {title}", _bullets(entries)] if entries else []


def _results(results: Results) -> Iterator[str]:
    for section, topics in results.sections.items():
        yield f"## {escape(section)}"
        for table in (table for topic in topics for table in _tables(topic)):
            yield f"### {escape(table.title)}"
            yield f"Cells: {escape(table.caption)}."
            yield _grid(table)
            if footnotes := table.footnotes():
                yield _bullets(footnotes)
    yield from _listing("Failed jobs", results.failures)


def _tables(topic: Topic) -> list[Table]:
    metrics = topic.metrics
    columns = {(each.dataset, each.setting, each.metric) for each in topic.aggregates}
    if depends_on_hardware(metrics[0]) or len(columns) <= max(MAX_COLUMNS, len(metrics)):
        return [topic.table(metrics)]
    return [topic.table([metric]) for metric in metrics]


def _grid(table: Table) -> str:
    names = [name for name in table.rows[0].labels if any(row.labels[name] for row in table.rows)]
    lines = [[*names, "reading", *(", ".join(filter(None, column)) for column in table.columns)]]
    for row in table.rows:
        labels = row.labels | {"method": str(Cell(row.labels["method"], row.notes))}
        lines += [[*(labels[name] for name in names), str(line.reading), *map(str, line.cells)] for line in row.lines]
    heading, *body = (f"| {' | '.join(map(escape, line))} |" for line in lines)
    return "\n".join([heading, "|---" * len(lines[0]) + "|", *body])
