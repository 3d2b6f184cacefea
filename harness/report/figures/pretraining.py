"""The course of pretraining: the health of the features, and each term of the loss."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from harness.report.figures import captions
from harness.report.figures.canvas import MOST_PANELS, add_legend, band, columns_for, grid, label_axes
from harness.report.figures.series import Chosen, Sample, Series, choose, grouped
from harness.report.figures.study import Painting, Sketch, Study
from harness.report.figures.style import looks

MOST_RUNS = 8
MONITOR = "monitor/"
CHECKS, PROBE = f"{MONITOR}epoch", f"{MONITOR}probe_accuracy"
HEALTH = {  # the title and the axis of each curve
    PROBE: ("linear probe", "held-out accuracy (%)"),
    f"{MONITOR}effective_rank": ("effective rank", "dimensions"),
    f"{MONITOR}feature_spread": ("feature spread", "mean sd of a feature"),
}


def checks(study: Study, series: Series, name: str) -> tuple[np.ndarray, Sample] | None:
    """A health curve, and the epochs after which it was read."""
    epochs, curve = study.curve(series, CHECKS), study.curve(series, name)
    return (epochs.mean, curve) if curve.n and epochs.n and len(epochs.mean) == len(curve.mean) else None


def _terms(study: Study, series: Series) -> list[str]:
    curves = study.first(series).curves
    terms = [name for name, curve in curves.items() if curve and name != "seconds" and not name.startswith(MONITOR)]
    return sorted(terms, key=lambda name: name != "loss")


def sketches(study: Study) -> Iterator[Sketch]:
    for data, series in grouped(study.pretrainings, lambda each: each.pretrain_data).items():
        chosen = choose(series, MOST_RUNS)
        if any(_terms(study, each) for each in chosen.labels):
            yield Sketch(("pretraining", data), f"Pretraining on {data}", None, partial(_paint, study, chosen))


def _losses(study: Study, runs: Sequence[Series], room: int) -> tuple[list[tuple[Series, str]], int]:
    """Each run's total before any run's terms, and how many do not fit."""
    terms = [[(each, term) for term in _terms(study, each)] for each in runs]
    kept = list(filter(None, chain.from_iterable(zip_longest(*terms))))[:room]
    return [pair for pair in chain(*terms) if pair in kept], sum(map(len, terms)) - len(kept)


def _paint(study: Study, chosen: Chosen) -> Painting:
    labels = {each: label for each, label in chosen.labels.items() if _terms(study, each)}
    read = {name: {each: found for each in labels if (found := checks(study, each, name))} for name in HEALTH}
    health = {name: curves for name, curves in read.items() if curves}
    losses, left_out = _losses(study, list(labels), MOST_PANELS + 4 - len(health))
    titles = [HEALTH[name][0] for name in health] + [labels[each] for each, _ in losses]
    figure, axes = grid(titles, columns_for(len(titles)), 1.45)
    look, samples = looks(labels, study.colours), []
    for ax, (name, curves) in zip(axes, health.items(), strict=False):
        for each, (epochs, curve) in curves.items():
            band(ax, epochs, curve, look[labels[each]], labels[each], marked=True)
        label_axes(ax, "epoch", HEALTH[name][1], whole_x=True)
        ax.set_xlim(left=0)
        if name != PROBE:  # collapse is a fall to zero
            ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    for ax, (each, term) in zip(axes[len(health) :], losses, strict=True):
        samples.append(curve := study.curve(each, term))
        band(ax, np.arange(len(curve.mean)) + 1, curve, look[labels[each]], labels[each])
        label_axes(ax, "epoch", term, whole_x=True)
    add_legend(figure, {label: each.handle(marked=True) for label, each in look.items()})
    return figure, [
        "The probe is an SVM on frozen features, scored on training shapes held out of its fit: it is no test score."
        * (PROBE in health),
        "A rank near 1 or a spread near 0 means that the features have collapsed." * bool(health),
        "Losses and their terms are means over an epoch, and do not compare across methods.",
        captions.spread("Lines and bands", samples, labels),
        *captions.conditions(Chosen(labels, chosen.left_out)),
        captions.not_shown(left_out, "further terms"),
    ]
