"""The report within 100 columns: leaderboards and sweeps, and last, where they stay on the screen, the answers."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.text import Text

from harness.report.document import Report, Section
from harness.report.findings import Finding
from harness.report.tables.model import ABSENT, Cell, Notes, Row, Table
from harness.report.verdicts import ABOVE, BELOW, REPRODUCED
from harness.report.words import one_line

WIDTH = 100
MAX_ROWS = 24
MAX_LISTED = 10
LEGEND = (
    "last: the last epoch or mean voting round; ranks go by it, and ● marks the best and all not significantly "
    "behind. "
    "best: chosen on the test set, as papers do (what that added). gain: over the untrained control (95% interval); "
    "* p < 0.05 after Holm's correction; undecided: no significant difference. "
    "gap: to the paper, by its reading; ✓ reproduced."
)
_GAP = "  "
_HEADING_WIDTHS = {True: 14, False: 9}  # by whether there is room; a heading wraps rather than widen its column more
_LABEL_WIDTHS = (14, 40)  # narrowest and widest
_VERDICT_STYLES = {REPRODUCED: "green", ABOVE: "cyan", BELOW: "red"}
_SHORT_VERDICTS = {REPRODUCED: "✓"}

Entry = list[Text]  # the lines of one row in one column


def render_terminal(report: Report) -> Text:
    """The reference results are printed only while the user has none of their own."""
    own, reference, parts = report.own.sections, report.reference.sections, []
    if reference and own:
        parts += [_paragraph("The reference results that ship with pointssl-bench are in report.html.", "dim")]
    elif reference:
        parts += [Text(report.reference.title.upper(), "bold")]
        parts += [part for section in reference for part in _section(section)]
        parts += [Text("YOUR RESULTS", "bold")]
    parts += [part for section in own for part in _section(section)] or [_paragraph(report.no_scores)]
    parts += [_paragraph(LEGEND, "dim")] if own or reference else []
    parts += [_paragraph(report.own.left_out)] if report.own.left_out else []
    for title, entries in report.problems.items():
        parts.append(_listing(Text(title, "bold red"), [Finding("", entry) for entry in entries]))
    return Text("\n\n").join(parts)


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    lines = textwrap.wrap(one_line(text), width, subsequent_indent=indent, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]  # some characters are two wide


def _paragraph(text: str, style: str = "", indent: str = "") -> Text:
    return Text("\n".join(_wrap(text, WIDTH, indent)), style)


def _listing(title: Text, findings: Sequence[Finding]) -> Text:
    lines = [title]
    for subject, answer in findings[:MAX_LISTED]:
        lines.append(_paragraph(f"- {subject}{': ' * bool(subject)}{textwrap.shorten(answer, 4 * WIDTH)}", indent="  "))
        for verdict, style in _VERDICT_STYLES.items():
            lines[-1].highlight_regex(rf"\d+ {verdict}\b", style)
    if len(findings) > MAX_LISTED:
        lines.append(Text(f"and {len(findings) - MAX_LISTED} more in report.md"))
    return Text("\n").join(lines)


def _section(section: Section) -> Iterator[Text]:
    yield _paragraph(section.title, "bold underline")
    for chapter in section.chapters:
        yield from () if chapter.files_only else map(_table, chapter.tables)
    yield from (_listing(Text(question, "bold"), findings) for question, findings in section.answers.items())


def _table(whole: Table) -> Text:
    table = replace(whole, rows=whole.rows[:MAX_ROWS])
    # Intervals and words give way where that keeps the table in fewer pieces.
    pieces = min((_pieces(table, roomy) for roomy in (True, False)), key=len)
    parts = [_paragraph(table.title, "bold"), _paragraph(table.caption, "dim"), Text("\n\n").join(pieces)]
    if hidden := len(whole.rows) - len(table.rows):
        parts.append(Text(f"and {hidden} more rows in report.md"))
    lines: list[str] = []
    for note in (*table.remarks, *(f"[{mark}] {note}" for mark, note in table.footnotes())):
        if lines and cell_len(joined := f"{lines[-1]}   {one_line(note)}") <= WIDTH:  # short notes share a line
            lines[-1] = joined
        else:
            lines += _wrap(note, WIDTH, "    ")
    return Text("\n").join([*parts, *(Text(line, "dim") for line in lines)])


def _pieces(table: Table, roomy: bool) -> list[Text]:
    """The table, cut between columns into as few pieces as fit."""
    pieces, start, count = [], 0, len(table.columns)
    widths = [_width(_column(table, index, roomy)) + len(_GAP) for index in range(count)]
    room = WIDTH - _LABEL_WIDTHS[0] - sum(_width(column) + len(_GAP) for column in _readings(table))
    while start < count:
        end = start + 1
        while end < count and sum(widths[start : end + 1]) <= room:
            end += 1
        pieces.append(_grid(table.with_columns(slice(start, end)), roomy))
        start = end
    return pieces


def _width(column: Sequence[Entry]) -> int:
    return max((line.cell_len for entry in column for line in entry), default=0)


def _marked(table: Table, text: str, notes: Notes) -> str:
    return f"{text} [{table.marked(notes)}]" if notes else text


def _cell(table: Table, cell: Cell, roomy: bool) -> Text:
    shown = cell.text if roomy else cell.brief or cell.text
    text = Text(f"{shown} ●", "bold") if cell.bold else Text(shown)
    text.append(f" {cell.aside}" if roomy and cell.aside else "", "dim")
    if cell.verdict:
        text.append(
            f" {cell.verdict if roomy else _SHORT_VERDICTS.get(cell.verdict, cell.verdict)}",
            _VERDICT_STYLES[cell.verdict],
        )
    text.append(_marked(table, "", cell.notes), "dim")
    return text


def _wrap_name(name: str, width: int) -> list[str]:
    """Breaks after a hyphen or underscore, and inside a word only if it is very long."""
    words = re.findall(r"[^-_ ]*[-_ ]|[^-_ ]+", one_line(name))
    lines = [""]
    for word in (piece for whole in words for piece in chop_cells(whole, max(width, _HEADING_WIDTHS[True] - 1))):
        if lines[-1] and cell_len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def _column(table: Table, index: int, roomy: bool) -> list[Entry]:
    """Its heading, and an entry for each row."""
    body = [[_cell(table, line.cells[index], roomy) for line in row.lines] for row in table.rows]
    width = max(_HEADING_WIDTHS[roomy], _width(body))
    return [[Text(line) for part in table.columns[index] for line in _wrap_name(part, width)], *body]


def _readings(table: Table) -> list[list[Entry]]:
    """The column of the lines' names, if the table needs one."""
    body = [[Text(_marked(table, line.name, line.notes), "dim") for line in row.lines] for row in table.rows]
    return [[[], *body]] if table.names_lines else []


def _label(table: Table, row: Row) -> str:
    """Several labels share one column, so that a grid of many keys still fits."""
    return _marked(table, " | ".join(label or ABSENT for label in row.labels), row.notes)


def _grid(table: Table, roomy: bool) -> Text:
    columns = [*_readings(table), *(_column(table, index, roomy) for index in range(len(table.columns)))]
    room = WIDTH - sum(_width(column) + len(_GAP) for column in columns)
    names = [" | ".join(table.label_headings), *(_label(table, row) for row in table.rows)]
    width = max(_LABEL_WIDTHS[0], min(_LABEL_WIDTHS[1], room))
    columns.insert(
        0,
        [[Text(" " * bool(index) + line) for index, line in enumerate(_wrap_name(name, width - 1))] for name in names],
    )
    widths = [_width(column) for column in columns]

    def lines(entries: Sequence[Entry]) -> Iterator[Text]:
        for parts in zip_longest(*entries, fillvalue=Text()):
            padded = (Text.assemble(part, " " * (own - part.cell_len)) for part, own in zip(parts, widths, strict=True))
            (line := Text(_GAP).join(padded)).rstrip()
            yield line

    heading, *bodies = zip(*columns, strict=True)
    output, block = [*lines(heading), Text("─" * (sum(widths) + len(_GAP) * (len(widths) - 1)), "dim")], ""
    for row, body in zip(table.rows, bodies, strict=True):
        if row.block != block:
            output.append(_paragraph(f"{(block := row.block)}:", "italic"))
        output += lines(body)
    return Text("\n").join(output)
