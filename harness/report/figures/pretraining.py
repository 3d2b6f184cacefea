"""The course of pretraining: the health of the features, and each term of the loss."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from harness.report.aggregates import Group
from harness.report.figures import captions
from harness.report.figures.canvas import MOST_PANELS, add_run_legend, band, columns_for, grid, label_axes, looks
from harness.report.figures.study import Chosen, Painting, Sample, Sketch, Study, choose
from harness.report.words import grouped

LOG_SCALE_RATIO = 5
MONITOR = "monitor/"
CHECKS, PROBE = f"{MONITOR}epoch", f"{MONITOR}probe_accuracy"
HELD_OUT = "The probe is an SVM on frozen features, scored on training shapes held out of its fit: it is no test score."
HEALTH = {  # the title and the axis of each curve
    PROBE: ("linear probe", "held-out accuracy (%)"),
    f"{MONITOR}effective_rank": ("effective rank", "dimensions"),
    f"{MONITOR}feature_spread": ("feature spread", "mean sd of a feature"),
}


def health_curve(study: Study, group: Group, name: str) -> tuple[np.ndarray, Sample] | None:
    """A health curve, and the epochs after which it was read."""
    epochs, curve = study.curve(group, CHECKS), study.curve(group, name)
    return (epochs.mean, curve) if curve.n and epochs.n and len(epochs.mean) == len(curve.mean) else None


def _terms(study: Study, group: Group) -> list[str]:
    curves = study.first(group).curves
    terms = [name for name, curve in curves.items() if curve and name != "seconds" and not name.startswith(MONITOR)]
    return sorted(terms, key=lambda name: name != "loss")


def sketches(study: Study) -> Iterator[Sketch]:
    for data, groups in grouped(study.pretrainings, lambda each: each.job.pretrain_data, ordered=True).items():
        chosen = choose(groups)
        if any(_terms(study, each) for each in chosen.labels):
            yield Sketch(("pretraining", data), f"Pretraining on {data}", None, partial(_paint, study, chosen))


def _paint(study: Study, chosen: Chosen) -> Painting:
    labels = {each: label for each, label in chosen.labels.items() if _terms(study, each)}
    read = {name: {each: found for each in labels if (found := health_curve(study, each, name))} for name in HEALTH}
    health = {name: curves for name, curves in read.items() if curves}
    terms = grouped(
        ((each, term) for each in labels for term in _terms(study, each)), lambda p: (p[0].job.method, p[1])
    )
    kept = sorted(terms, key=lambda panel: panel[1] != "loss")[: MOST_PANELS + 4 - len(health)]  # totals first
    losses = {panel: [each for each, _ in members] for panel, members in terms.items() if panel in kept}
    titles = [HEALTH[name][0] for name in health] + [method for method, _ in losses]
    figure, axes = grid(titles, columns_for(len(titles)), 1.45)
    look, samples = looks(labels, study.colours), []
    # On one axis of epochs, a short schedule would be a dot beside a long one.
    lengths = {each: len(study.curve(each, _terms(study, each)[0]).mean) for each in labels}
    alike = len(set(lengths.values())) == 1
    for ax, (name, curves) in zip(axes, health.items(), strict=False):
        for each, (epochs, curve) in curves.items():
            band(ax, epochs if alike else 100 * epochs / lengths[each], curve, look[each], True)
        label_axes(ax, "epoch" if alike else "pretraining done (%)", HEALTH[name][1], whole_x=True)
        ax.set_xlim(left=0)
        if name != PROBE:  # collapse is a fall to zero
            ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    for ax, ((_, term), members) in zip(axes[len(health) :], losses.items(), strict=True):
        for each in members:
            samples.append(curve := study.curve(each, term))
            band(ax, np.arange(len(curve.mean)) + 1, curve, look[each])
        label_axes(ax, "epoch", term + " (log scale)" * _use_log_scale(ax), whole_x=True)
    add_run_legend(figure, look, marked=bool(health))
    return figure, [
        HELD_OUT * (PROBE in health),
        "A rank near 1 or a spread near 0 means that the features have collapsed." * bool(health),
        "Losses and their terms are means over an epoch, and do not compare across methods.",
        captions.spread("Lines and bands", samples, labels),
        *captions.conditions(chosen.only(labels)),
        captions.not_shown(len(terms) - len(kept), "further terms"),
    ]


def _use_log_scale(ax: Axes) -> bool:
    """Makes the scale logarithmic where the first epochs would flatten all the others."""
    low, high = ax.dataLim.intervaly
    if not 0 < LOG_SCALE_RATIO * low < high:
        return False
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    return True
