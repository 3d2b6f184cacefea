"""Which classes are taken for which."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm

from harness.report.aggregates import Group
from harness.report.figures import captions
from harness.report.figures.canvas import COLUMN_INCHES, PAGE_INCHES, columns_for, grid, make_square
from harness.report.figures.heatmap import add_colour_bar, show_matrix
from harness.report.figures.study import Painting, Sample, Sketch, Study, choose, place
from harness.report.figures.style import INK
from harness.report.figures.text import FONT_POINTS, clipped, width
from harness.report.figures.tuning import by_share
from harness.report.words import grouped, listed
from harness.runs.records import Outcome

FEW_CLASSES = 16
MOST_RUNS, MOST_RUNS_OF_FEW_CLASSES = 4, 6
MOST_CLASSES = 1000
MOST_CLASSES_NAMED = 60
LEAST_POINTS_A_NUMBER = 9  # of a cell that shows its number


def _predictions(outcome: Outcome) -> tuple[str, np.ndarray] | None:
    """The first setting whose results are classes. The test is that they give back one of its scores."""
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
    """In percent of each true class. NaN for one without test shapes."""
    counts = np.bincount(both[0] * classes + both[1], minlength=classes**2).reshape(classes, classes)
    totals = counts.sum(1, keepdims=True)
    return 100 * counts / np.where(totals, totals, np.nan)


def sketches(study: Study) -> Iterator[Sketch]:
    """One for each protocol, of its task with the most classes and then the most test shapes."""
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
            title = f"Confusion matrix: {listed(protocol, members[0].job.dataset, setting)}"
            yield Sketch(("confusion", protocol), title, protocol, partial(_paint, study, members, setting, names))


def _matrix(study: Study, group: Group, setting: str, names: Sequence[str]) -> Sample:
    found = {seeds: _predictions(each) for seeds, each in study.outcomes(group).items() if each.class_names == names}
    return Sample(
        group, {seeds: _shares(own[1], len(names)) for seeds, own in found.items() if own and own[0] == setting}
    )


def _paint(study: Study, candidates: Sequence[Group], setting: str, names: Sequence[str]) -> Painting:
    few = len(names) <= FEW_CLASSES
    chosen = choose(candidates, MOST_RUNS_OF_FEW_CLASSES if few else MOST_RUNS)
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
        image = show_matrix(ax, matrix.mean, colours, PowerNorm(0.5, 1e-9, 100))
        _name_classes(ax.xaxis, "predicted class" * (index + columns >= len(axes)), ticks, cell_points)
        _name_classes(ax.yaxis, "true class" * (index % columns == 0), ticks, cell_points)
        ax.tick_params(axis="x", labelrotation=90)
        if cell_points >= LEAST_POINTS_A_NUMBER:
            _write_numbers(ax, matrix.mean, min(6, 0.48 * cell_points))
    add_colour_bar(figure, axes, image, "share of the true class (%)", [1, 10, 25, 50, 75, 100])
    make_square(figure, axes[0])
    return figure, [
        f"Each row shows how the {study.scored} shapes of one class were classified, never at an epoch chosen on them.",
        "The colour follows the square root, so that small confusions show.",
        f"Each matrix is a mean. {captions.spread('', list(matrices.values()), labels)}",
        *captions.conditions(chosen),
    ]


def _name_classes(axis: Axis, label: str, names: Sequence[str], cell_points: float) -> None:
    """An axis without a label is an inner one, and stays bare."""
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
