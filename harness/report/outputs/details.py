"""What the page shows when a score is opened: its statistics, its runs, and the command that repeats them."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from harness.report.aggregates import Aggregate, Group
from harness.report.analysis import Analysis
from harness.report.statistics.inference import interval_of_mean
from harness.report.statistics.ranking import Ranking
from harness.report.tables import cells
from harness.report.verdicts import Check
from harness.report.words import listed, number, p_value, signed, unique

Fact = tuple[str, str]


def command(group: Group) -> str:
    """Empty where the records hold none."""
    jobs = [record.job for record in group.records]
    if not (options := next((job.command for job in jobs if job.command), None)):
        return ""
    options = [*options, "--seeds", str(max(max(job.planned_seeds, job.seed + 1) for job in jobs))]
    if last_pretraining := max(job.pretrain_seed for job in jobs):
        options += ["--pretrain-seeds", str(last_pretraining + 1)]
    return shlex.join(["python", "-m", "harness", "run", *options])


def _value(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"


def _reading(each: Aggregate) -> str:
    text = f"{cells.estimate(each)} over {each.group.count(each.n)}"
    if each.n > 1:
        low, high = interval_of_mean(each.mean, each.std, each.n, each.score.unit == "%")
        text += f"; 95% interval {number(low, each.mean)} to {number(high, each.mean)}"
    if (added := each.selection_gain()) is not None:
        text += f"; choosing on the test set added {number(added, each.mean)}"
    return text


def _paper(check: Check) -> Iterator[Fact]:
    figure = check.figure
    yield "Paper", f"{cells.figure_text(figure)} in {figure.source}. {figure.rule}"
    if check.verdict:
        yield "Verdict", f"{check.verdict}: gap {cells.gap_text(check)}, margin {number(check.margin, figure.mean)}"
    else:
        yield "No verdict", "; ".join(check.obstacles)


class Details:
    """Collects the scores that the page links to."""

    def __init__(self, analyses: Sequence[Analysis]) -> None:
        self.checks = {each: check for analysis in analyses for each, check in analysis.checks.items()}
        self.rivals: dict[Aggregate, list[tuple[Ranking, Aggregate]]] = defaultdict(list)
        for _, ranking in (pair for analysis in analyses for pair in analysis.rankings()):
            for first, second in ranking.comparisons:
                self.rivals[first].append((ranking, second))
                self.rivals[second].append((ranking, first))
        self.scores: dict[Aggregate, int] = {}

    def index(self, score: Aggregate) -> int:
        return self.scores.setdefault(score.read("last") or score, len(self.scores))

    def _facts(self, score: Aggregate, readings: Sequence[Aggregate]) -> Iterator[Fact]:
        yield from ((each.selection.capitalize(), _reading(each)) for each in readings)
        for ranking, rival in self.rivals.get(score, ()):
            if test := ranking.between(score, rival):
                difference = f"{signed(test.difference, score.mean)} {cells.interval(test, score.mean)}"
                yield f"Against {rival.group.name()}", f"{difference}, {p_value(test.p)}, comparing {test.claim}"
        check = cells.paper_check(score, self.checks)
        yield from _paper(check) if check else ()
        if notes := unique([*cells.run_notes(score), *(check.differences if check else ())]):
            yield "Conditions", "; ".join(notes)

    def _describe(self, score: Aggregate, group_index: int) -> dict[str, Any]:
        job = score.group.job
        readings = [each for each in (score.read("last"), score.read("best")) if each]
        seeds = [(record.job.pretrain_seed, record.job.seed) for record in score.group.records]
        values = {
            each.selection: [_value(each.values[own]) if own in each.values else "failed" for own in seeds]
            for each in readings
        }
        return {
            "title": f"{score.group.name()} on {job.backbone}",
            "subject": listed(job.protocol, *score.column, f"{job.preset} preset"),
            "facts": list(self._facts(score, readings)),
            "values": list(values.items()),
            "group": group_index,
        }

    def as_data(self) -> dict[str, Any]:
        groups = {group: index for index, group in enumerate(unique(score.group for score in self.scores))}
        return {
            "scores": [self._describe(score, groups[score.group]) for score in self.scores],
            "groups": [
                {
                    "command": command(group),
                    "needsData": not group.scope.demo,
                    "runs": [
                        [each.job.pretrain_seed, each.job.seed, number(each.seconds), each.hardware, each.job.id]
                        for each in group.records
                    ],
                }
                for group in groups
            ],
        }
