"""The score against the share of labels, for settings such as `5%`."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from harness.report.figures import captions
from harness.report.figures.canvas import MOST_PANELS, add_run_legend, bars, columns_for, grid, label_axes
from harness.report.figures.scores import headline
from harness.report.figures.series import Chosen, Sample, Series, choose, grouped
from harness.report.figures.study import Painting, Sketch, Study
from harness.report.figures.style import looks
from harness.report.figures.text import metric_label
from harness.report.words import listed

MOST_RUNS = 8


def percents_of(series: Series) -> dict[str, float]:
    """The share of labels, by setting."""
    settings = {score.setting for score in series.scores if re.fullmatch(r"\d+(\.\d+)?(e-\d+)?%", score.setting)}
    return {setting: percent for setting in settings if (percent := float(setting[:-1])) > 0}


def sketches(study: Study) -> Iterator[Sketch]:
    for protocol, series in study.protocols.items():
        candidates = [each for each in series if percents_of(each) and headline(each)]
        if len({setting for each in candidates for setting in percents_of(each)}) > 1:
            title = f"Scores against the share of labels: {protocol}"
            yield Sketch(("fractions", protocol), title, protocol, partial(_paint, study, candidates))


def _paint(study: Study, candidates: Sequence[Series]) -> Painting:
    chosen = choose(candidates, MOST_RUNS, name_backbones=False)
    wanted = grouped(chosen.labels, lambda each: (each.job.dataset, each.job.backbone))
    panels = dict(list(wanted.items())[:MOST_PANELS])
    labels = {each: chosen.labels[each] for members in panels.values() for each in members}
    figure, axes = grid([listed(*key) for key in panels], columns_for(len(panels), 3), 2.1)
    look, samples = looks(labels, study.colours), list[Sample]()
    for ax, members in zip(axes, panels.values(), strict=True):
        metric = str(headline(members[0]))
        # A line joins only the fractions of one recipe on one release of the data.
        lines = grouped(members, lambda each: (labels[each], each.recipe, str(sorted(each.job.fingerprints.items()))))
        for (label, *_), line in lines.items():
            if points := _points(line, metric):
                bars(ax, points, look[label], label)
                samples += points.values()
        ticks = sorted({percent for each in members for percent in percents_of(each).values()})
        ax.set_xscale("log")
        ax.set_xticks(ticks, [f"{percent:g}" for percent in ticks])
        ax.minorticks_off()
        label_axes(ax, "labelled shapes (%)", f"test {metric_label(metric)}")
    add_run_legend(figure, look, marked=True)
    return figure, [
        "The last epoch's test score against the share of the training shapes that keep their labels.",
        captions.spread("Points and bars", samples, labels),
        *captions.conditions(Chosen(labels, chosen.left_out)),
        captions.not_shown(len(wanted) - len(panels), "further panels"),
    ]


def _points(members: Sequence[Series], metric: str) -> dict[float, Sample]:
    return {
        percent: Sample.of(each, values)
        for each in members
        for setting, percent in percents_of(each).items()
        if (values := each.values(setting, metric, "last"))
    }
