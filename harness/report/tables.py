"""Lays aggregates out as the papers do: a row per method, a column per dataset and setting.

A `Table` holds plain text. Escaping and fitting it is each renderer's job.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.report.cells import (
    ABSENT,
    Aggregate,
    Cell,
    caption,
    depends_on_hardware,
    our_cell,
    our_notes,
    paper_notes,
    paper_text,
    usual_counts,
)
from harness.report.frames import natural_order, unique

PAPER = "paper"
READINGS = ("last", "best", PAPER)
DEMO_WARNING = ": a demonstration, not comparable with any paper"


@dataclass(frozen=True)
class Line:
    reading: Cell  # one of READINGS
    cells: list[Cell]


@dataclass(frozen=True)
class TableRow:
    labels: dict[str, str]  # method, backbone and whatever else tells the rows apart
    notes: tuple[int, ...]
    lines: list[Line]


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    columns: list[tuple[str, ...]]  # those of dataset, setting and metric that vary
    rows: list[TableRow]
    shared_notes: list[str]  # true of every score in the table
    notes: list[str]  # numbered from 1

    def footnotes(self) -> list[str]:
        shared = [f"All rows: {'; '.join(self.shared_notes)}"] if self.shared_notes else []
        return shared + [f"[{number}] {note}" for number, note in enumerate(self.notes, 1)]


@dataclass(frozen=True)
class Topic:
    """Aggregates that may share a table."""

    section: str
    is_breakdown: bool
    aggregates: list[Aggregate]

    @property
    def metrics(self) -> list[str]:
        """In the order that the protocol gives them, so the first is its headline."""
        return unique(each.metric for each in sorted(self.aggregates, key=lambda each: each.position))

    def table(self, metrics: Iterable[str]) -> Table:
        order = {metric: index for index, metric in enumerate(metrics)}
        return _lay_out([each for each in self.aggregates if each.metric in order], order, self.is_breakdown)


def row_labels(each: Aggregate) -> dict[str, str]:
    labels = {"method": each.method, "backbone": each.backbone, "variant": each.variant}
    if depends_on_hardware(each.metric):
        labels |= {"dataset": each.dataset, "setting": each.setting, "hardware": each.hardware}
    return labels


def topics(scores: pd.DataFrame) -> list[Topic]:
    """By preset and protocol. Costs get a table of their own, as does each breakdown (a metric with a slash)."""
    grouped = defaultdict(list)
    aggregates: Iterable[Aggregate] = scores.astype(object).itertuples(index=False)  # string columns iterate slowly
    for each in aggregates:
        prefix, slash, _ = each.metric.partition("/")
        breakdown = (prefix, each.dataset, each.setting) if slash else ()
        grouped[each.demo, each.preset, each.protocol, depends_on_hardware(each.metric), breakdown].append(each)
    return [
        Topic(f"Preset {preset}" + (DEMO_WARNING if demo else ""), bool(breakdown), members)
        for (demo, preset, _, _, breakdown), members in sorted(grouped.items())
    ]


def _lay_out(aggregates: Sequence[Aggregate], metric_order: dict[str, int], is_breakdown: bool) -> Table:
    first = aggregates[0]
    in_label = row_labels(first)
    constant = {
        field: getattr(first, field)
        for field in ("dataset", "setting", "metric", "hardware")
        if len({getattr(each, field) for each in aggregates}) == 1 and (field != "hardware" or field in in_label)
    }
    headed_by = [field for field in ("dataset", "setting", "metric") if field not in constant | in_label]
    if not headed_by:
        headed_by = ["metric"]
        del constant["metric"]

    def column(each: Aggregate) -> tuple[str, ...]:
        return tuple(getattr(each, field) for field in headed_by)

    columns = unique(map(column, _in_column_order(aggregates, metric_order, "dataset" not in in_label)))
    counts = usual_counts(aggregates)

    # By row, reading and column: a cell and its notes.
    grid: dict[Any, dict[str, dict[Any, tuple[Cell, list[str]]]]] = defaultdict(lambda: defaultdict(dict))
    for each in aggregates:
        row = grid[tuple((name, text) for name, text in row_labels(each).items() if name not in constant)]
        row[each.selection][column(each)] = (our_cell(each, counts), our_notes(each, counts))
        if each.figure:
            row[PAPER][column(each)] = (Cell(paper_text(each)), paper_notes(each))

    numbers: dict[str, int] = {}

    def numbered(notes: Iterable[str], *stated_elsewhere: list[str]) -> tuple[int, ...]:
        remaining = (note for note in notes if not any(note in stated for stated in stated_elsewhere))
        return tuple(sorted({numbers.setdefault(note, len(numbers) + 1) for note in remaining}))

    # Each note is marked once, on the widest part of the table that it is true of.
    of_table = _common(our_notes(each, counts) for each in aggregates)
    rows = []
    for labels, row in grid.items():
        of_row = _common(notes for reading in row if reading != PAPER for _, notes in row[reading].values())
        row_notes = numbered(of_row, of_table)
        lines = []
        for reading in (reading for reading in READINGS if reading in row):
            of_line = _common(notes for _, notes in row[reading].values())
            heading = Cell(reading, numbered(of_line, of_row))
            entries = (row[reading].get(key, (Cell(ABSENT), [])) for key in columns)
            lines.append(
                Line(heading, [Cell(cell.text, numbered(notes, of_line), cell.count) for cell, notes in entries])
            )
        rows.append(TableRow(_without_repeats(dict(labels)), row_notes, lines))

    subject = [text for text in constant.values() if text]
    if is_breakdown:
        subject.append(f"{first.metric.partition('/')[0]} breakdown")
        columns = [(heading[0].partition("/")[2],) for heading in columns]
    title = f"{first.protocol}: {', '.join(subject)}" if subject else first.protocol
    return Table(title, caption(counts), columns, rows, of_table, list(numbers))


def _in_column_order(aggregates: Sequence[Aggregate], metric_order: dict[str, int], by_place: bool) -> list[Aggregate]:
    """Settings that one job gives keep its order; those of separate jobs sort by name."""
    setting_position: dict[str, int] = {}
    for each in aggregates:
        setting_position[each.setting] = min(each.position, setting_position.get(each.setting, each.position))

    def order(each: Aggregate) -> tuple[Any, ...]:
        place = (natural_order(each.dataset), setting_position[each.setting], natural_order(each.setting))
        return (place if by_place else (), metric_order[each.metric])

    return sorted({(each.dataset, each.setting, each.metric): each for each in aggregates}.values(), key=order)


def _without_repeats(labels: dict[str, str]) -> dict[str, str]:
    return labels | {"variant": ""} if labels["variant"] == labels.get("hardware") else labels


def _common(note_lists: Iterable[list[str]]) -> list[str]:
    first, *others = note_lists
    return [note for note in first if all(note in other for other in others)]
