"""The papers' tables as they are printed, and what is known of the benchmarks, read from the files in this folder."""

from functools import cache
from pathlib import Path

from harness.plugins.published import Entry, reading
from harness.runs.records import Selection

FOLDER = Path(__file__).parent
REMARKS = FOLDER / "remarks.toml"


class PrintedColumn(Entry):
    heading: str
    dataset: str
    setting: str | None = None  # None takes any
    metric: str = "accuracy"
    divisor: float = 1  # from the metric's unit to the table's


class PrintedRow(Entry):
    name: str
    values: tuple[str, ...] = ()  # one a column, with the paper's digits
    method: str = ""  # in place of values: they are in that method's file, and our runs of it follow the row
    backbone: str = ""
    note: str = ""


class PrintedTable(Entry):
    where: str
    title: str
    protocol: str
    selection: Selection
    rule: str  # how the paper's own figures were chosen
    notes: tuple[str, ...] = ()
    columns: tuple[PrintedColumn, ...]
    rows: tuple[PrintedRow, ...]


class Paper(Entry):
    name: str
    citation: str
    tables: tuple[PrintedTable, ...]


class Overlap(Entry):
    dataset: str
    pretrain_data: str | None = None  # None where it holds whatever the pretraining
    note: str


class Remarks(Entry):
    accepted: tuple[str, ...]  # patterns of differences that leave any verdict standing
    overlaps: tuple[Overlap, ...]


@cache
def remarks() -> Remarks:
    with reading(REMARKS) as content:
        return Remarks.model_validate(content)


@cache
def papers() -> list[Paper]:
    found = []
    for path in sorted(set(FOLDER.glob("*.toml")) - {REMARKS}):
        with reading(path) as content:
            found.append(Paper.model_validate(content))
    return found
