"""Accuracy against the time spent pretraining, on one kind of hardware."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from harness.report.aggregates import PRETRAINING_RUNS, Aggregate, Column, Group
from harness.report.comparisons import control_of
from harness.report.figures import captions
from harness.report.figures.canvas import add_run_legend, band, bars, columns_for, grid, label_axes, looks
from harness.report.figures.pretraining import HELD_OUT, PROBE, health_curve
from harness.report.figures.study import Chosen, Painting, Sample, Sketch, Study, choose, headline, plainest_first
from harness.report.figures.text import metric_label
from harness.report.figures.tuning import by_share, tested_settings
from harness.report.words import counted, grouped, joined, unique

MOST_PROBE_PANELS = 4
MOST_TEST_PANELS = 2
UNITS = {"h": 3600, "min": 60, "s": 1}

Tests = dict[tuple[str, Column], dict[Group, Aggregate]]  # by protocol and column, then by pretraining


def sketches(study: Study) -> Iterator[Sketch]:
    for hardware in sorted({record.hardware for each in study.pretrainings for record in each.finished}):
        here = {each: [r for r in each.finished if r.hardware == hardware] for each in study.pretrainings}
        # A run that moved to other hardware, or shared its own, has no `timed_on`.
        alone = (replace(each, records=own) for each in here if (own := [r for r in here[each] if r.timed_on]))
        timed = [each for each in alone if study.curve(each, "seconds").n]
        chosen = choose(timed)
        tests = _tests(study, chosen.labels)
        if tests or any(health_curve(study, each, PROBE) for each in chosen.labels):
            untimed = sum(map(len, here.values())) - sum(len(each.records) for each in timed)
            paint = partial(_paint, study, chosen, tests, hardware, untimed)
            yield Sketch(("time", hardware), f"Accuracy against pretraining time: {hardware}", None, paint)


def _tests(study: Study, timed: Mapping[Group, str]) -> Tests:
    """The scores of each pretraining on the tasks that most of them share. Frozen features come first."""
    origins, tests = {record.job.id: each for each in timed for record in each.records}, Tests()
    for each in plainest_first(study.groups):
        records = [record for record in each.finished if record.job.parent in origins]
        if records and not by_share(each) and (score := headline(replace(each, records=records))):
            tests.setdefault((each.job.stage, score.column), {}).setdefault(origins[str(records[0].job.parent)], score)

    def rank(task: tuple[str, Column]) -> tuple[Any, ...]:
        group = next(iter(tests[task].values())).group
        labelled = study.first(group).per_shape.get("labels", ())
        return bool(tested_settings(study, group)), -len(tests[task]), -len(labelled), task

    return {task: tests[task] for task in sorted(tests, key=rank)[:MOST_TEST_PANELS]}


def _paint(study: Study, chosen: Chosen, tests: Tests, hardware: str, untimed: int) -> Painting:
    candidates = [score for each in plainest_first(study.groups) if each.job.control and (score := headline(each))]
    controls = {
        task: unique(filter(None, (control_of(each, candidates) for each in own.values())))
        for task, own in tests.items()
    }
    labels = chosen.labels | choose(each.group for own in controls.values() for each in own).labels
    look = looks(labels, study.colours)
    elapsed = {each: study.curve(each, "seconds").mean.cumsum() for each in chosen.labels}
    longest = max(seconds[-1] for seconds in elapsed.values())
    unit = next((name for name, seconds in UNITS.items() if longest >= 3 * seconds), "s")
    probed = {each: found for each in chosen.labels if (found := health_curve(study, each, PROBE))}
    probes = dict(list(grouped(probed, lambda each: each.job.pretrain_data, ordered=True).items())[:MOST_PROBE_PANELS])
    titles = [f"during pretraining on {data}" for data in probes] + [joined(name, *task[:2]) for name, task in tests]
    figure, axes = grid(titles, columns_for(len(titles), 3), 1.9)
    for ax, members in zip(axes, probes.values(), strict=False):
        for each in members:
            epochs, curve = probed[each]
            seconds = np.append(0, elapsed[each])[epochs.round().astype(int)]
            band(ax, seconds / UNITS[unit], curve, look[each], marked=True)
        label_axes(ax, f"pretraining time ({unit})", "held-out accuracy (%)")
    samples = []
    for ax, (task, scored) in zip(axes[len(probes) :], tests.items(), strict=True):
        for each, score in scored.items():
            labels[score.group] = labels[each]
            samples.append(Sample(score.group, score.values))
            bars(ax, {elapsed[each][-1] / UNITS[unit]: samples[-1]}, look[each])
        for control in (each for each in controls[task] if each.group in look):
            samples.append(Sample(control.group, {seeds: np.full(2, v) for seeds, v in control.values.items()}))
            band(ax, [0, 1.08 * longest / UNITS[unit]], samples[-1], look[control.group])
        label_axes(ax, f"pretraining time ({unit})", f"{study.scored} {metric_label(score)}")
        ax.margins(y=0.1)
    for ax in axes:
        ax.set_xlim(0, 1.08 * longest / UNITS[unit] or 1)
    add_run_legend(figure, look, marked=True)
    return figure, [
        f"Wall-clock training time on {hardware}, without warm-up, compilation and probes.",
        HELD_OUT * bool(probes),
        captions.spread("Lines and bands", [curve for _, curve in probed.values()], labels),
        "Test scores are those of the finished pretraining, by the last epoch or mean round." * bool(tests),
        captions.spread("Points and bars", samples, labels),
        "Grey levels are the same test without pretraining." * any(controls.values()),
        *captions.conditions(chosen),
        f"Left out, as not timed on this hardware alone: {counted(untimed, PRETRAINING_RUNS)}." * bool(untimed),
    ]
