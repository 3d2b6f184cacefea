"""Sorts the runs of one preset into leaderboards, ablations and grids, and tests each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.report.aggregates import Aggregate, Group
from harness.report.blocks import Block, blocks
from harness.report.statistics.ranking import Ranking
from harness.report.sweeps import Grid, Study, grids, studies
from harness.report.verdicts import Check, check_all


@dataclass(frozen=True)
class Analysis:
    preset: str
    demo: bool
    groups: list[Group]
    checks: dict[Aggregate, Check]
    main: dict[str, list[Group]]  # by protocol: the runs that are not just a row of a sweep
    blocks: dict[str, list[Block]]  # by protocol
    studies: list[Study]
    grids: list[Grid]

    def rankings(self) -> Iterator[tuple[Block, Ranking]]:
        """Of the leaderboards."""
        for block in (block for protocol in self.blocks.values() for block in protocol):
            yield from ((block, ranking) for ranking in block.rankings.values())


def _analyse(groups: list[Group]) -> Analysis:
    checks = check_all(groups)
    ablated = studies(groups, checks)
    rows = {each: study for study in ablated for each in study.ranking.entries if each is not study.ranking.baseline}
    for each, study in rows.items():  # such a run answers to its own row, not to the paper's main result
        checks.pop(each, None)
        if each in study.checks:
            checks[each] = study.checks[each]
    in_studies = {each.group for each in rows}
    others = [group for group in groups if group not in in_studies]
    swept = grids(others)
    judged = {each.group for each, check in checks.items() if check.verdict}
    in_grids = {group for grid in swept for group in set(grid.groups) - set(grid.base)} - judged
    main: dict[str, list[Group]] = defaultdict(list)
    for group in others:
        if group not in in_grids and group.aggregates:
            main[group.job.protocol or ""].append(group)
    ranked = {protocol: blocks(members) for protocol, members in main.items()}
    return Analysis(groups[0].job.preset, groups[0].demo, groups, checks, main, ranked, ablated, swept)


def analyse(groups: Sequence[Group]) -> list[Analysis]:
    by_preset = defaultdict(list)
    for group in groups:
        by_preset[group.demo, group.job.preset].append(group)
    return [_analyse(members) for members in by_preset.values()]
