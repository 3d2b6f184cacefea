"""Accuracy against the time spent pretraining, on one kind of hardware."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from harness.report.aggregates import PRETRAINING_RUNS
from harness.report.figures import captions
from harness.report.figures.canvas import add_legend, band, bars, columns_for, grid, label_axes
from harness.report.figures.fractions import percents_of
from harness.report.figures.pretraining import PROBE, checks
from harness.report.figures.scores import headline
from harness.report.figures.series import Chosen, Sample, Series, choose, grouped, plainest_first
from harness.report.figures.study import Measured, Painting, Sketch, Study
from harness.report.figures.style import Look, looks
from harness.report.figures.text import metric_label
from harness.report.figures.tuning import tested_settings
from harness.report.words import counted, listed

MOST_RUNS = 8
MOST_PROBE_PANELS = 4
MOST_TEST_PANELS = 2
UNITS = {"h": 3600, "min": 60, "s": 1}


class Task(NamedTuple):
    protocol: str
    dataset: str
    setting: str
    metric: str


def _timed_fairly(outcome: Measured) -> bool:
    """Not if it moved to other hardware or shared its own."""
    return bool(outcome.curves.get("seconds") and outcome.timed_on)


def sketches(study: Study) -> Iterator[Sketch]:
    on_one_machine = (
        replace(each, records=records)
        for each in study.pretrainings
        for records in grouped(each.finished, lambda record: record.hardware).values()
    )
    for hardware, series in grouped(on_one_machine, lambda each: each.records[0].hardware).items():
        chosen = choose(series, MOST_RUNS)
        timed = {
            replace(each, records=records): label
            for each, label in chosen.labels.items()
            if (records := [record for record, outcome in study.outcomes(each) if _timed_fairly(outcome)])
        }
        tests = _tests(study, timed)
        if tests or any(checks(study, each, PROBE) for each in timed):
            untimed = sum(len(each.records) for each in chosen.labels) - sum(len(each.records) for each in timed)
            paint = partial(_paint, study, Chosen(timed, chosen.left_out), tests, hardware, untimed)
            yield Sketch(("time", hardware), f"Accuracy against pretraining time: {hardware}", None, paint)


def _task(series: Series) -> Task | None:
    metric = headline(series)
    return Task(str(series.job.protocol), series.job.dataset, series.scores[0].setting, metric) if metric else None


def _tests(study: Study, timed: Mapping[Series, str]) -> dict[Task, dict[Series, Sample]]:
    """The scores of each pretraining on the tasks that most of them share. Frozen features come first."""
    origins = {record.job.id: each for each in timed for record in each.records}
    children = [
        replace(each, records=records)
        for each in study.series
        if (records := [record for record in each.records if record.job.parent in origins])
    ]
    scored: dict[Task, dict[Series, Sample]] = {}
    for each in plainest_first(children):
        if (
            (task := _task(each))
            and not percents_of(each)
            and (values := each.values(task.setting, task.metric, "last"))
        ):
            scored.setdefault(task, {}).setdefault(origins[str(each.job.parent)], Sample.of(each, values))

    def rank(task: Task) -> tuple[Any, ...]:
        series = next(iter(scored[task].values())).series
        labelled = study.first(series).per_shape.get("labels", ())
        return bool(tested_settings(study, series)), -len(scored[task]), -len(labelled), task

    return {task: scored[task] for task in sorted(scored, key=rank)[:MOST_TEST_PANELS]}


def _controls(study: Study, tests: Mapping[Task, Any], timed: Mapping[Series, str]) -> dict[Series, str]:
    backbones = {each.job.backbone for each in timed}
    fitting = (each for each in study.series if each.from_scratch and each.job.backbone in backbones)
    ranked = plainest_first(each for each in fitting if _task(each) in tests)
    firsts = [members[0] for members in grouped(ranked, lambda each: (each.job.backbone, _task(each))).values()]
    return {each: each.job.method + f" ({each.job.backbone})" * (len(backbones) > 1) for each in firsts}


def _paint(
    study: Study, chosen: Chosen, tests: Mapping[Task, Mapping[Series, Sample]], hardware: str, untimed: int
) -> Painting:
    controls = _controls(study, tests, chosen.labels)
    labels = chosen.labels | controls
    look = looks(labels, study.colours)
    elapsed = {each: study.curve(each, "seconds").mean.cumsum() for each in chosen.labels}
    longest = max(seconds[-1] for seconds in elapsed.values())
    unit = next((name for name, seconds in UNITS.items() if longest >= 3 * seconds), "s")
    elapsed = {each: seconds / UNITS[unit] for each, seconds in elapsed.items()}
    probed = {each: found for each in chosen.labels if (found := checks(study, each, PROBE))}
    probes = dict(list(grouped(probed, lambda each: each.pretrain_data).items())[:MOST_PROBE_PANELS])
    titles = [f"during pretraining on {data}" for data in probes]
    titles += [listed(task.protocol, task.dataset, task.setting) for task in tests]
    figure, axes = grid(titles, columns_for(len(titles), 3), 1.9)

    for ax, members in zip(axes, probes.values(), strict=False):
        for each in members:
            epochs, curve = probed[each]
            band(ax, elapsed[each][epochs.round().astype(int) - 1], curve, look[labels[each]], labels[each], True)
        label_axes(ax, f"pretraining time ({unit})", "held-out accuracy (%)")
    samples: dict[Sample, str] = {}
    for ax, (task, scored) in zip(axes[len(probes) :], tests.items(), strict=True):
        for each, sample in scored.items():
            samples[sample] = labels[each]
            bars(ax, {elapsed[each][-1]: sample}, look[labels[each]], labels[each])
        for each in (each for each in controls if _task(each) == task):
            sample = Sample.of(each, each.values(task.setting, task.metric, "last"))
            samples[sample] = labels[each]
            _level(ax, sample, look[labels[each]], labels[each])
        label_axes(ax, f"pretraining time ({unit})", f"test {metric_label(task.metric)}")
        ax.margins(y=0.1)
    for ax in axes:
        ax.set_xlim(0, 1.08 * longest / UNITS[unit] or 1)

    add_legend(figure, [(label, each.handle(marked=label not in controls.values())) for label, each in look.items()])
    return figure, [
        f"Wall-clock training time on {hardware}, without warm-up, compilation and probes.",
        *_of_the_panels([curve for _, curve in probed.values()], chosen.labels, samples),
        "Grey levels are the same test without pretraining." * bool(controls),
        *captions.conditions(chosen),
        f"Left out, with no time on this hardware alone: {counted(untimed, PRETRAINING_RUNS)}." * bool(untimed),
    ]


def _level(ax: Axes, sample: Sample, look: Look, label: str) -> None:
    ax.axhline(float(sample.mean), label=label, linewidth=0.9, zorder=1.8, **look.line())
    if sample.n > 1:
        low, high = sample.mean + np.array([-1, 1]) * sample.std
        ax.axhspan(low, high, color=look.colour, alpha=0.1, linewidth=0)


def _of_the_panels(probes: Sequence[Sample], labels: Mapping[Series, str], tests: Mapping[Sample, str]) -> list[str]:
    return [
        "Held-out accuracy is an SVM's, on training shapes held out of its fit: it is no test score." * bool(probes),
        captions.spread("Lines and bands", probes, labels),
        "Test scores are those of the finished pretraining, by the last epoch or mean round." * bool(tests),
        captions.spread("Points and bars", list(tests), {sample.series: label for sample, label in tests.items()}),
    ]
