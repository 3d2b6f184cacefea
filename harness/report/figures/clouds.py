"""Shapes with coloured points: a row for each shape, and a column for each colouring."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from harness.exhibits import Cloud, Clouds
from harness.report.figures import captions
from harness.report.figures.canvas import COLUMN_INCHES, LINE_INCHES, PAGE_INCHES, UNASSIGNED, add_legend, blank
from harness.report.figures.spheres import View, view
from harness.report.figures.study import Painting
from harness.report.figures.text import clipped, line_count, wrapped
from harness.report.variants import PALETTE
from harness.report.words import unique

MOST_RUNS = 5
MOST_ROWS = 8
MOST_COLUMNS = 8
TALLEST_ROW_INCHES = 1.15


class Column(NamedTuple):
    run: str
    heading: str
    rows: list[Cloud]

    def repeats(self, other: "Column") -> bool:
        """Whether two columns show the same, up to the rounding of coordinates."""
        return self.heading == other.heading and all(
            own.panels.get(self.heading) == their.panels.get(self.heading)
            and len(own.points) == len(their.points)
            and np.allclose(own.points, their.points, rtol=2e-3, atol=1e-5)
            for own, their in zip(self.rows, other.rows, strict=True)
        )


def fault(exhibit: Clouds) -> str:
    if not all(row.points and row.panels for row in exhibit.rows):
        return "each row needs points and a panel"
    groups = {group for row in exhibit.rows for panel in row.panels.values() for group in panel}
    is_outside = min(groups) < -1 or max(groups) >= len(exhibit.legend) > 0
    return "each group must be -1 or a place in the legend" if is_outside else ""


def _columns(exhibits: Mapping[str, Clouds]) -> tuple[list[Column], int]:
    """The columns of the runs that fit, and how many runs do not. A shared column, such as the truth, stands once."""
    columns: list[Column] = []
    for shown, (run, exhibit) in enumerate(exhibits.items()):
        rows = exhibit.rows[:MOST_ROWS]
        own = [Column(run, heading, rows) for heading in unique(name for row in rows for name in row.panels)]
        # The first column only: two runs that happen to predict alike are still two results.
        shared = bool(columns) and len(own) > 1 and own[0].repeats(columns[0])
        if columns and len(columns) + len(own) - shared > MOST_COLUMNS:
            return columns, len(exhibits) - shown
        if shared:
            columns[0] = columns[0]._replace(run="")
        columns += own[shared:]
    return columns, 0


def _colours(groups: np.ndarray) -> np.ndarray:
    return to_rgba_array([*PALETTE, UNASSIGNED])[np.where(groups < 0, -1, groups % len(PALETTE)), :3]


def paint(exhibits: Mapping[str, Clouds]) -> Painting:
    wanted, runs_left_out = _columns(exhibits)
    columns, first = wanted[:MOST_COLUMNS], next(iter(exhibits.values()))
    rows = columns[0].rows
    inches = COLUMN_INCHES if len(columns) <= 3 else PAGE_INCHES
    cell = (inches - 0.2) / len(columns) - 0.1
    several = len({column.run for column in columns}) > 1
    headings = [
        "\n".join(wrapped(text, cell) for text in (column.run * several, column.heading) if text) for column in columns
    ]
    views: dict[int, View] = {}

    def seen(row: Cloud) -> View:
        if id(row) not in views:
            views[id(row)] = view(np.array(row.points))
        return views[id(row)]

    heights = [np.clip(cell * np.divide(*seen(row).point.shape), 0.6, TALLEST_ROW_INCHES) for row in rows]
    figure = blank(inches, sum(heights) + 0.1 * len(rows) + LINE_INCHES * line_count(headings) + 0.05)
    axes = figure.subplots(len(rows), len(columns), squeeze=False, height_ratios=heights)
    for (index, place), ax in np.ndenumerate(axes):
        row = columns[place].rows[index]
        ax.set_axis_off()
        if groups := row.panels.get(columns[place].heading):
            image = seen(row).coloured(_colours(np.array(groups)))
            ax.imshow(image, interpolation="bilinear", interpolation_stage="rgba")
            _fill_cell(ax, image.shape, cell / heights[index])
        if index == 0:
            ax.set_title(headings[place])
        if place == 0 and row.label:
            label = clipped(row.label, heights[index])
            ax.text(-0.03, 0.5, label, transform=ax.transAxes, rotation=90, ha="right", va="center")
    dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in _colours(np.arange(len(first.legend)))]
    add_legend(figure, list(zip(first.legend, dots, strict=True)), 0.1)

    sizes = " or ".join(f"{size:,}" for size in sorted({len(row.points) for column in columns for row in column.rows}))
    used = {group for column in columns for row in column.rows for group in row.panels.get(column.heading, ())}
    return figure, [
        f"Each row is one shape of {sizes} points, seen from above at three quarters.",
        "Within a row, a colour means the same in every column." * (not first.legend and len(columns) > 1),
        "Grey points belong to no group." * (-1 in used),
        f"Colours repeat after {len(PALETTE)} groups." * (max(used) >= len(PALETTE)),
        captions.not_shown(len(first.rows) - len(rows), "further shapes"),
        captions.not_shown(len(wanted) - len(columns), "further columns"),
        captions.not_shown(runs_left_out, "further runs"),
    ]


def _fill_cell(ax: Axes, shape: tuple[int, ...], aspect: float) -> None:
    """Widens the limits to the cell's proportions, so that headings and labels line up."""
    height, width = max(shape[0], shape[1] / aspect), max(shape[1], shape[0] * aspect)
    ax.set_xlim((shape[1] - width) / 2, (shape[1] + width) / 2)
    ax.set_ylim((shape[0] + height) / 2, (shape[0] - height) / 2)
