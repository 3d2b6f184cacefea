"""Sets a score beside its published figure, and says whether it reproduces that. docs/statistics.md has the rules."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from harness.differences import Difference
from harness.plugins.published import Figure
from harness.report.aggregates import FOLDS, Aggregate, Group, aggregates_of
from harness.report.comparisons import Sweep
from harness.report.papers import benchmarks, rivals
from harness.report.words import counted, number, unique

VERDICTS = REPRODUCED, CONSISTENT, ABOVE, BELOW = "reproduced", "consistent", "above", "below"
STANDARD_ERRORS = 1.96
LEAST_MARGIN = 0.5  # points. Neither side's ± covers a second pretraining, or the choice of an epoch.
COST_MARGIN = 0.1  # of the published figure


class Check(NamedTuple):
    figure: Figure
    unit: str
    gap: float  # ours less the paper's; NaN without a score, and between machines
    margin: float
    verdict: str  # empty where there are obstacles
    differences: tuple[str, ...]  # from the paper's conditions, beyond those that the jobs recorded
    obstacles: tuple[str, ...]  # the differences of either kind that rule out a verdict
    doubt: str  # why a gap within the margin is only `consistent`


def _matches(difference: Difference, patterns: Iterable[str]) -> bool:
    """Whether a pattern, in which `*` is any text, fits the key or `key=value`."""
    shapes = (re.escape(pattern).replace(r"\*", ".*") for pattern in patterns)
    return any(re.fullmatch(shape, text) for shape in shapes for text in (difference.key, difference.fact))


def _on_other_hardware(ours: Aggregate, figure: Figure) -> bool:
    return ours.score.cost and not (figure.hardware and figure.hardware in ours.group.hardware)


def _derived_differences(ours: Aggregate, figure: Figure) -> Iterator[tuple[str, bool]]:
    """The differences that only the figure reveals, each with whether it rules out a verdict."""
    group, job = ours.group, ours.group.job
    if figure.pretrain_data not in (None, job.pretrain_data):  # `unknown`, of imported weights, may be the paper's
        yield f"pretrained on {job.pretrain_data} (paper: {figure.pretrain_data})", job.pretrain_data != "unknown"
    if figure.precision not in ("", job.precision):
        yield f"{job.precision} (paper: {figure.precision})", False
    if figure.n and ours.n and (figure.n, figure.spread) != (ours.n, group.spread):
        too_few = len(ours.values) < figure.n  # more evidence than the paper has is no obstacle
        yield f"{counted(ours.n, group.spread)} (paper: {counted(figure.n, figure.spread)})", too_few
    if not ours.is_complete:
        yield "some planned jobs have no score", True
    if ours.n and _on_other_hardware(ours, figure):
        yield f"other hardware (paper: {figure.hardware or 'not stated'})", True
    lacking = [text for need, text in figure.needs.items() if not any(_matches(d, [need]) for d in group.differences)]
    yield from ((text, True) for text in [*lacking, *figure.differences, *["superseded code"] * group.superseded])
    yield from ((text, False) for text in figure.departures)


def _variance(ours: Aggregate, figure: Figure) -> float:
    """The variance of the gap to a figure. Both sides have the same test shapes and folds, so those add none."""
    their_std, their_n = (None, 1) if FOLDS in (figure.spread, ours.group.job.spread) else (figure.std, figure.n or 1)
    our_std = ours.std if ours.n > 1 and ours.group.spread != FOLDS else their_std or 0  # one side's ± serves both
    variance = our_std**2 / max(ours.n, 1) + (our_std if their_std is None else their_std) ** 2 / their_n
    tuned = ours.before_voting()  # each side votes with a single fine-tuned model
    return variance + (2 * tuned.std**2 if tuned and tuned.n > 1 else 0)


def _check(ours: Aggregate, figure: Figure, others: Mapping[str, float], gap: float, variance: float) -> Check:
    """Judges one gap. `others` are the figures that a verdict must tell this one from, by their names."""
    derived = dict(_derived_differences(ours, figure))
    accepted = (*figure.accepted, *figure.needs, *benchmarks().accepted)
    obstacles = [str(each) for each in ours.group.differences if not _matches(each, accepted)]
    obstacles += [text for text, decisive in derived.items() if decisive]
    obstacles += ["the published figure is probably a misprint"] * bool(figure.misprint)
    least = LEAST_MARGIN if ours.score.unit == "%" else LEAST_MARGIN / 100 * abs(figure.mean)
    margin = COST_MARGIN * figure.mean if ours.score.cost else max(least, STANDARD_ERRORS * math.sqrt(variance))

    def passes(gap: float) -> bool:  # also if the tables round both to one number
        return abs(gap) <= margin or number(abs(gap), figure.mean) == number(margin, figure.mean)

    # A rival is ruled out if it lies beyond the margin from both the paper's figure and ours.
    alike = [name for name, own in others.items() if passes(own - figure.mean) or passes(figure.mean + gap - own)]
    nearest = min(alike, key=lambda name: abs(others[name] - figure.mean), default="")
    doubt = f"the margin does not rule out {nearest}" if nearest else "no rival or control to rule out" * (not others)
    verdict = (CONSISTENT if doubt else REPRODUCED) if passes(gap) else ABOVE if gap > 0 else BELOW
    found = tuple(derived), tuple(unique(obstacles)), doubt * (verdict == CONSISTENT)
    return Check(figure, ours.score.unit, gap, margin, verdict * (not obstacles), *found)


def check_all(groups: Collection[Group]) -> dict[Aggregate, Check]:
    """Checks the scores that have a published figure. Demonstrations and validation scores have none."""
    real, checks = [group for group in groups if group.scope.comparable], {}
    controls = [each for each in aggregates_of(group for group in real if group.job.control) if each.n]
    for group in real:
        figures = {figure.subject: figure for figure in group.published.figures}
        for ours in group.aggregates.values() if figures else ():
            if figure := figures.get(ours.subject):
                others = rivals(figure.method, figure.subject, figure.mean) | figure.rivals
                if not group.job.control:
                    others |= {f"our {e.group.name()}": e.mean for e in controls if e.subject == ours.subject}
                gap = math.nan if _on_other_hardware(ours, figure) else ours.mean - figure.mean
                checks[ours] = _check(ours, figure, others, gap, _variance(ours, figure))
    return checks


def check_ablation(sweep: Sweep, main: Mapping[Aggregate, Check]) -> dict[Aggregate, Check]:
    """Checks each row's change from the default row, under the conditions of the paper's main result."""
    ablation, first = sweep.ablation, sweep.scores[0]
    if not (ablation and first.group.scope.comparable):
        return {}
    known: dict[str, Any] = (
        main[first].figure.model_dump(exclude={"mean"}) if first in main else {"paper": ablation.method}
    )
    known |= ablation.model_dump(include={"method", "backbone", "protocol", "dataset", "setting", "where"})
    known |= {"metric": first.metric, "selection": first.selection, "std": None, "n": None, "note": "", "misprint": ""}
    known |= {"accepted": (*known.get("accepted", ()), *sweep.keys)}
    known |= {"rule": "One value a row, by a rule not stated. Its change from the default row is judged."}
    rows = {row.label: Figure(**known, mean=row.mean) for row in ablation.rows if row.mean is not None}
    figures = {
        each: f for each in sweep.scores if (f := rows.get(sweep.rows[each.group])) and f.subject == each.subject
    }
    default, checks = next((each for each in figures if each.group in sweep.defaults and each.n), None), {}
    for ours, figure in figures.items():
        if default is None:
            lacking = figure.model_copy(update={"differences": ("the default row has no score to change from",)})
            checks[ours] = _check(ours, lacking, {}, math.nan, 0)
        elif ours is not default:
            base = figures[default]
            gap = (ours.mean - default.mean) - (figure.mean - base.mean)
            variance = _variance(ours, figure) + _variance(default, base)
            checks[ours] = _check(ours, figure, {"no effect": base.mean}, gap, variance)
    return checks
