"""Fine-tuning against training from scratch: scores epoch by epoch, and against the share of labels."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from harness.report.aggregates import Aggregate, Group
from harness.report.figures import captions
from harness.report.figures.canvas import MOST_PANELS, add_run_legend, band, bars, columns_for, grid, label_axes, looks
from harness.report.figures.study import Chosen, Painting, Sample, Sketch, Study, choose, headline, run_of
from harness.report.figures.text import metric_label
from harness.report.words import grouped, joined
from harness.words import name_a_few

TEST = "test/"


def by_share(group: Group) -> dict[float, Aggregate]:
    """The scores of settings such as `5%`, by their share of labels."""
    shares = (each for each in group.headlines if re.fullmatch(r"\d+(\.\d+)?(e-\d+)?%", each.setting))
    return {share: each for each in shares if (share := float(each.setting[:-1])) > 0 and not each.score.cost}


def tested_settings(study: Study, group: Group) -> list[str]:
    """The settings with a score for each epoch. Voting rounds have no training time beside them."""
    curves = study.first(group).curves
    epochs = len(curves.get("seconds", ()))
    return [name[len(TEST) :] for name, curve in curves.items() if name.startswith(TEST) and len(curve) == epochs > 0]


def sketches(study: Study) -> Iterator[Sketch]:
    for protocol, groups in study.protocols.items():
        chosen = choose((each for each in groups if not by_share(each)), name_backbones=False)
        if any(tested_settings(study, each) for each in chosen.labels):
            against = len({each.job.control for each in chosen.labels}) == 2
            title = "Fine-tuning against training from scratch" if against else "Training on the task"
            yield Sketch(("tuning", protocol), f"{title}: {protocol}", protocol, partial(_epochs, study, chosen))
        if len({share for each in groups for share in by_share(each)}) > 1:
            chosen = choose(filter(by_share, groups), name_backbones=False)
            title = f"Scores against the share of labels: {protocol}"
            yield Sketch(("fractions", protocol), title, protocol, partial(_shares, study, chosen))


def _epochs(study: Study, chosen: Chosen) -> Painting:
    lines = [(each, setting) for each in chosen.labels for setting in tested_settings(study, each)]
    wanted = grouped(lines, lambda line: (line[0].job.backbone, line[0].job.dataset, line[1]), ordered=True)
    panels = dict(list(wanted.items())[:MOST_PANELS])
    backbones = Counter(backbone for backbone, _, _ in panels)
    titles = [joined(data, setting, name * (len(backbones) > 1)) for name, data, setting in panels]
    counts = set(backbones.values())  # a row for each backbone, where they have the same panels
    columns = max(counts) if len(counts) == 1 and 2 < max(counts) <= 4 else columns_for(len(panels))
    figure, axes = grid(titles, columns, 1.5 if columns > 2 else 1.9)
    chosen = chosen.only(each for members in panels.values() for each, _ in members)
    look, samples = looks(chosen.labels, study.colours), []
    # A run that is set in steps is tested at equal intervals, which are not passes over the data.
    in_steps = any(each.job.settings.get("protocol", {}).get("steps") for each in chosen.labels)
    for index, (ax, members) in enumerate(zip(axes, panels.values(), strict=True)):
        for group, setting in members:
            samples.append(curve := study.curve(group, TEST + setting))
            tests = np.arange(len(curve.mean)) + 1
            band(ax, 100 * tests / len(tests) if in_steps else tests, curve, look[group])
        x = "training done (%)" if in_steps else "epoch"
        metric = f"{study.scored} {metric_label(headline(members[0][0]))}"
        label_axes(ax, x * (index + columns >= len(axes)), metric * (index % columns == 0), whole_x=True)
    add_run_legend(figure, look)
    controls = name_a_few(label for each, label in chosen.labels.items() if each.job.control)
    return figure, [
        f"The {study.scored} score {'during' if in_steps else 'after each epoch of'} training on the task.",
        f"Grey is training from scratch ({controls})." * bool(controls),
        captions.spread("Lines and bands", samples, chosen.labels),
        *captions.conditions(chosen),
        captions.not_shown(len(wanted) - len(panels), "further panels"),
    ]


def _shares(study: Study, chosen: Chosen) -> Painting:
    wanted = grouped(chosen.labels, lambda each: (each.job.dataset, each.job.backbone), ordered=True)
    panels = dict(list(wanted.items())[:MOST_PANELS])
    chosen = chosen.only(each for members in panels.values() for each in members)
    figure, axes = grid([joined(*key) for key in panels], columns_for(len(panels), 3), 2.1)
    look, samples = looks(chosen.labels, study.colours), list[Sample]()
    for ax, members in zip(axes, panels.values(), strict=True):
        # A line joins only the shares of one run on one release of the data.
        for line in grouped(members, lambda g: (look[g], run_of(g), g.job.fingerprints.get("scored"))).values():
            points = {share: Sample(g, each.values) for g in line for share, each in by_share(g).items() if each.n}
            bars(ax, points, look[line[0]])
            samples += points.values()
        ticks = sorted({share for each in members for share in by_share(each)})
        ax.set_xscale("log")
        ax.set_xticks(ticks, [f"{share:g}" for share in ticks])
        ax.minorticks_off()
        label_axes(ax, "labelled shapes (%)", f"{study.scored} {metric_label(headline(members[0]))}")
    add_run_legend(figure, look, marked=True)
    return figure, [
        f"The last epoch's {study.scored} score against the share of the training shapes that keep their labels.",
        captions.spread("Points and bars", samples, chosen.labels),
        *captions.conditions(chosen),
        captions.not_shown(len(wanted) - len(panels), "further panels"),
    ]
