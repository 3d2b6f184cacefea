"""The report as one page that needs no other file and no network. Each score opens to its runs and its command."""

import base64
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from harness.report.aggregates import Aggregate, Group, seeds_of
from harness.report.analysis import Analysis
from harness.report.document import LEGEND, Report
from harness.report.statistics import Comparison, interval_of_mean
from harness.report.tables import scores
from harness.report.words import amount, joined, number, p_value, unique


def _command(group: Group) -> str:
    """The command that repeats a group's jobs. Empty where the records hold none."""
    jobs = [record.job for record in group.records]
    if not (options := next((job.command for job in jobs if job.command), None)):
        return ""
    options = [*options, "--seeds", str(max(max(job.planned_seeds, job.seed + 1) for job in jobs))]
    if last_pretraining := max(job.pretrain_seed for job in jobs):
        options += ["--pretrain-seeds", str(last_pretraining + 1)]
    return shlex.join(["python", "-m", "harness", "run", *options])


def _reading(each: Aggregate) -> str:
    unit, text = each.score.unit, f"{scores.estimate(each)} over {each.group.count(each.n)}"
    if each.n > 1:
        ends = interval_of_mean(each.mean, each.std, each.n, unit == "%")
        text += f"; 95% interval {' to '.join(amount(unit, end, like=each.mean) for end in ends)}"
    if (added := each.selection_gain()) is not None:
        text += f"; choosing on the scored shapes added {number(added, each.mean)}"
    return text


class Details:
    """The data of the dialog that opens when a score is clicked. The template registers each score by `index`."""

    def __init__(self, analyses: Sequence[Analysis]) -> None:
        self.checks = {each: check for analysis in analyses for each, check in analysis.checks.items()}
        self.tests: dict[Aggregate, list[tuple[Aggregate, Comparison]]] = defaultdict(list)
        for ranking in (each for analysis in analyses for each in analysis.all_rankings):
            for (first, second), test in (item for item in ranking.comparisons.items() if item[1].tested):
                self.tests[first].append((second, test))
                self.tests[second].append((first, test.reversed()))
        self.scores: dict[Aggregate, int] = {}

    def index(self, score: Aggregate) -> int:
        return self.scores.setdefault(score.main_reading, len(self.scores))

    def _facts(self, score: Aggregate) -> Iterator[tuple[str, str]]:
        yield from ((each.selection.capitalize(), _reading(each)) for each in map(score.read, ("last", "best")) if each)
        for rival, test in self.tests.get(score, ()):
            cell = scores.difference_cell(test, score.mean)
            result = f"{cell.text} {cell.aside}, {p_value(test.p)}, comparing {test.claim}"
            yield f"Against {rival.group.name()}", result
        if check := scores.paper_check(score, self.checks):
            figure, margin = check.figure, amount(check.unit, check.margin, like=check.figure.mean)
            yield "Paper", f"{scores.figure_cell(figure, check.unit).text} in {figure.source}. {figure.rule}"
            verdict = joined(f"{check.verdict}: gap {scores.gap_text(check)}, margin {margin}", check.doubt)
            yield ("Verdict", verdict) if check.verdict else ("No verdict", "; ".join(check.obstacles))
        if notes := unique([*scores.run_notes(score), *(check.differences if check else ())]):
            yield "Conditions", "; ".join(notes)

    def _describe(self, score: Aggregate) -> dict[str, Any]:
        job, values = score.group.job, []
        for each in filter(None, map(score.read, ("last", "best"))):
            own = (each.values.get(seeds_of(record)) for record in score.group.records)
            texts = ["failed" if v is None else f"{v:.2f}" if abs(v) >= 1 else f"{v:.3g}" for v in own]
            values.append((each.selection, texts))
        title = f"{score.group.name()} on {job.backbone}"
        subject = joined(job.protocol, *score.column, f"{job.preset} preset")
        return {"title": title, "subject": subject, "facts": list(self._facts(score)), "values": values}

    def as_data(self) -> dict[str, Any]:
        groups = {}
        for group in unique(score.group for score in self.scores):
            runs = [[*seeds_of(each), number(each.seconds), each.hardware, each.job.id] for each in group.records]
            groups[group] = {"command": _command(group), "needsData": not group.scope.demo, "runs": runs}
        index = {group: at for at, group in enumerate(groups)}
        return {
            "scores": [self._describe(s) | {"group": index[s.group]} for s in self.scores],
            "groups": list(groups.values()),
        }


@cache
def _page() -> Template:
    loader = FileSystemLoader(Path(__file__).with_name("page"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template("page.html")


def render_html(report: Report) -> str:
    details = Details([analysis for part in report.parts for analysis in part.analyses])
    return _page().render(report=report, details=details, legend=LEGEND)
