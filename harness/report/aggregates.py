"""Pools the jobs that differ in nothing but their seeds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from harness.report.loading import Summary
from harness.report.published import Control, controls
from harness.report.variants import Label, Place, variant_labels
from harness.report.words import unique
from harness.runs.records import Job

DEMO = "demo"
FOLDS = "folds"
PRETRAINING_RUNS = "pretraining runs"

Seeds = tuple[int, int]  # of the pretraining and of the evaluation
Reading = tuple[str, str, str]  # a setting, a metric and a selection


class Column(NamedTuple):
    dataset: str
    setting: str
    metric: str


def is_demo(job: Job) -> bool:
    return job.preset == DEMO or any(name.startswith(f"{DEMO}-") for name in (job.dataset, job.pretrain_data))


@dataclass(eq=False, slots=True)
class Group:
    records: list[Summary]  # failures included
    job: Job  # any one of them
    demo: bool
    control: Control | None
    spread: str  # what n counts
    planned_n: int
    planned_jobs: int
    failed_jobs: int
    hardware: str
    differences: tuple[str, ...]
    variant: Label = ()
    aggregates: dict[Reading, "Aggregate"] = field(default_factory=dict)  # in the protocol's order

    def headlines(self) -> list["Aggregate"]:
        """Each setting's first metric, in the reading that ranks it where there is one."""
        firsts: dict[str, Aggregate] = {}
        for each in self.aggregates.values():
            firsts.setdefault(each.setting, each)
        return [each.read("last") or each for each in firsts.values()]


@dataclass(eq=False, slots=True)
class Aggregate:
    group: Group
    setting: str
    metric: str
    selection: str
    position: int  # among its group's
    values: dict[Seeds, float]
    n: int
    mean: float  # NaN where n is 0
    std: float  # NaN where n is below 2

    @property
    def column(self) -> Column:
        return Column(self.group.job.dataset, self.setting, self.metric)

    def read(self, selection: str) -> "Aggregate | None":
        return self.group.aggregates.get((self.setting, self.metric, selection))

    def selection_gain(self) -> float | None:
        """What choosing on the test set added to this reading."""
        last = self.read("last")
        return self.mean - last.mean if last and last is not self and self.n else None


def pool(records: Sequence[Summary]) -> list[Group]:
    """The groups of evaluations, in the order of the report's rows."""
    members: dict[str, list[Summary]] = defaultdict(list)
    for record in records:
        if record.job.protocol:
            members[record.job.group].append(record)
    lost, control_of = _failed_pretrainings(records), controls({record.job.method for record in records})
    groups = [_group(each, lost[each[0].job.id], control_of.get(each[0].job.method)) for each in members.values()]
    _keep_failures_in_their_tables(groups)
    _label_variants(groups)
    return sorted(groups, key=_row_order)


def _failed_pretrainings(records: Sequence[Summary]) -> dict[str, set[int]]:
    """By job id, the seeds on which its pretraining failed. They leave no record in the job's own group."""
    jobs = {record.job.id: record.job for record in records}
    failed = defaultdict(set)
    for record in records:
        if record.error and not record.job.protocol:
            failed[record.job.group].add(record.job.pretrain_seed)
    seeds = {}
    for job_id, job in jobs.items():
        visited = {job_id}
        while job.parent in jobs and job.parent not in visited:
            visited.add(job.parent)
            job = jobs[job.parent]
        seeds[job_id] = failed[job.group]
    return seeds


def _group(records: list[Summary], failed_pretrainings: set[int], control: Control | None) -> Group:
    records.sort(key=lambda record: (record.job.pretrain_seed, record.job.seed))
    job = records[0].job
    plans = defaultdict(list)
    values: dict[Reading, dict[Seeds, float]] = defaultdict(dict)
    for record in records:
        plans[record.job.pretrain_seed].append(record.job.planned_seeds)
        seeds = record.job.pretrain_seed, record.job.seed
        for score in () if record.error else record.outcome.scores:
            values[score.setting, score.metric, score.selection][seeds] = score.value
    planned_jobs = sum(max(len(planned), *planned) for planned in plans.values())
    group = Group(
        records,
        job,
        demo=is_demo(job),
        control=control,
        spread=PRETRAINING_RUNS if len(plans) > 1 else job.spread,
        planned_n=len(plans.keys() | failed_pretrainings) if len(plans) > 1 else planned_jobs,
        planned_jobs=planned_jobs,
        failed_jobs=sum(bool(record.error) for record in records),
        hardware="; ".join(sorted({record.hardware for record in records if not record.error})),
        differences=tuple(unique(text for record in records for text in record.job.differences)),
    )
    for reading, by_seeds in values.items():
        _add(group, reading, by_seeds)
    return group


def _add(group: Group, reading: Reading, values: dict[Seeds, float]) -> None:
    runs = list(values.values())
    if group.spread == PRETRAINING_RUNS:  # seeds of one pretraining are not independent evidence
        pretrainings = unique(pretraining for pretraining, _ in values)
        runs = [fmean(value for (own, _), value in values.items() if own == each) for each in pretrainings]
    n = len(runs)
    mean = sum(runs) / n if n else math.nan
    std = math.dist(runs, [mean] * n) / math.sqrt(n - 1) if n > 1 else math.nan
    group.aggregates[reading] = Aggregate(group, *reading, len(group.aggregates), values, n, mean, std)


def _keep_failures_in_their_tables(groups: Sequence[Group]) -> None:
    """A group whose every job failed takes the readings of its neighbours."""
    readings: dict[tuple[str | None, str, str], dict[Reading, None]] = defaultdict(dict)
    for group in groups:
        readings[group.job.protocol, group.job.dataset, group.job.setting] |= dict.fromkeys(group.aggregates)
    for group in [group for group in groups if not group.aggregates]:
        for reading in readings[group.job.protocol, group.job.dataset, group.job.setting]:
            _add(group, reading, {})


def _label_variants(groups: Sequence[Group]) -> None:
    families = defaultdict(list)
    for group in groups:
        families[group.job.method, group.job.backbone, group.job.preset, group.job.protocol, group.demo].append(group)
    for family in families.values():
        records = {group.job.group: group.records[0] for group in family}
        places: dict[str, set[Place]] = {
            group.job.group: {(group.job.dataset, setting) for setting, _, _ in group.aggregates} for group in family
        }
        labels = variant_labels(records, places, control=family[0].control is not None)
        for group in family:
            group.variant = labels[group.job.group]


def _row_order(group: Group) -> tuple[object, ...]:
    job = group.job
    return (group.demo, job.preset, job.protocol, job.backbone, job.method, group.variant, job.dataset, job.group)
