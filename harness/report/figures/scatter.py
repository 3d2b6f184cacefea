"""Maps of points in classes, such as t-SNE."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from harness.exhibits import Scatter
from harness.report.figures.canvas import INK, MARKERS, PALE, UNASSIGNED, add_legend, columns_for, grid
from harness.report.figures.study import Painting
from harness.report.figures.text import FONT_POINTS, clipped, width
from harness.report.variants import PALETTE

MOST_RUNS = 6
COLOURS = (*PALETTE, INK, "#44aa99")
SHAPES = MARKERS[:7]
MOST_CLASSES_LISTED = len(COLOURS) * len(SHAPES)
MOST_CLASSES_NAMED = 60
NEIGHBOURS = 30
NAME_POINTS = 5.5
NAME_HEIGHT_INCHES = 0.105
# Places that a name tries, nearest first, in inches from the core of its class.
_OFFSETS = np.array(
    [radius * np.exp(1j * np.pi * (0.5 + turn / 6)) for radius in np.arange(0.08, 0.6, 0.05) for turn in range(12)]
)


def fault(exhibit: Scatter) -> str:
    if not len(exhibit.points) == len(exhibit.groups) > 0:
        return "there must be one or more points, and a group for each"
    is_outside = min(exhibit.groups) < -1 or max(exhibit.groups) >= len(exhibit.legend)
    return "each group must be -1 or a place in the legend" if is_outside else ""


class Mark(NamedTuple):
    colour: str
    marker: str

    def style(self, size: float) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "markersize": size, "markeredgewidth": 0, "linestyle": ""}


def _marks(exhibits: Iterable[Scatter], present: Sequence[int]) -> dict[int, Mark]:
    """Each class's colour and marker. Classes share a colour only if they lie apart, and then differ in marker."""
    contact = np.zeros((len(present), len(present)))
    for exhibit in exhibits:
        groups = np.array(exhibit.groups)
        points, classes = np.array(exhibit.points)[groups >= 0], np.searchsorted(present, groups[groups >= 0])
        if len(points) > NEIGHBOURS:
            np.add.at(contact, (classes[:, None], classes[KDTree(points).query(points, NEIGHBOURS)[1]]), 1)
    np.fill_diagonal(contact, 0)
    contact = np.sqrt(contact + contact.T)  # small classes touch little, and must still be kept apart
    sharers: list[list[int]] = [[] for _ in COLOURS]
    for index in np.argsort(-contact.sum(1), kind="stable") if len(present) > len(COLOURS) else range(len(present)):
        freest = min(sharers, key=lambda own: (len(own) // len(SHAPES), contact[index, own].sum(), len(own)))
        freest.append(index)
    return {-1: Mark(UNASSIGNED, "o")} | {
        present[index]: Mark(colour, SHAPES[turn % len(SHAPES)])
        for first, (colour, own) in enumerate(zip(COLOURS, sharers, strict=True))
        for turn, index in enumerate(own, first)
    }


def paint(exhibits: Mapping[str, Scatter]) -> Painting:
    legend = next(iter(exhibits.values())).legend
    present = sorted({group for exhibit in exhibits.values() for group in exhibit.groups} - {-1})
    columns = columns_for(len(exhibits), 2 if len(present) > 20 or len(exhibits) == 4 else 3)
    figure, axes = grid(list(exhibits), columns, {1: 3.3, 2: 3.45, 3: 2.3}[columns], margin=0)
    side = figure.get_figwidth() / columns - 0.1
    marks = _marks(exhibits.values(), present)
    named = 0 < len(present) <= MOST_CLASSES_NAMED
    for ax, exhibit in zip(axes, exhibits.values(), strict=True):
        points, groups = np.array(exhibit.points), np.array(exhibit.groups)
        _dots(ax, points, groups, marks, side)
        if named:
            _name_classes(ax, points, groups, legend, marks, side)
    keyed = present if len(present) <= MOST_CLASSES_LISTED else []
    add_legend(
        figure, [(clipped(legend[group], 1.4), Line2D([], [], **marks[group].style(4))) for group in keyed], 0.07
    )
    counts = " or ".join(f"{count:,}" for count in sorted({len(exhibit.points) for exhibit in exhibits.values()}))
    return figure, [
        f"{counts} points{f' in {len(present)} classes, told apart by colour and marker' * (len(present) > 1)}.",
        "Each name stands by the densest part of its class." * named,
    ]


def _dots(ax: Axes, points: np.ndarray, groups: np.ndarray, marks: Mapping[int, Mark], side: float) -> None:
    size = np.clip(37 * side / np.sqrt(len(points)), 1.8, 3.7)
    # Seaborn's `scatterplot` makes every point a path of its own, which takes five times as long to draw.
    for group in np.unique(groups):
        ax.plot(*points[groups == group].T, alpha=0.85, gid=f"group {group}", **marks[group].style(size))
    ax.set(xticks=[], yticks=[])
    ax.margins(0.06)
    ax.spines[:].set(visible=True, color=PALE)


def _name_classes(
    ax: Axes, points: np.ndarray, groups: np.ndarray, legend: Sequence[str], marks: Mapping[int, Mark], side: float
) -> None:
    """Writes each class's name at the nearby place that hides the least, with a line to the class if that is far."""
    low, high = np.array([ax.get_xlim(), ax.get_ylim()]).T
    inches = (points - low) / (high - low) * side
    taken = np.empty((0, 2, 2))  # the centre and half size of each name
    for group in sorted(set(groups) - {-1}, key=lambda group: np.sum(groups == group)):
        own = inches[groups == group]
        core = own[KDTree(own).query(own, [max(1, len(own) // 3)])[0].argmin()]
        name = clipped(legend[group], 1.0)
        half = np.array([width(name) * NAME_POINTS / FONT_POINTS + 0.04, NAME_HEIGHT_INCHES]) / 2
        offsets = np.column_stack([_OFFSETS.real + half[0] * np.cos(np.angle(_OFFSETS)), _OFFSETS.imag])
        centres = np.clip(core + offsets, half, side - half)
        hidden = KDTree(inches / half).query_ball_point(centres / half, 1, p=np.inf, return_length=True) / len(points)
        clashes = (np.abs(centres[:, None] - taken[:, 0]) < half + taken[:, 1]).all(2).sum(1)
        best = np.argmin(100 * clashes + 50 * hidden + 3 * np.abs(_OFFSETS))
        taken = np.append(taken, [[centres[best], half]], 0)
        box = {"boxstyle": "round,pad=0.13", "fc": "#ffffffcc", "ec": marks[group].colour, "linewidth": 0.4}
        x, y = centres[best] / side
        placed: dict[str, Any] = {"transform": ax.transAxes, "in_layout": False}
        ax.text(x, y, name, size=NAME_POINTS, ha="center", va="center", bbox=box, **placed)
        if abs(_OFFSETS[best]) > 0.1:
            edge = np.clip(core, centres[best] - half, centres[best] + half)
            ax.add_artist(Line2D(*np.array([core, edge]).T / side, color=INK, linewidth=0.3, **placed))
