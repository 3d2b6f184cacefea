"""Which classes are taken for which."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from harness.report.aggregates import FOLDS
from harness.report.figures import captions
from harness.report.figures.canvas import COLUMN_INCHES, PAGE_INCHES, columns_for, grid
from harness.report.figures.heatmap import add_colour_bar, show_matrix
from harness.report.figures.series import Chosen, Sample, Series, choose, grouped
from harness.report.figures.study import Measured, Painting, Sketch, Study
from harness.report.figures.style import FONT_POINTS, INK
from harness.report.figures.text import INCHES_PER_CHARACTER, clipped, width
from harness.report.words import listed

MOST_RUNS = 4
MOST_CLASSES = 1000
MOST_CLASSES_NAMED = 60
LEAST_POINTS_A_NUMBER = 11  # of a cell that shows its number


def _predictions(outcome: Measured) -> tuple[str, np.ndarray] | None:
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
    """One for each protocol, of its task with the most classes. Folds differ in their classes, so they have none."""
    for protocol, series in study.protocols.items():
        tasks = grouped(
            (each for each in series if each.finished and each.job.spread != FOLDS), lambda each: each.place
        )
        ranked: list[tuple[Any, ...]] = []
        for members in tasks.values():
            outcome = study.first(members[0])
            if (found := _predictions(outcome)) and 1 < len(outcome.class_names) <= MOST_CLASSES:
                size = (len(outcome.class_names), len(found[1][0]), len(ranked))
                ranked.append((size, members, found[0], outcome.class_names))
        if ranked:
            _, members, setting, names = max(ranked, key=lambda each: each[0])
            title = f"Confusion matrix: {listed(protocol, members[0].job.dataset, setting)}"
            yield Sketch(("confusion", protocol), title, protocol, partial(_paint, study, members, setting, names))


def _matrix(study: Study, series: Series, setting: str, names: Sequence[str]) -> Sample:
    shares = [
        (record, _shares(found[1], len(names)))
        for record, outcome in study.outcomes(series)
        if outcome.class_names == names and (found := _predictions(outcome)) and found[0] == setting
    ]
    return Sample.of(series, shares)


def _paint(study: Study, candidates: Sequence[Series], setting: str, names: Sequence[str]) -> Painting:
    chosen = choose(candidates, MOST_RUNS)
    matrices = {each: matrix for each in chosen.labels if (matrix := _matrix(study, each, setting, names)).n}
    labels: Mapping[Series, str] = {each: chosen.labels[each] for each in matrices}
    ticks = [clipped(name, 1.0) for name in names] if len(names) <= MOST_CLASSES_NAMED else []
    columns = columns_for(len(labels), 2 if len(names) > 16 or len(labels) == 4 else 3)
    inches = COLUMN_INCHES if columns == 1 and len(names) <= 16 else PAGE_INCHES if columns > 1 else 5.5
    guess = (inches - 1.4) / columns
    points = min(FONT_POINTS - 0.5, 72 * guess / len(names) * 0.95)
    margin = 0.25 + max(map(width, ticks), default=3 * INCHES_PER_CHARACTER) * points / FONT_POINTS
    side = (inches - margin - 0.55) / columns - 0.08
    figure, axes = grid(list(labels.values()), columns, side + 0.12, margin + 0.55)
    figure.set_size_inches(inches, figure.get_figheight() + margin)

    for index, (ax, matrix) in enumerate(zip(axes, matrices.values(), strict=True)):
        # The square root shows a confusion of a few percent, which is what one looks for.
        colours = sns.color_palette("Blues", as_cmap=True).with_extremes(under="white")
        image = show_matrix(ax, matrix.mean, colours, PowerNorm(0.5, 1e-9, 100))
        for axis, name, outer in (
            (ax.xaxis, "predicted", index + columns >= len(axes)),
            (ax.yaxis, "true", index % columns == 0),
        ):
            if not outer:
                axis.set_ticks([])
            elif ticks:
                axis.set_ticks(range(len(ticks)), ticks, fontsize=points, rotation=90 * (axis is ax.xaxis))
            axis.set_label_text(f"{name} class" * outer)
        if 72 * side / len(names) >= LEAST_POINTS_A_NUMBER:
            _write_numbers(ax, matrix.mean)
    add_colour_bar(figure, axes, image, "share of the true class (%)", [1, 10, 25, 50, 75, 100])
    return figure, [
        "Each row shows how the test shapes of one class were classified, by the last epoch where there is training.",
        "The colour follows the square root, so that small confusions show.",
        f"Each matrix is a mean; {captions.sizes(list(matrices.values()), labels)}",
        *captions.conditions(Chosen(dict(labels), chosen.left_out)),
    ]


def _write_numbers(ax: Axes, shares: np.ndarray) -> None:
    for row, column in np.argwhere(shares >= 0.5):
        colour = "white" if shares[row, column] > 40 else INK
        text = ax.text(column, row, f"{shares[row, column]:.0f}", ha="center", va="center", color=colour, size=5.5)
        text.set_in_layout(False)
