"""Test scores epoch by epoch: fine-tuning against training from scratch."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from harness.report.figures import captions
from harness.report.figures.canvas import MOST_PANELS, add_run_legend, band, columns_for, grid, label_axes
from harness.report.figures.fractions import percents_of
from harness.report.figures.scores import headline
from harness.report.figures.series import Chosen, Series, choose, grouped
from harness.report.figures.study import Painting, Sketch, Study
from harness.report.figures.style import looks
from harness.report.figures.text import metric_label
from harness.report.words import listed

MOST_RUNS = 8
TEST = "test/"


def tested_settings(study: Study, series: Series) -> list[str]:
    """Those with a score for each epoch. Voting rounds have no training time beside them."""
    curves = study.first(series).curves
    epochs = len(curves.get("seconds", ()))
    return [
        name.removeprefix(TEST) for name, curve in curves.items() if name.startswith(TEST) and len(curve) == epochs > 0
    ]


def sketches(study: Study) -> Iterator[Sketch]:
    for protocol, series in study.protocols.items():
        chosen = choose((each for each in series if not percents_of(each)), MOST_RUNS, name_backbones=False)
        if any(tested_settings(study, each) for each in chosen.labels):
            title = f"Training on the task: {protocol}"
            if len({each.from_scratch for each in chosen.labels}) == 2:
                title = f"Fine-tuning against training from scratch: {protocol}"
            yield Sketch(("tuning", protocol), title, protocol, partial(_paint, study, chosen))


def _paint(study: Study, chosen: Chosen) -> Painting:
    lines = [(each, setting) for each in chosen.labels for setting in tested_settings(study, each)]
    wanted = grouped(lines, lambda line: (line[0].job.backbone, line[0].job.dataset, line[1]))
    panels = dict(list(wanted.items())[:MOST_PANELS])
    backbones = grouped(panels, lambda panel: panel[0])
    several_settings = len({setting for _, _, setting in panels}) > 1
    titles = [listed(data, setting * several_settings, name * (len(backbones) > 1)) for name, data, setting in panels]
    # A row for each backbone, where they have the same panels.
    counts = {len(members) for members in backbones.values()}
    columns = max(counts) if len(counts) == 1 and 2 < max(counts) <= 4 else columns_for(len(panels))
    figure, axes = grid(titles, columns, 1.5 if columns > 2 else 1.9)
    shown = {each for members in panels.values() for each, _ in members}
    labels = {each: label for each, label in chosen.labels.items() if each in shown}
    look, samples = looks(labels, study.colours), []
    for index, (ax, members) in enumerate(zip(axes, panels.values(), strict=True)):
        for series, setting in members:
            samples.append(curve := study.curve(series, TEST + setting))
            band(ax, np.arange(len(curve.mean)) + 1, curve, look[labels[series]], labels[series])
        metric = f"test {metric_label(headline(members[0][0]) or 'score')}"
        label_axes(ax, "epoch" * (index + columns >= len(axes)), metric * (index % columns == 0), whole_x=True)
    add_run_legend(figure, look)
    setting = "" if several_settings else next(iter(panels))[2]
    controls = captions.some_of(label for each, label in labels.items() if each.from_scratch)
    return figure, [
        f"The test score after each epoch of training on the task{f' ({setting})' * bool(setting)}.",
        f"Grey is training from scratch ({controls})." * bool(controls),
        captions.spread("Lines and bands", samples, labels),
        *captions.conditions(Chosen(labels, chosen.left_out)),
        captions.not_shown(len(wanted) - len(panels), "further panels"),
    ]
