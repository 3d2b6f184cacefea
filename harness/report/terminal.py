"""The report as plain text within 100 columns. It shows the metrics that fit; the files hold them all."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.text import Text

from harness.report.cells import ABSENT, Cell
from harness.report.document import LEGEND, REFERENCE_TITLE, Report, Results, one_line
from harness.report.frames import unique
from harness.report.tables import PAPER, Table, TableRow, Topic, row_labels

WIDTH = 100
MAX_ROWS = 24
MAX_LISTED = 10
_GAP = 2
_LONGEST_WORD = 18
_LABEL_WIDTHS = (16, 44)  # narrowest and widest


class _Fit(NamedTuple):
    heading_width: int
    marks_below: bool = False  # note numbers under a cell rather than beside it


_FITS = (_Fit(15), _Fit(13), _Fit(11), _Fit(11, marks_below=True))  # tighter ones only to keep a table in one piece


def render_terminal(report: Report) -> Text:
    """The user's own results come last, where they stay on the screen."""
    parts = []
    if report.reference.sections:
        parts += [Text(REFERENCE_TITLE.upper(), "bold"), *_sections(report.reference), Text("YOUR RESULTS", "bold")]
    parts += _sections(report.own) if report.own.sections else [_paragraph(report.no_scores)]
    if report.own.sections or report.reference.sections:
        parts.append(_paragraph(LEGEND, "dim"))
    for title, entries in (("Failed jobs", report.own.failures), ("Skipped records", report.skipped)):
        if entries:
            parts.append(_listing(title, entries))
    return Text("\n\n").join(parts)


def _wrap(text: str, width: int, indent: str = "") -> str:
    lines = textwrap.wrap(one_line(text), width, subsequent_indent=indent, break_on_hyphens=False)
    return "\n".join(piece for line in lines for piece in chop_cells(line, width))  # some characters are two wide


def _width(text: str) -> int:
    return max(map(cell_len, text.split("\n")))


def _paragraph(text: str, style: str = "") -> Text:
    return Text(_wrap(text, WIDTH), style)


def _listing(title: str, entries: Sequence[str]) -> Text:
    lines = [_wrap(f"- {textwrap.shorten(entry, 4 * WIDTH)}", WIDTH, "  ") for entry in entries[:MAX_LISTED]]
    if len(entries) > MAX_LISTED:
        lines.append(f"and {len(entries) - MAX_LISTED} more in report.md")
    return Text.assemble((title, "bold red"), "\n", "\n".join(lines))


def _sections(results: Results) -> Iterator[Text]:
    for section, topics in results.sections.items():
        yield _paragraph(section, "bold underline")
        yield from (_topic(topic) for topic in topics if not topic.is_breakdown)


def _topic(topic: Topic) -> Text:
    keys = [tuple(row_labels(each).values()) for each in topic.aggregates]
    shown = set(unique(keys)[:MAX_ROWS])
    topic = replace(topic, aggregates=[each for each, key in zip(topic.aggregates, keys, strict=True) if key in shown])

    metrics = topic.metrics
    table = topic.table(metrics[:1])
    grids = _grids(table)
    for count in range(2, len(metrics) + 1):
        wider = topic.table(metrics[:count])
        wider_grids = _grids(wider)
        if len(wider_grids) > 1:
            break
        table, grids = wider, wider_grids

    heading = _paragraph(f"{table.title} ({table.caption})")
    heading.stylize("bold", 0, len(table.title))
    parts = [heading, Text("\n\n".join(grids))]
    if hidden := len(set(keys)) - len(shown):
        parts.append(Text(f"and {hidden} more rows in report.md"))
    if footnotes := table.footnotes():
        parts.append(Text(_flow(footnotes), "dim"))
    return Text("\n").join(parts)


def _flow(notes: Sequence[str]) -> str:
    """Short notes share a line."""
    lines: list[str] = []
    for note in (_wrap(note, WIDTH, "    ") for note in notes):
        if lines and cell_len(f"{lines[-1]}   {note}") <= WIDTH:
            lines[-1] += f"   {note}"
        else:
            lines.append(note)
    return "\n".join(lines)


def _grids(table: Table) -> list[str]:
    """The table, cut between columns into as few pieces as fit."""
    return min((_pieces(table, fit) for fit in _FITS), key=len)


def _pieces(table: Table, fit: _Fit) -> list[str]:
    pieces: list[list[int]] = [[]]
    for index in range(len(table.columns)):
        if pieces[-1] and _room_beside(_columns(table, [*pieces[-1], index], fit)) < _LABEL_WIDTHS[0]:
            pieces.append([])
        pieces[-1].append(index)
    return [_grid(table, _columns(table, piece, fit)) for piece in pieces]


def _columns(table: Table, indices: Sequence[int], fit: _Fit) -> list[list[str]]:
    """The readings' column, unless all are `last`, then those chosen. Each is a heading and an entry per row."""
    by_row = (map("\n".join, zip(*_lines(row, indices, fit), strict=True)) for row in table.rows)
    readings, *bodies = zip(*by_row, strict=True)
    columns = [] if {reading.strip() for reading in readings} == {"last"} else [["", *readings]]
    for index, body in zip(indices, bodies, strict=True):
        width = max(fit.heading_width, *map(_width, body))
        columns.append(["\n".join(_wrap_name(part, width) for part in table.columns[index]), *body])
    return columns


def _lines(row: TableRow, indices: Sequence[int], fit: _Fit) -> list[list[str]]:
    """An unusual n goes under our readings rather than beside each, to keep the columns narrow."""
    ours: list[list[str]] = []
    paper: list[list[str]] = []
    for line in row.lines:
        cells = [line.cells[index] for index in indices]
        if line.reading.text == PAPER and all(cell.text == ABSENT for cell in cells):
            continue
        lines = paper if line.reading.text == PAPER else ours
        beside = (Cell(cell.text, () if fit.marks_below else cell.notes) for cell in cells)
        lines.append([str(line.reading), *(one_line(str(cell)) for cell in beside)])
        if fit.marks_below:
            lines.append(["", *(str(Cell("", cell.notes)).strip() for cell in cells)])
    counts = [", ".join(unique(filter(None, (line.cells[index].count for line in row.lines)))) for index in indices]
    return [line for line in (*ours, ["", *counts], *paper) if any(line)]


def _wrap_name(name: str, width: int) -> str:
    """Breaks after a hyphen or underscore, and inside a word only if it is very long."""
    words = re.findall(r"[^-_ ]*[-_ ]|[^-_ ]+", one_line(name))
    lines = [""]
    for word in (piece for whole in words for piece in chop_cells(whole, _LONGEST_WORD)):
        if lines[-1] and cell_len(lines[-1] + word) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(lines)


def _room_beside(columns: Sequence[Sequence[str]]) -> int:
    return WIDTH - sum(max(map(_width, column)) + _GAP for column in columns)


def _grid(table: Table, columns: Sequence[Sequence[str]]) -> str:
    narrowest, widest = _LABEL_WIDTHS
    width = max(narrowest, min(widest, _room_beside(columns)))
    labels = [""]
    for row in table.rows:
        method, *details = filter(None, row.labels.values())
        labels.append(_wrap(str(Cell(f"{method} ({', '.join(details)})", row.notes)), width, " "))
    # Padded by rich's measure of width, which counts wide characters as a terminal does.
    widths = [max(map(_width, column)) for column in (labels, *columns)]
    heading, *rows = zip(labels, *columns, strict=True)
    lines = (
        (" " * _GAP).join(map(set_cell_size, line, widths)).rstrip()
        for entries in (heading, ["─" * width for width in widths], *rows)
        for line in zip_longest(*(entry.split("\n") for entry in entries), fillvalue="")
    )
    return "\n".join(lines)
