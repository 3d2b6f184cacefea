"""The report's two questions, answered in a line for each run: did it reproduce, and is it better?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.report.aggregates import Aggregate
from harness.report.analysis import Analysis
from harness.report.statistics.inference import Comparison
from harness.report.tables.cells import gap_text
from harness.report.verdicts import REPRODUCED, VERDICTS, Check
from harness.report.words import counted, listed, some_of, unique

MOST_NAMED = 3  # scores or reasons in one finding


class Finding(NamedTuple):
    subject: str
    answer: str


def _verdicts(checks: dict[Aggregate, Check]) -> Iterator[str]:
    for verdict in VERDICTS:
        if scores := [each for each, check in checks.items() if check.verdict == verdict]:
            names = [f"{listed(each.group.job.protocol, *each.column)} ({gap_text(checks[each])})" for each in scores]
            yield f"{len(scores)} {verdict}" + (
                "" if verdict == REPRODUCED else f": {some_of(names, '; ', MOST_NAMED)}"
            )
    if obstacles := [check.obstacles for check in checks.values() if not check.verdict]:
        reasons = [reason for reason, _ in Counter(reason for own in obstacles for reason in own).most_common()]
        yield f"{len(obstacles)} without a verdict: {some_of(reasons, '; ', MOST_NAMED)}"


def reproductions(analysis: Analysis) -> list[Finding]:
    by_run: dict[str, dict[Aggregate, Check]] = defaultdict(dict)
    for group in (group for groups in analysis.main.values() for group in groups):
        for each in group.aggregates.values():
            if each in analysis.checks and "/" not in each.metric:  # a breakdown would outnumber the rest
                by_run[f"{group.name()} on {group.job.backbone}"][each] = analysis.checks[each]
    for sweep, checks in analysis.ablation_checks.items():
        if sweep.ablation and checks:
            context = listed(*sweep.context(sweep.first))
            by_run[f"Ablation {sweep.ablation.name}" + f" ({context})" * bool(context)] |= checks
    return [Finding(name, ". ".join(_verdicts(checks)) + ".") for name, checks in by_run.items()]


def _tally(leads: Sequence[tuple[int, Comparison]]) -> str:
    outcomes = Counter(side if comparison.significant else 0 for side, comparison in leads)
    words = {1: "ahead", -1: "behind", 0: "undecided"}
    first, *others = (f"{word} in {outcomes[side]}" for side, word in words.items() if outcomes[side])
    tally = listed(f"{first} of {counted(len(leads), 'scores')}", *others)
    claims = " and ".join(unique(comparison.claim for _, comparison in leads))
    return f"{tally}, comparing {claims}"


def contests(analysis: Analysis) -> list[Finding]:
    """Each pair that was tested. The one with more significant leads is named first, and the control last."""
    leads = defaultdict(list)
    controls = set()
    for block, ranking in analysis.rankings():
        job = ranking.job
        label = listed(job.backbone, job.pretrain_data, *block.label[2:])
        names = {each: each.group.name(block.label) for each in ranking.entries}
        controls |= {name for each, name in names.items() if each.group.job.control}
        for (first, second), comparison in ranking.comparisons.items():
            side = 1 if first.sign * comparison.difference > 0 else -1
            leads[label, names[first], names[second]].append((side, comparison))
            leads[label, names[second], names[first]].append((-side, comparison))

    def comes_first(label: str, one: str, other: str) -> bool:
        wins = sum(side for side, comparison in leads[label, one, other] if comparison.significant)
        return (one not in controls, wins, other) > (other not in controls, -wins, one)

    pairs = sorted((key for key in leads if comes_first(*key)), key=lambda key: (key[0], key[2] not in controls, key))
    return [Finding(f"{one} vs {other} ({label})", _tally(leads[label, one, other])) for label, one, other in pairs]
