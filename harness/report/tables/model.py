"""A table before it has a format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase
from typing import NamedTuple

from harness.report.aggregates import Aggregate
from harness.report.words import unique

ABSENT = "–"

Notes = tuple[str, ...]


@dataclass(slots=True)
class Cell:
    text: str = ABSENT
    aside: str = ""  # in smaller type, such as an interval
    brief: str = ""  # stands for the text and the aside where there is no room for them
    verdict: str = ""
    bold: bool = False
    notes: Notes = ()
    score: Aggregate | None = None  # whose runs are behind the cell
    order: float | None = None  # what the page sorts it by, if not by its text


@dataclass(slots=True)
class Line:
    name: str  # such as `last` or `gain`
    cells: list[Cell]
    notes: Notes = ()


@dataclass(slots=True)
class Row:
    labels: tuple[str, ...]
    lines: list[Line]
    published: bool = False
    block: str = ""  # the heading that it stands under
    notes: Notes = ()
    method: str = ""  # whose colour marks it
    cite: str = ""  # a citation key

    def all_notes(self) -> list[str]:
        parts: list[Row | Line | Cell] = [self, *self.lines, *(cell for line in self.lines for cell in line.cells)]
        return [note for part in parts for note in part.notes]


class Markup(NamedTuple):
    """How a text format writes each part of a table. `{}` stands for the part."""

    escape: Callable[[str], str]
    marks: str
    bold: str
    small: str = "{}"
    verdict: str = "{}"
    cite: str = ""
    ours: str = "{}"


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    label_headings: tuple[str, ...]
    columns: Sequence[tuple[str, ...]]  # the parts of each heading
    rows: list[Row]
    remarks: Sequence[str] = ()  # true of the whole table
    marks: dict[str, str] = field(default_factory=dict)  # each note's letter
    quotes_others: bool = False  # whether our rows must stand out from published ones

    @property
    def names_lines(self) -> bool:
        return any(line.name not in ("", "last") for row in self.rows for line in row.lines)

    def marked(self, notes: Notes) -> str:
        return ",".join(sorted((self.marks[note] for note in notes), key=lambda mark: (len(mark), mark)))

    def footnotes(self) -> list[tuple[str, str]]:
        """The letters and texts of the notes that the rows use."""
        used = {note for row in self.rows for note in row.all_notes()}
        return [(mark, note) for note, mark in self.marks.items() if note in used]

    def with_columns(self, chosen: Sequence[int]) -> "Table":
        """The table with only these columns, and without the lines and rows that this empties."""
        rows = []
        for row in self.rows:
            if lines := filled(replace(line, cells=[line.cells[at] for at in chosen]) for line in row.lines):
                rows.append(replace(row, lines=lines))
        return replace(self, columns=[self.columns[at] for at in chosen], rows=rows)

    def written(self, style: Markup) -> Iterator[tuple[Row, str, list[list[str]]]]:
        """For each row: the row, its block's heading if it starts one, and each line's texts, labels first."""

        def marked(text: str, notes: Notes) -> str:
            return text + style.marks.format(self.marked(notes)) if notes else text

        def shown(cell: Cell) -> str:
            text = style.bold.format(style.escape(cell.text)) if cell.bold else style.escape(cell.text)
            text += f" {style.small.format(style.escape(cell.aside))}" if cell.aside else ""
            return marked(f"{text} {style.verdict.format(cell.verdict)}" if cell.verdict else text, cell.notes)

        block, named = "", self.names_lines
        for row in self.rows:
            first, *others = map(style.escape, row.labels)
            first = style.ours.format(first) if self.quotes_others and not row.published else first
            labels, lines = [marked(first + style.cite.format(row.cite) * bool(row.cite), row.notes), *others], []
            for line in row.lines:
                name = marked(line.name and style.small.format(line.name), line.notes)
                lines.append([*labels, *[name] * named, *map(shown, line.cells)])
                labels = [""] * len(labels)
            yield row, style.escape(block := row.block) if row.block != block else "", lines


def filled(lines: Iterable[Line]) -> list[Line]:
    return [line for line in lines if any(cell.text != ABSENT for cell in line.cells)]


def _letters(index: int) -> str:
    rest, last = divmod(index, len(ascii_lowercase))
    return (_letters(rest - 1) if rest else "") + ascii_lowercase[last]


def lift(parts: Sequence[Cell | Line | Row]) -> Notes:
    """Takes away the notes that all the parts have, and returns them."""
    common = tuple(note for note in parts[0].notes if all(note in part.notes for part in parts)) if parts else ()
    for part in parts if common else ():
        part.notes = tuple(note for note in part.notes if note not in common)
    return common


def annotated(table: Table) -> Table:
    """Moves each note to the widest part that it is true of (cell, line, row or table), and gives it a letter."""
    for row in table.rows:
        for line in row.lines:
            line.notes = lift([c for c in line.cells if c.score] or [c for c in line.cells if c.text != ABSENT])
        row.notes, row.lines[0].notes = row.notes + row.lines[0].notes, ()
    ours, remarks = [row for row in table.rows if not row.published], list(table.remarks)
    if shared := lift(ours):
        remarks.append(f"{'All' if len(ours) == len(table.rows) else 'Our'} rows: {'; '.join(shared)}.")
    notes = unique(note for row in table.rows for note in row.all_notes())
    return replace(table, remarks=remarks, marks={note: _letters(index) for index, note in enumerate(notes)})
