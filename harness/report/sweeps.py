"""Gathers the runs of each ablation and grid. They are tabled and tested apart from the leaderboards."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.plugins.published import Ablation
from harness.report.aggregates import Aggregate, Group
from harness.report.blocks import shared_versions
from harness.report.statistics.ranking import Ranking, rank
from harness.report.variants import Label, assignments
from harness.report.words import grouped, unique
from harness.runs.job import digest


@dataclass(eq=False)
class Sweep:
    """An ablation or a grid of one method, run under one set of other conditions."""

    ablation: Ablation | None  # None for a grid
    keys: list[str]  # the settings that it varies
    rows: dict[Group, str]  # each run's row: an ablation's label, or a grid's point

    def __post_init__(self) -> None:
        self.first = next(iter(self.rows))
        self.defaults = {group for group in self.rows if not self.changes(group)}
        setting = self.ablation and self.ablation.setting
        self.scores = [each for group in self.rows for each in group.headlines if setting in (None, each.setting)]
        self.rankings: dict[Aggregate, Ranking] = {}  # by entry
        for entries in grouped(self.scores, lambda each: (each.column, str(shared_versions(each.group.job)))).values():
            default = next((each for each in entries if each.group in self.defaults), None)
            baselines = {each: default for each in entries if default and each is not default}
            self.rankings |= dict.fromkeys(entries, rank(entries, baselines))

    def changes(self, group: Group) -> list[str]:
        return [text for key, text in assignments(group.job.overrides).items() if key in self.keys]

    def context(self, group: Group) -> Label:
        """What tells a row's conditions from those of the method's other runs."""
        return tuple(part for part in group.variant if part not in self.changes(group))


def sweeps(groups: Sequence[Group]) -> list[Sweep]:
    found: dict[tuple[str, ...], dict[Group, str]] = defaultdict(dict)
    plans: dict[tuple[str, ...], tuple[Ablation | None, list[str]]] = {}
    for group in groups:
        job = group.job
        for kind, name, row in unique(row for record in group.records for row in record.job.sweeps):
            ablation = next((each for each in group.published.ablations if each.name == name), None)
            if kind == "grid":
                ablation, keys = None, [key.removeprefix(f"{job.method}.") for key in name.split(",")]
            elif ablation and ablation.setting in (each.setting for each in group.headlines):
                keys = sorted(ablation.keys)
            else:  # its file no longer has it, or it was run under a protocol without its reading
                continue
            others = {key: value for key, value in job.overrides.items() if key not in keys}
            origin = [job.control_of] if job.control else [job.pretrain_data, job.fingerprints.get("pretraining")]
            task = ablation and [job.dataset, job.fingerprints]  # a grid has a column for each
            conditions = digest(others, origin, task, job.code, job.precision, group.superseded)
            found[key := (kind, name, job.method, job.backbone, job.stage, conditions)][group] = row
            plans[key] = ablation, keys
    made = (Sweep(*plans[key], rows) for key, rows in found.items())
    return [sweep for sweep in made if len(sweep.rows) > 1 or not (sweep.ablation and sweep.defaults)]
