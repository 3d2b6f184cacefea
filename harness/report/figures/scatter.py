"""Maps of points in classes, such as t-SNE."""

from collections.abc import Mapping, Sequence

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from harness.exhibits import Scatter
from harness.report.figures.canvas import add_legend, columns_for, grid
from harness.report.figures.study import Painting
from harness.report.figures.style import INK, MARKERS, PALE, PALETTE, UNASSIGNED
from harness.report.figures.text import clipped, width

MOST_RUNS = 6
MOST_CLASSES_LISTED = len(PALETTE) * len(MARKERS)
MOST_CLASSES_NAMED = 60
NAME_POINTS = 5.5
NAME_HEIGHT_INCHES = 0.092
# Places that a name tries, nearest first, in inches from the heart of its class.
_OFFSETS = np.array(
    [radius * np.exp(1j * np.pi * (0.5 + turn / 6)) for radius in np.arange(0.07, 0.6, 0.05) for turn in range(12)]
)


def check(exhibit: Scatter) -> None:
    if not len(exhibit.points) == len(exhibit.groups) > 0:
        raise ValueError("there must be one or more points, and a group for each")
    if not -1 <= min(exhibit.groups) <= max(exhibit.groups) < len(exhibit.legend):
        raise ValueError("each group must be -1 or a place in the legend")


def _colour(group: int) -> str:
    return UNASSIGNED if group < 0 else PALETTE[group % len(PALETTE)]


def _marker(group: int) -> str:
    """Nobody tells 40 colours apart, so the marker changes each time that the colours come round."""
    return MARKERS[max(group, 0) // len(PALETTE) % len(MARKERS)]


def paint(exhibits: Mapping[str, Scatter]) -> Painting:
    legend = next(iter(exhibits.values())).legend
    present = sorted({group for exhibit in exhibits.values() for group in exhibit.groups} - {-1})
    columns = columns_for(len(exhibits), 2 if len(present) > 20 or len(exhibits) == 4 else 3)
    figure, axes = grid(list(exhibits), columns, 2.3 if columns == 3 else 3.3)
    side = figure.get_figwidth() / columns - 0.1
    named = len(present) <= MOST_CLASSES_NAMED
    for ax, exhibit in zip(axes, exhibits.values(), strict=True):
        points, groups = np.array(exhibit.points), np.array(exhibit.groups)
        _dots(ax, points, groups, side)
        if named:
            _name_classes(ax, points, groups, legend, side)
    listed = present if len(present) <= MOST_CLASSES_LISTED else []
    style = {"linestyle": "", "markersize": 4, "markeredgewidth": 0}
    handles = [Line2D([], [], color=_colour(group), marker=_marker(group), **style) for group in listed]  # type: ignore[arg-type]
    add_legend(figure, dict(zip((clipped(legend[group], 1.4) for group in listed), handles, strict=True)), 0.07)
    counts = " or ".join(f"{count:,}" for count in sorted({len(exhibit.points) for exhibit in exhibits.values()}))
    return figure, [
        f"{counts} points in {len(present)} classes, told apart by colour and marker.",
        "Each name stands by the densest part of its class." * named,
    ]


def _dots(ax: Axes, points: np.ndarray, groups: np.ndarray, side: float) -> None:
    area = np.clip(1400 * side**2 / len(points), 3, 14)
    markers = np.array([_marker(group) for group in groups])
    for marker in sorted(set(markers), key=MARKERS.index):  # a PDF stores the marker of a call only once
        some = markers == marker
        colours = {group: _colour(group) for group in np.unique(groups[some])}
        x, y = points[some].T
        sns.scatterplot(
            x=x,
            y=y,
            hue=groups[some],
            palette=colours,
            marker=marker,
            s=area,
            linewidth=0,
            alpha=0.85,
            legend=False,
            ax=ax,
        )
    ax.set(xticks=[], yticks=[], box_aspect=1)
    ax.margins(0.06)
    ax.spines[:].set(visible=True, color=PALE)


def _name_classes(ax: Axes, points: np.ndarray, groups: np.ndarray, legend: Sequence[str], side: float) -> None:
    """Each name takes the place near its class that hides the least, and a line leads to it from afar."""
    low, high = np.array([ax.get_xlim(), ax.get_ylim()]).T
    inches = (points - low) / (high - low) * side
    taken: list[np.ndarray] = []  # rows of centre and half size
    for group in sorted(set(groups) - {-1}, key=lambda group: np.sum(groups == group)):
        own = inches[groups == group]
        heart = own[KDTree(own).query(own, [max(1, len(own) // 3)])[0].argmin()]
        name = clipped(legend[group], 1.0)
        half = np.array([width(name) * NAME_POINTS / 7 + 0.02, NAME_HEIGHT_INCHES]) / 2
        offsets = np.column_stack([_OFFSETS.real + half[0] * np.cos(np.angle(_OFFSETS)), _OFFSETS.imag])
        centres = np.clip(heart + offsets, half, side - half)
        hidden = (np.abs(centres[:, None] - inches) < half).all(2).sum(1) / len(points)
        clashes = sum((np.abs(centres - other[0]) < half + other[1]).all(1) for other in taken)
        best = np.argmin(100 * clashes + 50 * hidden + 3 * np.abs(_OFFSETS))
        taken.append(np.array([centres[best], half]))
        box = {"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.7, "linewidth": 0}
        x, y = centres[best] / side
        ax.text(
            x, y, name, transform=ax.transAxes, size=NAME_POINTS, ha="center", va="center", bbox=box, in_layout=False
        )
        if abs(_OFFSETS[best]) > 0.1:
            edge = np.clip(heart, centres[best] - half, centres[best] + half)
            ax.plot(
                *np.array([heart, edge]).T / side,
                color=INK,
                linewidth=0.3,
                transform=ax.transAxes,
                scalex=False,
                scaley=False,
            )
