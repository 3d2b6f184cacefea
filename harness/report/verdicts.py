"""Sets a score beside its published figure, and says whether it reproduces that."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from harness.report.aggregates import PRETRAINING_RUNS, Aggregate, Group
from harness.report.metrics import is_cost
from harness.report.papers import remarks
from harness.report.published import Figure, published_figures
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


def _matches(text: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)


def _on_other_hardware(ours: Aggregate, figure: Figure) -> bool:
    return is_cost(ours.metric) and not (figure.hardware and figure.hardware in ours.group.hardware)


def _derived_differences(ours: Aggregate, figure: Figure) -> Iterator[tuple[str, bool]]:
    """Each with whether it rules out a verdict."""
    group, job = ours.group, ours.group.job
    if figure.pretrain_data not in (None, job.pretrain_data):
        yield f"pretrained on {job.pretrain_data} (paper: {figure.pretrain_data})", True
    if figure.n and ours.n and (figure.n, figure.spread) != (ours.n, group.spread):
        too_few = len(ours.values) < figure.n  # more evidence than the paper has is no obstacle
        yield f"{counted(ours.n, group.spread)} (paper: {counted(figure.n, figure.spread)})", too_few
    if len(ours.values) < group.planned_jobs or (group.spread == PRETRAINING_RUNS and ours.n < group.planned_n):
        yield "some planned jobs have no score", True
    if ours.n and _on_other_hardware(ours, figure):
        yield f"other hardware (paper: {figure.hardware or 'not stated'})", True
    for pattern, lack in figure.needs.items():
        if not any(fnmatchcase(text, pattern) for text in group.differences):
            yield lack, True
    yield from ((text, True) for text in figure.differences)
    yield from ((text, False) for text in figure.departures)


def _margin(ours: Aggregate, figure: Figure) -> float:
    """The test shapes are the same on both sides, so only the runs' noise counts. One side's ± stands in for both."""
    if is_cost(ours.metric):
        return COST_MARGIN * figure.mean
    our_std = ours.std if ours.n > 1 else figure.std or 0
    their_std = our_std if figure.std is None else figure.std
    error = math.sqrt(our_std**2 / max(ours.n, 1) + their_std**2 / (figure.n or 1))
    return max(LEAST_MARGIN, STANDARD_ERRORS * error)


def check(ours: Aggregate, figure: Figure) -> Check:
    derived = dict(_derived_differences(ours, figure))
    accepted = (*figure.accepted, *figure.needs, *remarks().accepted)
    candidates = [*ours.group.differences, *(text for text, decisive in derived.items() if decisive)]
    obstacles = tuple(unique(text for text in candidates if not _matches(text, accepted)))
    gap = math.nan if _on_other_hardware(ours, figure) else ours.mean - figure.mean
    margin, verdict = _margin(ours, figure), ""
    if not obstacles:
        looks_equal = number(abs(gap), figure.mean) == number(margin, figure.mean)  # as the tables round them
        verdict = REPRODUCED if abs(gap) <= margin or looks_equal else ABOVE if gap > 0 else BELOW
    return Check(figure, gap, margin, verdict, tuple(derived), obstacles)


def check_all(groups: Iterable[Group]) -> dict[Aggregate, Check]:
    """For the scores that have a published figure. A demonstration has none."""
    real = [group for group in groups if not group.demo]
    figures, checks = published_figures({group.job.method for group in real}), {}
    for group in real:
        job = group.job
        for reading, each in group.aggregates.items():
            if figure := figures.get((job.method, job.backbone, job.protocol or "", job.dataset, *reading)):
                checks[each] = check(each, figure)
    return checks
