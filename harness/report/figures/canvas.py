"""One look for every figure, whatever the user's matplotlibrc says: styles, panels, legends and bands."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from harness.report.aggregates import Group
from harness.report.figures.study import Sample
from harness.report.figures.text import FONT_POINTS, font_families, line_count, width, wrapped
from harness.report.variants import GREY, METHOD_COLOURS

INK, UNASSIGNED, PALE = "#222222", "#c8c8c8", "#e6e6e6"
MARKERS = ("o", "s", "^", "v", "d", "P", "X", "<", ">", "*", "p", "h")
DASHES = ((), (1, 1.2), (5, 1.2, 1, 1.2), (2.2, 1), (7, 1.5), (4, 1, 1, 1, 1, 1))
CONTROL_DASHES = (3.5, 1.8)

_SETTINGS = {
    "font.size": FONT_POINTS,
    **dict.fromkeys(["axes.titlesize", "axes.labelsize", "figure.labelsize", "legend.fontsize"], FONT_POINTS),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize"], FONT_POINTS - 0.5),
    "axes.titlepad": 4,
    "axes.titley": 1.0,  # spares matplotlib a search for what the title might hit
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.8,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    **{f"{x}tick.major.{key}": value for x in "xy" for key, value in {"size": 2.5, "width": 0.6, "pad": 2}.items()},
    "text.parse_math": False,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
}
COLUMN_INCHES, PAGE_INCHES = 3.3, 6.9
LINE_INCHES = 0.118
MOST_PANELS = 12


@contextmanager
def paper_style() -> Iterator[None]:
    """The report's matplotlib style, for the length of a `with` block."""
    with matplotlib.style.context(["default", sns.axes_style("ticks"), _SETTINGS | {"font.family": font_families()}]):
        yield


class Look(NamedTuple):
    label: str
    colour: str
    marker: str
    dashes: tuple[float, ...]

    def line(self, marked: bool = False) -> dict[str, Any]:
        style = {"label": self.label, "color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "-"}
        return style | ({"marker": self.marker, "markeredgecolor": "white", "markeredgewidth": 0.25} if marked else {})


def looks(labels: Mapping[Group, str], colours: Mapping[str, str]) -> dict[Group, Look]:
    """Each run's line style. A colour has its own marker, for print in grey; runs of one colour differ in dashes."""
    found, uses = dict[str, Look](), Counter[str]()
    for group, label in labels.items():
        if label not in found:
            colour = colours[group.job.method]
            dashes = (CONTROL_DASHES, *DASHES[1:]) if group.job.control else DASHES
            marker = MARKERS[([GREY, *METHOD_COLOURS].index(colour) + 5 * uses[colour]) % len(MARKERS)]
            found[label] = Look(label, colour, marker, dashes[uses[colour] % len(dashes)])
            uses[colour] += 1
    return {group: found[label] for group, label in labels.items()}


def columns_for(panels: int, most: int = 4) -> int:
    """The number of columns that fills the fewest rows evenly."""
    return math.ceil(panels / math.ceil(panels / most))


def blank(inches: float, height: float) -> Figure:
    figure = Figure((inches, height), layout="constrained")
    FigureCanvasAgg(figure)  # one renderer for all that measures text
    return figure


def grid(
    titles: Sequence[str], columns: int, panel_height: float, margin: float | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title, a column or a page wide. `margin` is the width outside the panels."""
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
    """Makes the panels square by changing the figure's height. With a fixed aspect, the layout cuts labels off."""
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
    """Adds a legend below the panels. The figure grows to hold it, so that they keep their size."""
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
    """Draws the mean ± sd at each of a few places, as error bars."""
    panel.plot(sorted(samples), [samples[x].mean for x in sorted(samples)], markersize=5, **look.line(marked=True))
    for x, sample in samples.items():
        panel.errorbar(x, sample.mean, sample.std, color=look.colour, linestyle="", elinewidth=0.8)


def band(panel: Axes, x: ArrayLike, sample: Sample, look: Look, marked: bool = False) -> None:
    """Draws the mean ± sd of a curve, as a line in a band."""
    steps, mean = np.asarray(x), sample.mean
    panel.plot(steps, mean, linewidth=1.2 if len(steps) < 50 else 0.8, **look.line(marked or len(steps) == 1))
    if sample.std is not None:
        panel.fill_between(steps, mean - sample.std, mean + sample.std, color=look.colour, alpha=0.16, linewidth=0)
