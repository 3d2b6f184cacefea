"""Every seed's score, beside the published figure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from harness.report.aggregates import Aggregate, Group, aggregates_of
from harness.report.figures import captions
from harness.report.figures.canvas import (
    INK,
    LINE_INCHES,
    MOST_PANELS,
    PALE,
    add_legend,
    columns_for,
    grid,
    round_ticks,
)
from harness.report.figures.study import Painting, Sample, Sketch, Study, choose, headline
from harness.report.figures.text import line_count, metric_label, width, wrapped
from harness.report.tables.scores import Placed, ordered_columns
from harness.report.variants import GREY
from harness.report.verdicts import Check, check_all
from harness.report.words import grouped, joined, unique

LABEL_INCHES = 1.5
LANE_INCHES = 0.135
PAPER: dict[str, Any] = {"marker": "D", "markersize": 3.2, "markeredgewidth": 0.7, "color": INK, "linestyle": ""}


def sketches(study: Study) -> Iterator[Sketch]:
    for protocol, groups in study.protocols.items():
        if any(map(headline, groups)):
            title = f"Scores of each seed: {protocol}"
            yield Sketch(("scores", protocol), title, protocol, partial(_paint, study, groups))


def _paint(study: Study, candidates: Sequence[Group]) -> Painting:
    chosen = choose(filter(headline, candidates))
    scores, checks = list(aggregates_of(chosen.labels)), check_all(chosen.labels)
    # The headline metric, and any other total that a paper reports.
    firsts = {each.metric for each in map(headline, chosen.labels) if each}
    shown = (each for each in scores if each.metric in firsts or (each in checks and not each.is_breakdown))
    wanted = ordered_columns(Placed(each, (), each.column) for each in shown if not each.score.cost)
    panels, rows = wanted[:MOST_PANELS], unique(chosen.labels.values())
    labels = {each: chosen.labels[each.group] for each in scores if each.column in panels}
    published = _closest({each: check for each, check in checks.items() if each in labels})

    ticks = [wrapped(label, LABEL_INCHES) for label in rows]
    lanes = _lanes(labels, published)
    two_readings = {"last", "best"} <= lanes.keys()
    row_inches = max(LANE_INCHES * (len(lanes) + 0.8), LINE_INCHES * line_count(ticks) + 0.04)
    titles = [joined(panel.dataset, panel.setting) for panel in panels]
    # A gap to the paper is a fraction of a point, which takes a wide panel to see.
    columns = columns_for(len(panels), 3 if published and len(panels) * len(rows) <= 36 else 4)
    figure, axes = grid(titles, columns, 0.45 + row_inches * len(rows), max(map(width, ticks)))
    samples = []
    for each, label in labels.items():
        ax, row = axes[panels.index(each.column)], rows.index(label)
        if each.n:
            samples.append(Sample(each.group, each.values))
            colour = study.colours[each.group.job.method]
            _seeds(ax, row + lanes[each.selection], samples[-1], colour, each.selection, 0.045 / row_inches)
        elif each.selection == "last":
            ax.text(0.03, row, "failed", transform=ax.get_yaxis_transform(), va="center", color=GREY)
        if each in published:
            _published(ax, row + lanes[f"published {each.selection}"], published[each])
    backbones = list({label: each.job.backbone for each, label in chosen.labels.items()}.values())
    for index, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        _frame(ax, ticks * (index % columns == 0), backbones, next(each for each in labels if each.column == panel))

    add_legend(figure, _legend_entries(two_readings, samples, list(published.values())), 0.16)
    return figure, [
        f"{study.scored.capitalize()} scores, with a dot for each of the n values.",
        "Filled dots are the last epoch or mean round; open dots are the best on the scored shapes." * two_readings,
        captions.spread("Ticks and bars", samples, chosen.labels),
        *_published_caption(published, labels),
        *captions.conditions(chosen),
        captions.not_shown(len(wanted) - len(panels), "further panels"),
    ]


def _closest(checks: Mapping[Aggregate, Check]) -> dict[Aggregate, Check]:
    """For each published figure, the check of the run nearest to its conditions, so that it is drawn once."""
    nearest_first = sorted(checks, key=lambda each: (len(each.group.job.overrides), len(checks[each].obstacles)))
    holders = {id(checks[each].figure): each for each in reversed(nearest_first)}
    return {each: check for each, check in checks.items() if each in holders.values()}


def _lanes(ours: Iterable[Aggregate], published: Iterable[Aggregate]) -> dict[str, float]:
    """Each reading's offset within a row. A published figure lies under its reading, where no seed can hide it."""
    used = {each.selection for each in ours} | {f"published {each.selection}" for each in published}
    names = [name for name in ("last", "published last", "best", "published best") if name in used]
    return {name: (index - (len(names) - 1) / 2) / (len(names) + 0.5) for index, name in enumerate(names)}


def _seeds(ax: Axes, y: float, sample: Sample, colour: str, selection: str, room: float) -> None:
    # Fanned out by seed and not at random, so that ties show and the figure repeats.
    fan = np.linspace(-1, 1, sample.n) * room * min(1, (sample.n - 1) / 4)
    fill = colour if selection == "last" else "white"
    if sample.std is not None:
        ends = [sample.mean - sample.std, sample.mean + sample.std]
        ax.plot(ends, [y, y], color=colour, alpha=0.3, linewidth=4, solid_capstyle="butt", gid="sd")
        ax.plot(sample.mean, y, "|", color=INK, markersize=8, markeredgewidth=0.7, gid="mean", zorder=2.5)
    ax.plot(sample.values, y + fan, "o", color=colour, mfc=fill, markersize=2.5, markeredgewidth=0.6, gid=selection)


def _published(ax: Axes, y: float, check: Check) -> None:
    if check.figure.std:
        ends = check.figure.mean + np.array([-1, 1]) * check.figure.std
        ax.plot(ends, [y, y], "|-", color=INK, linewidth=0.7, markersize=3, markeredgewidth=0.7, gid="paper sd")
    ax.plot(check.figure.mean, y, **PAPER, mfc="white" if check.obstacles else INK, gid="paper")


def _frame(ax: Axes, ticks: Sequence[str], backbones: Sequence[str], score: Aggregate) -> None:
    """Draws a panel's axes and the rules between its rows. A darker rule parts backbones, which are ranked apart."""
    ax.set_yticks(range(len(ticks)), ticks)
    ax.set(ylim=(len(backbones) - 0.5, -0.5), xlabel=wrapped(metric_label(score), 1.3))
    rules = [PALE if above == below else GREY for above, below in pairwise(backbones)]
    ax.hlines(np.arange(len(rules)) + 0.5, 0, 1, rules, linewidth=0.5, transform=ax.get_yaxis_transform())
    ax.tick_params(axis="y", length=0, pad=4)
    ax.xaxis.set_major_locator(round_ticks(4))
    ax.margins(x=0.08)
    ax.grid(axis="x")


def _legend_entries(two_readings: bool, samples: Sequence[Sample], published: Sequence[Check]) -> list[tuple[str, Any]]:
    def dot(fill: str) -> Line2D:
        return Line2D([], [], marker="o", color=GREY, mfc=fill, markersize=3, markeredgewidth=0.6, linestyle="")

    key: dict[str, Any] = {"last": dot(GREY), "best": dot("white")} if two_readings else {"score": dot(GREY)}
    if any(sample.n > 1 for sample in samples):
        bar = Line2D([], [], color=GREY, alpha=0.3, linewidth=4, solid_capstyle="butt")
        key["mean ± sd"] = (bar, Line2D([], [], marker="|", color=INK, markersize=7, markeredgewidth=0.7, linestyle=""))
    if any(not check.obstacles for check in published):
        key["published"] = Line2D([], [], **PAPER)
    if any(check.obstacles for check in published):
        key["published (other conditions)"] = Line2D([], [], **PAPER, mfc="white")
    return list(key.items())


def _published_caption(published: Mapping[Aggregate, Check], labels: Mapping[Aggregate, str]) -> list[str]:
    if not published:
        return []
    figures = [check.figure for check in published.values()]
    papers = grouped(figures, lambda figure: figure.paper)
    sources = (joined(paper, *unique(figure.where for figure in own)) for paper, own in papers.items())
    differences = [
        (labels[e], str(d)) for e, own in published.items() for d in (*e.group.differences, *own.differences)
    ]
    unlike = captions.by_label(differences, (labels[each] for each in published))
    return [
        f"Diamonds are published figures, under the reading that the paper reports ({'; '.join(sources)}).",
        "An open diamond is not like for like." * any(check.obstacles for check in published.values()),
        f"Conditions differ from the paper's: {unlike}." * bool(unlike),
    ]
