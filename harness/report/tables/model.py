"""A table before it has a format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase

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

    def all_notes(self) -> list[str]:
        notes = list(self.notes)
        for line in self.lines:
            notes += [*line.notes, *(note for cell in line.cells for note in cell.notes)]
        return notes


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    label_headings: tuple[str, ...]
    columns: Sequence[tuple[str, ...]]  # the parts of each heading
    rows: list[Row]
    remarks: Sequence[str] = ()  # true of the whole table
    marks: dict[str, str] = field(default_factory=dict)  # each note's letter
    quotes_others: bool = False  # whether the whole table has published rows, from which ours must stand out

    @property
    def names_lines(self) -> bool:
        return any(line.name not in ("", "last") for row in self.rows for line in row.lines)

    def marked(self, notes: Notes) -> str:
        return ",".join(sorted((self.marks[note] for note in notes), key=lambda mark: (len(mark), mark)))

    def footnotes(self) -> list[tuple[str, str]]:
        """Letters and texts, of the notes that the rows use."""
        used = {note for row in self.rows for note in row.all_notes()}
        return [(mark, note) for note, mark in self.marks.items() if note in used]

    def with_columns(self, chosen: slice) -> "Table":
        """Without the lines and rows that this empties."""
        rows = [
            replace(row, lines=filled(replace(line, cells=line.cells[chosen]) for line in row.lines))
            for row in self.rows
        ]
        return replace(self, columns=self.columns[chosen], rows=[row for row in rows if row.lines])


def filled(lines: Iterable[Line]) -> list[Line]:
    return [line for line in lines if any(cell.text != ABSENT for cell in line.cells)]


def _letters(index: int) -> str:
    rest, last = divmod(index, len(ascii_lowercase))
    return (_letters(rest - 1) if rest else "") + ascii_lowercase[last]


def lift(parts: Sequence[Cell | Line | Row]) -> Notes:
    """Takes away the notes that all the parts have, and returns them."""
    if not parts or not parts[0].notes:
        return ()
    common = tuple(note for note in parts[0].notes if all(note in part.notes for part in parts))
    for part in parts if common else ():
        part.notes = tuple(note for note in part.notes if note not in common)
    return common


def annotated(table: Table) -> Table:
    """Marks each note once, on the widest part of the table that it is true of. A row's first line has its notes."""
    for row in table.rows:
        for line in row.lines:
            line.notes = lift([cell for cell in line.cells if cell.text != ABSENT])
        if row.lines:
            row.notes, row.lines[0].notes = row.notes + row.lines[0].notes, ()
    remarks = list(table.remarks)
    if shared := lift([row for row in table.rows if not row.published]):
        remarks.append(f"{'Our' if table.quotes_others else 'All'} rows: {'; '.join(shared)}.")
    notes = unique(note for row in table.rows for note in row.all_notes())
    return replace(table, remarks=remarks, marks={note: _letters(index) for index, note in enumerate(notes)})
