"""The main tables within 100 columns. The findings follow them, so that they stay on the screen."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.text import Text

from harness.report.document import Report, Section
from harness.report.tables.model import Markup, Table
from harness.report.verdicts import ABOVE, BELOW, CONSISTENT, REPRODUCED
from harness.report.words import one_line

WIDTH = 100
MAX_ROWS = 24
MAX_LISTED = 10
LEGEND = (
    "last: the last epoch or mean voting round; ranks go by it, and ● marks the best and all not significantly behind. "
    "best: chosen on the scored shapes, as papers do (what that added). gain: over the untrained control (95% "
    "interval); * p < 0.05 after Holm's correction; undecided: no significant difference. gap: to the paper, by its "
    "reading; ✓ reproduced; ≈ consistent: it fits, but so would a rival's figure or no effect."
)
STYLE = Markup(one_line, marks=" [{}]", bold="{} ●")
_GAP = "  "
_HEADING_WIDTHS = (13, 10)  # at which a heading wraps, in a full table and in a brief one
_LABEL_WIDTHS = (14, 40)  # narrowest and widest
_SIGNS = {REPRODUCED: "✓", CONSISTENT: "≈"}
_COLOURS = {f"{REPRODUCED}|✓": "green", f"{CONSISTENT}|≈": "yellow", ABOVE: "cyan", BELOW: "red"}


def render_terminal(report: Report) -> Text:
    """The report as text. The reference results are printed only while the user has none of their own."""
    own, reference, parts = report.own.sections, report.reference.sections, []
    if reference and own:
        parts += [_paragraph("The reference results that ship with pointssl-bench are in report.html.", "dim")]
    elif reference:
        parts += [Text(report.reference.title.upper(), "bold"), *_sections(reference), Text("YOUR RESULTS", "bold")]
    parts += list(_sections(own)) or [_paragraph(report.no_scores)]
    parts += [_paragraph(LEGEND * bool(own or reference), "dim"), _paragraph(report.own.left_out)]
    parts += [_listing(Text(title, "bold red"), entries) for title, entries in report.problems.items()]
    text = Text("\n\n").join(filter(None, parts))
    for verdict, colour in _COLOURS.items():
        text.highlight_regex(rf"(?<=\d )({verdict})(?!\w)", colour)
    return text


def _wrap(text: str, indent: str = "") -> list[str]:
    lines = textwrap.wrap(one_line(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, WIDTH)]  # some characters are two wide


def _paragraph(text: str, style: str = "", indent: str = "") -> Text:
    return Text("\n".join(_wrap(text, indent)), style)


def _listing(title: Text, entries: Sequence[str]) -> Text:
    lines = [_paragraph(f"- {textwrap.shorten(entry, 5 * WIDTH)}", indent="  ") for entry in entries[:MAX_LISTED]]
    more = [Text(f"and {len(entries) - MAX_LISTED} more in report.md")] * (len(entries) > MAX_LISTED)
    return Text("\n").join([title, *lines, *more])


def _sections(sections: Sequence[Section]) -> Iterator[Text]:
    for section in sections:
        yield _paragraph(section.title, "bold underline")
        yield from (_table(table) for chapter in section.chapters if not chapter.files_only for table in chapter.tables)
        for question, findings in section.answers.items():
            yield _listing(Text(question, "bold"), [f"{subject}: {answer}" for subject, answer in findings])


def _table(whole: Table) -> Text:
    table = replace(whole, rows=whole.rows[:MAX_ROWS])
    pieces = min(map(_pieces, (table, _brief(table)), _HEADING_WIDTHS), key=len)
    grid = Text("\n\n".join(pieces))
    grid.highlight_regex(r"\S+( ± \S+)? ●", "bold")
    grid.highlight_regex(r"\[[a-z,]+\]|\([-+−\d., ]+\)|─+", "dim")
    hidden = len(whole.rows) - len(table.rows)
    lines = [f"and {hidden} more rows in report.md"] * bool(hidden)
    for note in (*table.remarks, *(f"[{mark}] {note}" for mark, note in table.footnotes())):
        if lines and cell_len(joined := f"{lines[-1]}   {one_line(note)}") <= WIDTH:  # short notes share a line
            lines[-1] = joined
        else:
            lines += _wrap(note, "    ")
    parts = [_paragraph(table.title, "bold"), _paragraph(table.caption, "dim"), grid, Text("\n".join(lines), "dim")]
    return Text("\n").join(filter(None, parts))


def _brief(table: Table) -> Table:
    """A narrower copy of a table, without intervals and with signs for its verdicts."""
    table = table.with_columns(range(len(table.columns)))  # a copy
    for line in (line for row in table.rows for line in row.lines):
        line.cells = [
            replace(c, text=c.brief or c.text, aside="", verdict=_SIGNS.get(c.verdict, c.verdict)) for c in line.cells
        ]
    return table


def _pieces(table: Table, heading_width: int) -> list[str]:
    """The table, cut between columns into as few pieces as fit."""
    chosen: list[list[int]] = [[]]
    for index in range(len(table.columns)):
        columns = _columns(table.with_columns([*chosen[-1], index]), heading_width)
        if chosen[-1] and _label_room(columns) < _LABEL_WIDTHS[0]:
            chosen.append([])
        chosen[-1].append(index)
    return [_grid(table.with_columns(own), heading_width) for own in chosen]


def _wrap_name(name: str, width: int) -> list[str]:
    """Breaks after a space, hyphen or underscore, and inside a word only if it is very long."""
    words, lines = re.findall(r"[^-_ ]*[-_ ]|[^-_ ]+", one_line(name)), [""]
    for word in (piece for whole in words for piece in chop_cells(whole, max(width, _HEADING_WIDTHS[0]))):
        if lines[-1] and cell_len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines if line]


def _width(column: Sequence[Sequence[str]]) -> int:
    return max((cell_len(line) for entry in column for line in entry), default=0)


def _label_room(columns: Sequence[Sequence[Sequence[str]]]) -> int:
    return WIDTH - sum(_width(column) + len(_GAP) for column in columns)


def _columns(table: Table, heading_width: int) -> list[list[Sequence[str]]]:
    """Each column but the labels', as the lines of its heading and of each row."""
    rows = [list(zip(*lines, strict=True))[len(row.labels) :] for row, _, lines in table.written(STYLE)]
    columns = zip([*[()] * table.names_lines, *table.columns], zip(*rows, strict=True), strict=True)
    return [
        [[line for part in parts for line in _wrap_name(part, max(heading_width, _width(body)))], *body]
        for parts, body in columns
    ]


def _grid(table: Table, heading_width: int) -> str:
    """A table as aligned text. A row's labels share one column, so that a sweep over many keys still fits."""
    columns, written = _columns(table, heading_width), list(table.written(STYLE))
    names = [table.label_headings, *(lines[0][: len(row.labels)] for row, _, lines in written)]
    room = max(_LABEL_WIDTHS[0], min(_LABEL_WIDTHS[1], _label_room(columns)))
    columns.insert(0, ["\n ".join(_wrap_name(" | ".join(labels), room - 1)).split("\n") for labels in names])
    widths = list(map(_width, columns))
    heading, *bodies = (
        [_GAP.join(map(set_cell_size, line, widths)).rstrip() for line in zip_longest(*entries, fillvalue="")]
        for entries in zip(*columns, strict=True)
    )
    output = [*heading, "─" * (sum(widths) + len(_GAP) * (len(widths) - 1))]
    for (_, block, _), body in zip(written, bodies, strict=True):
        output += _wrap(block and f"{block}:") + body
    return "\n".join(output)
