"""Panels, legends and bands, at the sizes of a two-column paper."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from harness.report.aggregates import Group
from harness.report.figures.study import Sample
from harness.report.figures.style import Look
from harness.report.figures.text import line_count, width, wrapped

COLUMN_INCHES, PAGE_INCHES = 3.3, 6.9
LINE_INCHES = 0.118
MOST_PANELS = 12


def columns_for(panels: int, most: int = 4) -> int:
    """The fewest rows, filled evenly."""
    return math.ceil(panels / math.ceil(panels / most))


def blank(inches: float, height: float) -> Figure:
    figure = Figure((inches, height), layout="constrained")
    FigureCanvasAgg(figure)  # one renderer for all that measures text
    return figure


def grid(
    titles: Sequence[str], columns: int, panel_height: float, margin: float | None = None
) -> tuple[Figure, list[Axes]]:
    """A titled panel each: one at a column's width, more at the page's. `margin` is all width outside of them."""
    inches = COLUMN_INCHES if columns == 1 else PAGE_INCHES
    rows = math.ceil(len(titles) / columns)
    margin = 0.3 * columns if margin is None else margin
    headings = [wrapped(title, (inches - margin) / columns - 0.15) for title in titles]
    figure = blank(inches, rows * (panel_height + LINE_INCHES * line_count(headings)))
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for spare in axes[len(titles) :]:
        spare.remove()
    for panel, heading in zip(axes, headings, strict=False):
        panel.set_title(heading)
    return figure, axes[: len(titles)]


def make_square(figure: Figure, panel: Axes) -> None:
    """By changing the figure's height. With a fixed aspect instead, the layout cuts labels off."""
    ConstrainedLayoutEngine().execute(figure)
    inches = panel.get_position().size * figure.get_size_inches()
    figure.set_figheight(figure.get_figheight() + panel.get_gridspec().nrows * (inches[0] - inches[1]))  # type: ignore[union-attr]


def round_ticks(most: int, whole: bool = False) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 if whole else 3)


def label_axes(panel: Axes, x: str, y: str, whole_x: bool = False) -> None:
    panel.set(xlabel=wrapped(x, 1.6), ylabel=wrapped(y, 1.4))
    panel.grid(axis="y")
    if panel.get_yscale() == "linear":
        panel.yaxis.set_major_locator(round_ticks(5))
    if panel.get_xscale() == "linear":
        panel.xaxis.set_major_locator(round_ticks(4, whole_x))


def add_legend(figure: Figure, entries: Sequence[tuple[str, Any]], handle_inches: float = 0.24) -> None:
    """Below the panels. The figure grows to hold it, so that they keep their size."""
    if not entries:
        return
    room = figure.get_figwidth() - 0.1
    labels = [wrapped(label, room - handle_inches - 0.2) for label, _ in entries]
    columns = columns_for(len(labels), max(1, int(room / (max(map(width, labels)) + handle_inches + 0.15))))
    legend = figure.legend(
        [handle for _, handle in entries],
        ["label"] * len(labels),  # matplotlib would drop one that starts with an underscore
        loc="outside lower center",
        ncols=columns,
        handlelength=handle_inches * 10,
        labelspacing=0.35,
        borderpad=0.1,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi + 0.08)


def add_run_legend(figure: Figure, looks: Mapping[Group, Look], marked: bool = False) -> None:
    add_legend(figure, [(look.label, Line2D([], [], **look.line(marked))) for look in dict.fromkeys(looks.values())])


def bars(panel: Axes, samples: Mapping[float, Sample], look: Look) -> None:
    """The mean ± sd at each of a few places."""
    panel.plot(sorted(samples), [samples[x].mean for x in sorted(samples)], markersize=5, **look.line(marked=True))
    for x, sample in samples.items():
        panel.errorbar(x, sample.mean, sample.std, color=look.colour, linestyle="", elinewidth=0.8)


def band(panel: Axes, x: ArrayLike, sample: Sample, look: Look, marked: bool = False) -> None:
    """The mean ± sd of a curve."""
    steps, mean = np.asarray(x), sample.mean
    panel.plot(steps, mean, linewidth=1.2 if len(steps) < 50 else 0.8, **look.line(marked or len(steps) == 1))
    if sample.std is not None:
        panel.fill_between(steps, mean - sample.std, mean + sample.std, color=look.colour, alpha=0.16, linewidth=0)
