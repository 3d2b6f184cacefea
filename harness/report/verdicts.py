"""Sets a score beside its published figure, and says whether it reproduces that."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from harness.differences import Difference
from harness.plugins.published import Figure
from harness.report.aggregates import PRETRAINING_RUNS, Aggregate, Group
from harness.report.papers import remarks
from harness.report.sweeps import Sweep
from harness.report.words import counted, number, unique

VERDICTS = REPRODUCED, ABOVE, BELOW = "reproduced", "above", "below"
STANDARD_ERRORS = 1.96
LEAST_MARGIN = 0.5  # points. Neither side's ± covers a second pretraining, or the choice of an epoch.
COST_MARGIN = 0.1  # of the published figure
RULE = (
    f"A score is reproduced if its gap to the paper, read by the paper's own rule, is within {STANDARD_ERRORS} "
    f"standard errors of that gap or within {LEAST_MARGIN} points (a time: within {COST_MARGIN:.0%}); otherwise it is "
    "above or below. Under other conditions than the paper's there is no verdict, and the notes name the differences."
)


@dataclass(frozen=True, slots=True)
class Check:
    figure: Figure
    gap: float  # ours less the paper's; NaN without a score, and between machines
    margin: float
    verdict: str  # empty where there are obstacles
    differences: tuple[str, ...]  # from the paper's conditions, beyond those that the jobs recorded
    obstacles: tuple[str, ...]  # the differences of either kind that rule out a verdict


def _matches(difference: Difference, patterns: Iterable[str]) -> bool:
    """Whether a pattern, in which `*` is any text, fits the key or `key=value`."""
    shapes = (re.escape(pattern).replace(r"\*", ".*") for pattern in patterns)
    return any(re.fullmatch(shape, text) for shape in shapes for text in (difference.key, difference.fact))


def _on_other_hardware(ours: Aggregate, figure: Figure) -> bool:
    return ours.score.cost and not (figure.hardware and figure.hardware in ours.group.hardware)


def _derived_differences(ours: Aggregate, figure: Figure) -> Iterator[tuple[str, bool]]:
    """Each with whether it rules out a verdict."""
    group, job = ours.group, ours.group.job
    if figure.pretrain_data not in (None, job.pretrain_data):
        yield f"pretrained on {job.pretrain_data} (paper: {figure.pretrain_data})", job.pretrain_data != "unknown"
    if figure.n and ours.n and (figure.n, figure.spread) != (ours.n, group.spread):
        too_few = len(ours.values) < figure.n  # more evidence than the paper has is no obstacle
        yield f"{counted(ours.n, group.spread)} (paper: {counted(figure.n, figure.spread)})", too_few
    if len(ours.values) < group.planned_jobs or (group.spread == PRETRAINING_RUNS and ours.n < group.planned_n):
        yield "some planned jobs have no score", True
    if ours.n and _on_other_hardware(ours, figure):
        yield f"other hardware (paper: {figure.hardware or 'not stated'})", True
    if group.superseded:
        yield "superseded code", True
    for pattern, lack in figure.needs.items():
        if not any(_matches(each, [pattern]) for each in group.differences):
            yield lack, True
    yield from ((text, True) for text in figure.differences)
    yield from ((text, False) for text in figure.departures)


def _margin(ours: Aggregate, figure: Figure) -> float:
    """The test shapes are the same on both sides, so only the runs' noise counts. One side's ± stands in for both."""
    if ours.score.cost:
        return COST_MARGIN * figure.mean
    our_std = ours.std if ours.n > 1 else figure.std or 0
    their_std = our_std if figure.std is None else figure.std
    error = math.sqrt(our_std**2 / max(ours.n, 1) + their_std**2 / (figure.n or 1))
    return max(LEAST_MARGIN, STANDARD_ERRORS * error)


def check(ours: Aggregate, figure: Figure) -> Check:
    derived = dict(_derived_differences(ours, figure))
    accepted = (*figure.accepted, *figure.needs, *remarks().accepted)
    unaccepted = (str(each) for each in ours.group.differences if not _matches(each, accepted))
    obstacles = tuple(unique([*unaccepted, *(text for text, decisive in derived.items() if decisive)]))
    gap = math.nan if _on_other_hardware(ours, figure) else ours.mean - figure.mean
    margin, verdict = _margin(ours, figure), ""
    if not obstacles:
        looks_equal = number(abs(gap), figure.mean) == number(margin, figure.mean)  # as the tables round them
        verdict = REPRODUCED if abs(gap) <= margin or looks_equal else ABOVE if gap > 0 else BELOW
    return Check(figure, gap, margin, verdict, tuple(derived), obstacles)


def check_all(groups: Iterable[Group]) -> dict[Aggregate, Check]:
    """Checks the scores that have a published figure. Demonstrations and validation scores have none."""
    checks = {}
    for group in (group for group in groups if group.scope.comparable):
        for figure in group.published.figures:
            task, reading = figure.subject[:3], (figure.setting, figure.metric, figure.selection)
            if task == (group.job.backbone, group.job.protocol, group.job.dataset) and reading in group.aggregates:
                checks[group.aggregates[reading]] = check(group.aggregates[reading], figure)
    return checks


def check_ablation(sweep: Sweep, main: Mapping[Aggregate, Check]) -> dict[Aggregate, Check]:
    """Checks each row against its published figure, under the conditions of the paper's main result."""
    ablation, job, checks = sweep.ablation, sweep.first.job, {}
    task = ablation and (ablation.backbone, ablation.protocol, ablation.dataset)
    if not (ablation and sweep.first.scope.comparable and task == (job.backbone, job.protocol, job.dataset)):
        return {}
    means = {row.label: row.mean for row in ablation.rows}
    for ours in (each for each in sweep.scores if means.get(sweep.rows[each.group]) is not None):
        known = main[ours].figure.model_dump() if ours in main else {"paper": ablation.method}
        fields = ablation.model_dump(include={"method", "backbone", "protocol", "dataset", "setting", "where"})
        fields |= {"metric": ours.metric, "selection": ours.selection, "mean": means[sweep.rows[ours.group]]}
        fields |= {"std": None, "n": None, "note": "", "rule": "One value a row, by a rule not stated."}
        accepted = (*known.get("accepted", ()), *sweep.keys)
        checks[ours] = check(ours, Figure.model_validate(known | fields | {"accepted": accepted}))
    return checks
