"""Matrices as images."""

from collections.abc import Mapping, Sequence

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from harness.exhibits import Heatmap
from harness.report.figures.canvas import columns_for, grid, make_square, round_ticks
from harness.report.figures.study import Painting
from harness.report.figures.style import PALE
from harness.report.figures.text import wrapped
from harness.report.variants import GREY

MOST_RUNS = 6


def show_matrix(ax: Axes, values: np.ndarray, colours: Colormap, scale: Normalize) -> AxesImage:
    """Seaborn's `heatmap` draws the whole figure to place its ticks, and its cells show seams in a PDF."""
    image = ax.imshow(values, colours.with_extremes(bad=PALE), scale, aspect="auto", interpolation="nearest")
    ax.spines[:].set(visible=True, color=GREY, linewidth=0.4)
    ax.tick_params(length=1.5, width=0.4, pad=1.5, color=GREY)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(round_ticks(7, whole=True))
    return image


def add_colour_bar(
    figure: Figure, axes: Sequence[Axes], image: AxesImage, label: str, ticks: Sequence[float] | None = None
) -> None:
    length = 0.8 / axes[0].get_gridspec().nrows  # type: ignore[union-attr]
    bar = figure.colorbar(image, ax=axes, shrink=length, aspect=22, pad=0.02, ticks=ticks, label=wrapped(label, 2))
    bar.outline.set_linewidth(0.4)


def fault(exhibit: Heatmap) -> str:
    lengths = {len(row) for row in exhibit.values}
    return "values needs one or more rows of the same length" * (len(lengths) != 1 or 0 in lengths)


def paint(exhibits: Mapping[str, Heatmap]) -> Painting:
    """All on one scale, which has white at 0 if the values have both signs."""
    matrices = [np.array(exhibit.values) for exhibit in exhibits.values()]
    low, high = min(map(np.min, matrices)), max(map(np.max, matrices))
    signed = min(-low, high) > 0.01 * (high - low)  # not for a rounding error
    scale = Normalize(-max(-low, high), max(-low, high)) if signed else Normalize(low, high)
    colours = sns.color_palette("vlag" if signed else "mako_r", as_cmap=True)
    columns = columns_for(len(exhibits), 3)
    figure, axes = grid(list(exhibits), columns, 2.4, margin=0.6 + 0.3 * columns)
    for ax, values, exhibit in zip(axes, matrices, exhibits.values(), strict=True):
        image = show_matrix(ax, values, colours, scale)
        ax.set(xlabel=wrapped(exhibit.x, 1.6), ylabel=wrapped(exhibit.y, 1.6))
    add_colour_bar(figure, axes, image, exhibit.unit)
    if len(values) == len(values[0]):
        make_square(figure, axes[0])
    shared = ", on one scale for all panels" * (len(axes) > 1)
    return figure, [f"Values run from {low:.3g} to {high:.3g} ({exhibit.unit}){shared}."]
