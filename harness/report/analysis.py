"""Compares the runs, and answers the report's two questions: did it reproduce, and which is better?"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from harness.report.aggregates import VOTING, Aggregate, Group, aggregates_of
from harness.report.comparisons import blocks, sweeps
from harness.report.tables.scores import gap_text
from harness.report.verdicts import ABOVE, BELOW, VERDICTS, Check, check_ablation, check_all
from harness.report.words import counted, grouped, joined, unique
from harness.words import name_a_few

MOST_NAMED = 3  # scores or reasons in one finding

Findings = list[tuple[str, str]]  # each a subject and its answer


class Analysis:
    """The runs of one preset and split, sorted into leaderboards, ablations and grids, and tested."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups, self.scope = groups, groups[0].scope
        self.checks = check_all(groups)
        self.sweeps = sweeps(groups)
        self.ablation_checks = {sweep: check_ablation(sweep, self.checks) for sweep in self.sweeps}
        # A sweep's rows stay out of the leaderboards, unless they change no swept setting or get a verdict.
        judged = {each.group for each, check in self.checks.items() if check.verdict}
        swept = {group for sweep in self.sweeps for group in sweep.rows.keys() - sweep.plain} - judged
        self.checks = {each: check for each, check in self.checks.items() if each.group not in swept}
        for own in reversed(self.ablation_checks.values()):
            self.checks |= {each: check for each, check in own.items() if each.group in swept}
        self.main = grouped((group for group in groups if group not in swept), lambda group: group.job.stage)
        self.rankings = {protocol: blocks(members) for protocol, members in self.main.items()}
        self.all_rankings = {ranking: label for own in self.rankings.values() for label, ranking in own}


def _verdicts(checks: dict[Aggregate, Check]) -> Iterator[str]:
    for verdict in VERDICTS:
        if scores := [each for each, check in checks.items() if check.verdict == verdict]:
            names = [f"{joined(each.group.job.protocol, *each.column)} ({gap_text(checks[each])})" for each in scores]
            yield f"{len(scores)} {verdict}" + f": {name_a_few(names, MOST_NAMED, '; ')}" * (verdict in (ABOVE, BELOW))
    if obstacles := [check.obstacles for check in checks.values() if not check.verdict]:
        reasons = [reason for reason, _ in Counter(reason for own in obstacles for reason in own).most_common()]
        yield f"{len(obstacles)} without a verdict: {name_a_few(reasons, MOST_NAMED, '; ')}"


def reproductions(analysis: Analysis) -> Findings:
    """Each method's and ablation's verdicts. A score counts once, though several ablations may have it as a row."""
    subjects = {
        each: f"{each.group.name()} on {each.group.job.backbone}"
        for groups in analysis.main.values()
        for each in aggregates_of(groups)
        if not each.is_breakdown  # those would outnumber the rest
    }
    by_subject: dict[str, dict[Aggregate, Check]] = defaultdict(dict)
    for each in (each for each in subjects if each in analysis.checks):
        by_subject[subjects[each]][each] = analysis.checks[each]
    for sweep, checks in analysis.ablation_checks.items():
        context = joined(*sweep.context(sweep.first))
        for each in (each for each in checks if each not in subjects):
            subjects[each] = f"Ablation {sweep.name}" + f" ({context})" * bool(context)
            by_subject[subjects[each]][each] = checks[each]
    return [(subject, ". ".join(_verdicts(checks)) + ".") for subject, checks in by_subject.items()]


def head_to_head(analysis: Analysis) -> Findings:
    """Each method's wins and losses against its control and its rivals. Only a job's first score counts."""
    results: dict[tuple[str, ...], list[tuple[int, str]]] = defaultdict(list)
    controls = set()
    for ranking, block in analysis.all_rankings.items():
        label = joined(ranking.job.backbone, ranking.job.pretrain_data, *block[2:])
        controls |= {each.group.name(block) for each in ranking.entries if each.group.job.control}
        for (better, worse), test in ranking.comparisons.items():
            is_fair = ranking.is_gain(better, worse) or not (better.group.job.control or worse.group.job.control)
            if test.tested and is_fair and better is better.group.headlines[0] and ranking.job.spread != VOTING:
                one, other = better.group.name(block), worse.group.name(block)
                results[label, one, other].append((test.significant, test.claim))
                results[label, other, one].append((-test.significant, test.claim))
    findings = []
    for (label, one, other), own in sorted(results.items(), key=lambda i: (i[0][0], i[0][2] not in controls, i[0])):
        sides, claims = zip(*own, strict=True)
        if (one not in controls, sum(sides), other) > (other not in controls, -sum(sides), one):  # the leader first
            words = {1: "ahead", -1: "behind", 0: "undecided"}
            first, *rest = (f"{word} in {sides.count(side)}" for side, word in words.items() if side in sides)
            tally = joined(f"{first} of {counted(len(own), 'results')}", *rest)
            findings.append((f"{one} vs {other} ({label})", f"{tally}, comparing {' and '.join(unique(claims))}"))
    return findings
