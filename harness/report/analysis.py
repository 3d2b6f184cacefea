"""Sorts the runs of one preset and split into leaderboards, ablations and grids, and tests each."""

from collections.abc import Iterator, Sequence

from harness.report.aggregates import Group
from harness.report.blocks import Block, blocks
from harness.report.statistics.ranking import Ranking
from harness.report.sweeps import sweeps
from harness.report.verdicts import check_ablation, check_all
from harness.report.words import grouped


class Analysis:
    def __init__(self, groups: list[Group]) -> None:
        self.groups, self.scope = groups, groups[0].scope
        self.checks = check_all(groups)
        self.sweeps = sweeps(groups)
        self.ablation_checks = {sweep: check_ablation(sweep, self.checks) for sweep in self.sweeps}
        # A sweep's default run is also an ordinary one, as is a grid's point that meets the paper's conditions.
        judged = {each.group for each, check in self.checks.items() if check.verdict}
        swept = {group for sweep in self.sweeps for group in sweep.rows.keys() - sweep.defaults} - judged
        self.checks = {each: check for each, check in self.checks.items() if each.group not in swept}
        for own in self.ablation_checks.values():
            self.checks |= {each: check for each, check in own.items() if each.group in swept}
        self.main = grouped((group for group in groups if group not in swept), lambda group: group.job.stage)
        self.blocks = {protocol: blocks(members) for protocol, members in self.main.items()}

    def rankings(self) -> Iterator[tuple[Block, Ranking]]:
        """The leaderboards' rankings, each with its block."""
        for block in (block for protocol in self.blocks.values() for block in protocol):
            yield from ((block, ranking) for ranking in block.rankings.values())


def analyse(groups: Sequence[Group]) -> list[Analysis]:
    scored = (group for group in groups if group.job.protocol and group.aggregates)
    return [Analysis(members) for members in grouped(scored, lambda group: group.scope).values()]
