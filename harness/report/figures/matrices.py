"""Matrices as images: heatmap exhibits, and which classes are taken for which."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Colormap, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from harness.exhibits import Heatmap
from harness.report.aggregates import Group
from harness.report.figures import captions
from harness.report.figures.canvas import (
    COLUMN_INCHES,
    INK,
    PAGE_INCHES,
    PALE,
    columns_for,
    grid,
    make_square,
    round_ticks,
)
from harness.report.figures.study import Painting, Sample, Sketch, Study, choose, place
from harness.report.figures.text import FONT_POINTS, clipped, width, wrapped
from harness.report.figures.tuning import by_share
from harness.report.variants import GREY
from harness.report.words import grouped, joined
from harness.runs.records import Outcome

MOST_RUNS = 6
FEW_CLASSES = 16
MOST_RUNS_OF_MANY_CLASSES = 4
MOST_CLASSES = 1000
MOST_CLASSES_NAMED = 60
LEAST_CELL_POINTS = 9  # a smaller cell does not show its number


def _show_matrix(ax: Axes, values: np.ndarray, colours: Colormap, scale: Normalize) -> AxesImage:
    """Draws a matrix as an image. Seaborn's `heatmap` is slow to place its ticks, and shows seams in a PDF."""
    image = ax.imshow(values, colours.with_extremes(bad=PALE), scale, aspect="auto", interpolation="nearest")
    ax.spines[:].set(visible=True, color=GREY, linewidth=0.4)
    ax.tick_params(length=1.5, width=0.4, pad=1.5, color=GREY)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(round_ticks(7, whole=True))
    return image


def _add_colour_bar(
    figure: Figure, axes: Sequence[Axes], image: AxesImage, label: str, ticks: Sequence[float] | None = None
) -> None:
    length = 0.8 / axes[0].get_gridspec().nrows  # type: ignore[union-attr]
    bar = figure.colorbar(image, ax=axes, shrink=length, aspect=22, pad=0.02, ticks=ticks, label=wrapped(label, 2))
    bar.outline.set_linewidth(0.4)


def fault(exhibit: Heatmap) -> str:
    lengths = {len(row) for row in exhibit.values}
    return "values needs one or more rows of the same length" * (len(lengths) != 1 or 0 in lengths)


def paint(exhibits: Mapping[str, Heatmap]) -> Painting:
    """Paints heatmaps on one scale, which has white at 0 if the values have both signs."""
    matrices = [np.array(exhibit.values) for exhibit in exhibits.values()]
    low, high = min(map(np.min, matrices)), max(map(np.max, matrices))
    signed = min(-low, high) > 0.01 * (high - low)  # not for a rounding error
    scale = Normalize(-max(-low, high), max(-low, high)) if signed else Normalize(low, high)
    colours = sns.color_palette("vlag" if signed else "mako_r", as_cmap=True)
    columns = columns_for(len(exhibits), 3)
    figure, axes = grid(list(exhibits), columns, 2.4, margin=0.6 + 0.3 * columns)
    for ax, values, exhibit in zip(axes, matrices, exhibits.values(), strict=True):
        image = _show_matrix(ax, values, colours, scale)
        ax.set(xlabel=wrapped(exhibit.x, 1.6), ylabel=wrapped(exhibit.y, 1.6))
    _add_colour_bar(figure, axes, image, exhibit.unit)
    if len(values) == len(values[0]):
        make_square(figure, axes[0])
    shared = ", on one scale for all panels" * (len(axes) > 1)
    return figure, [f"Values run from {low:.3g} to {high:.3g} ({exhibit.unit}){shared}."]


def _predictions(outcome: Outcome) -> tuple[str, np.ndarray] | None:
    """The first setting whose per-shape results are classes that give its score, with the labels and those classes."""
    labels = np.array(outcome.per_shape.get("labels", ()))
    for score in outcome.scores:
        results = np.array(outcome.per_shape.get(f"{score.setting}/last", ()))
        if not (score.selection == "last" and len(results) == len(labels) > 0):
            continue
        both = np.stack([labels, results])
        are_classes = both.dtype.kind == "i" and 0 <= both.min() <= both.max() < len(outcome.class_names)
        if are_classes and abs(100 * np.mean(labels == results) - score.value) < 0.01:
            return score.setting, both
    return None


def _shares(both: np.ndarray, classes: int) -> np.ndarray:
    """A confusion matrix in percent of each true class. A class without test shapes has NaN."""
    counts = np.bincount(both[0] * classes + both[1], minlength=classes**2).reshape(classes, classes)
    totals = counts.sum(1, keepdims=True)
    return 100 * counts / np.where(totals, totals, np.nan)


def sketches(study: Study) -> Iterator[Sketch]:
    """A confusion matrix for each protocol, of its task with the most classes and then the most test shapes."""
    for protocol, groups in study.protocols.items():
        # Folds differ in their classes, and voting keeps the predictions of only one of its rounds.
        plain = (each for each in groups if each.finished and each.job.spread == "seeds" and not by_share(each))
        tasks = grouped(plain, place, ordered=True)
        ranked: list[tuple[Any, ...]] = []
        for members in tasks.values():
            outcome = study.first(members[0])
            if (found := _predictions(outcome)) and 1 < len(outcome.class_names) <= MOST_CLASSES:
                size = (len(outcome.class_names), len(found[1][0]))
                ranked.append((size, members, found[0], outcome.class_names))
        if ranked:
            _, members, setting, names = max(ranked, key=lambda each: each[0])
            title = f"Confusion matrix: {joined(protocol, members[0].job.dataset, setting)}"
            yield Sketch(("confusion", protocol), title, protocol, partial(_confusion, study, members, setting, names))


def _matrix(study: Study, group: Group, setting: str, names: Sequence[str]) -> Sample:
    found = {seeds: _predictions(each) for seeds, each in study.outcomes(group).items() if each.class_names == names}
    return Sample(
        group, {seeds: _shares(own[1], len(names)) for seeds, own in found.items() if own and own[0] == setting}
    )


def _confusion(study: Study, candidates: Sequence[Group], setting: str, names: Sequence[str]) -> Painting:
    few = len(names) <= FEW_CLASSES
    chosen = choose(candidates, MOST_RUNS if few else MOST_RUNS_OF_MANY_CLASSES)
    matrices = {each: matrix for each in chosen.labels if (matrix := _matrix(study, each, setting, names)).n}
    labels = (chosen := chosen.only(matrices)).labels
    ticks = [clipped(name, 0.9) for name in names] if len(names) <= MOST_CLASSES_NAMED else []
    columns = columns_for(len(labels), 3 if few and len(labels) != 4 else 2)
    inches = COLUMN_INCHES if columns == 1 and few else PAGE_INCHES
    label_inches = max(map(width, ticks), default=0.2)
    side = (inches - label_inches - 0.8) / columns - 0.08
    cell_points = 72 * side / len(names)
    figure, axes = grid(list(labels.values()), columns, side + label_inches, inches - side * columns)
    figure.set_figwidth(inches)

    colours = sns.color_palette("Blues", as_cmap=True).with_extremes(under="white")
    for index, (ax, matrix) in enumerate(zip(axes, matrices.values(), strict=True)):
        image = _show_matrix(ax, matrix.mean, colours, PowerNorm(0.5, 1e-9, 100))
        _name_classes(ax.xaxis, "predicted class" * (index + columns >= len(axes)), ticks, cell_points)
        _name_classes(ax.yaxis, "true class" * (index % columns == 0), ticks, cell_points)
        ax.tick_params(axis="x", labelrotation=90)
        if cell_points >= LEAST_CELL_POINTS:
            _write_numbers(ax, matrix.mean, min(6, 0.48 * cell_points))
    _add_colour_bar(figure, axes, image, "share of the true class (%)", [1, 10, 25, 50, 75, 100])
    make_square(figure, axes[0])
    return figure, [
        f"Each row shows how the {study.scored} shapes of one class were classified, never at an epoch chosen on them.",
        "The colour follows the square root, so that small confusions show.",
        f"Each matrix is a mean. {captions.spread('', list(matrices.values()), labels)}",
        *captions.conditions(chosen),
    ]


def _name_classes(axis: Axis, label: str, names: Sequence[str], cell_points: float) -> None:
    """Writes the classes' names along an axis. One without a label is an inner one, and stays bare."""
    axis.set_label_text(label)
    if not label:
        axis.set_ticks([])
    elif names:
        axis.set_ticks(range(len(names)), names, fontsize=min(FONT_POINTS - 0.5, cell_points))


def _write_numbers(ax: Axes, shares: np.ndarray, points: float) -> None:
    for row, column in np.argwhere(shares >= 0.5):
        colour = "white" if shares[row, column] > 40 else INK
        text = ax.text(column, row, f"{shares[row, column]:.0f}", ha="center", va="center", color=colour, size=points)
        text.set_in_layout(False)
