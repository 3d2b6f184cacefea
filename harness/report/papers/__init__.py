"""Tables as a file lays them out: the papers' own, in this folder, and a user's. Also facts about the benchmarks."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from harness.plugins.published import Entry, Figure, Published, reading
from harness.report.loading import published
from harness.runs.records import Selection

FOLDER = Path(__file__).parent
BENCHMARKS = FOLDER / "benchmarks.toml"
LATEX_KEY = r"^[A-Za-z0-9_:./+-]*$"


class ColumnSpec(Entry):
    heading: str
    protocol: str
    dataset: str
    setting: str | None = None  # None takes any
    metric: str = "accuracy"
    selection: Selection = "last"

    def fits(self, protocol: str | None, dataset: str, setting: str, metric: str, selection: str) -> bool:
        own = self.protocol, self.dataset, self.metric, self.selection
        return own == (protocol, dataset, metric, selection) and self.setting in (None, setting)

    def figure(self, source: Published, backbone: str) -> Figure | None:
        return next((f for f in source.figures if backbone in ("", f.backbone) and self.fits(*f.subject[1:])), None)


class RowSpec(Entry):
    name: str
    values: tuple[str | int | float, ...] = ()  # typed in, one a column; text keeps the paper's digits
    method: str = ""  # in place of values
    backbone: str = ""
    note: str = ""


class TableSpec(Entry):
    columns: tuple[ColumnSpec, ...] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _columns_inherit(cls, table: dict[str, Any]) -> dict[str, Any]:
        shared = {key: table[key] for key in ColumnSpec.model_fields if key in table}
        columns = [shared | column for column in table.get("columns", ())]
        return {key: table[key] for key in table.keys() - shared} | {"columns": columns}


class OwnRow(RowSpec):
    """A row of a user's table. The keys from `pretrain_data` on choose among a method's runs."""

    ours: bool = False
    cite: str = Field(default="", pattern=LATEX_KEY)
    published: bool = False  # whether it shows the method's published figures, not its runs
    pretrain_data: str = ""
    precision: str = ""
    like: str = ""  # for a control: the method whose network it copies
    tag: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)


class OwnTable(TableSpec):
    label: str = Field(pattern=LATEX_KEY, min_length=1)
    caption: str = ""
    results: str | tuple[str, ...] = "results"  # relative to the file
    preset: str = ""
    split: Literal["test", "val"] = "test"
    rows: tuple[OwnRow, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _rows_are_whole(self) -> Self:
        for row in self.rows:
            if len(row.values) != (0 if row.method else len(self.columns)):
                raise ValueError(f"row {row.name!r} needs either a method, or values with one entry for each column")
        return self


class PrintedTable(TableSpec):
    where: str
    title: str
    rule: str  # how the paper's own figures were chosen
    notes: tuple[str, ...] = ()
    rows: tuple[RowSpec, ...]  # a method's figures are in its own file


class Paper(Entry):
    name: str
    citation: str
    tables: tuple[PrintedTable, ...]


class Overlap(Entry):
    dataset: str
    pretrain_data: str | None = None  # None where it holds whatever the pretraining
    note: str


class Benchmarks(Entry):
    accepted: tuple[str, ...]  # patterns of differences that leave any verdict standing
    names: dict[str, str]  # as they are displayed
    overlaps: tuple[Overlap, ...]


@cache
def benchmarks() -> Benchmarks:
    with reading(BENCHMARKS) as content:
        return Benchmarks.model_validate(content)


@cache
def papers() -> list[Paper]:
    found = []
    for path in sorted(set(FOLDER.glob("*.toml")) - {BENCHMARKS}):
        with reading(path) as content:
            found.append(Paper.model_validate(content))
    return found


@cache
def rivals(method: str, subject: tuple[str, ...], mean: float) -> dict[str, float]:
    """The other figures that the papers' tables give for the same task, by their names."""
    found, own_name = {}, method.replace("-", "")
    for table in (table for paper in papers() for table in paper.tables):
        for index, column in enumerate(table.columns):
            for row in table.rows if column.fits(*subject[1:]) else ():
                figure = column.figure(published(row.method), row.backbone) if row.method else None
                typed = re.match(r"[\d.]+", str(row.values[index])) if row.values else None
                value = figure.mean if figure else typed and float(typed[0])
                is_own = row.method == method or row.name.lower().replace("-", "").startswith(own_name)
                if value and not (is_own and value == mean):
                    found[f"{row.name}'s published figure"] = value
    return found
