"""Pools the jobs that differ in nothing but their seeds. Tables and figures both start from these groups."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from harness.differences import Difference
from harness.plugins.published import Published
from harness.report.loading import published
from harness.report.variants import Label, sizes, variant_labels
from harness.report.words import counted, grouped, joined, unique
from harness.runs.job import CHECKPOINT, Job, digest
from harness.runs.records import Record, Score

DEMO = "demo"
FOLDS = "folds"
VOTING = "voting seeds"
PRETRAINING_RUNS = "pretraining runs"

Seeds = tuple[int, int]  # of the pretraining and of the evaluation
Reading = tuple[str, str, str]  # a setting, a metric and a selection


class Column(NamedTuple):
    dataset: str
    setting: str
    metric: str


class Scope(NamedTuple):
    """What all the runs of a section or a figure share."""

    demo: bool
    preset: str
    split: str

    @property
    def comparable(self) -> bool:
        """Whether its scores may stand beside a paper's."""
        return self.split == "test" and not self.demo


def seeds_of(record: Record) -> Seeds:
    return record.job.pretrain_seed, record.job.seed


@dataclass(eq=False)
class Group:
    """The jobs of one pretraining or evaluation, over all its seeds."""

    records: list[Record]  # in the order of their seeds, failures included
    published: Published
    superseded: bool
    origins: list[Record]  # of the pretraining or import that it descends from, over all seeds
    parent: "Group | None" = None
    variant: Label = ()  # what tells it from other runs of its method

    def __post_init__(self) -> None:
        self.job = job = self.records[0].job
        self.finished = [record for record in self.records if not record.error]
        demo = job.preset == DEMO or any(name.startswith(f"{DEMO}-") for name in (job.dataset, job.pretrain_data))
        self.scope = Scope(demo, job.preset, job.split)
        plans = grouped((record.job for record in self.records), lambda job: job.pretrain_seed)
        self.planned_jobs = sum(max(len(own), *(job.planned_seeds for job in own)) for own in plans.values())
        self.spread, self.planned_n = job.spread, self.planned_jobs  # what n counts, and the planned n
        # A failed pretraining leaves no record in an evaluation's own group.
        pretrainings = plans.keys() | {record.job.pretrain_seed for record in self.origins if record.error}
        if len(pretrainings) > 1:
            self.spread, self.planned_n = PRETRAINING_RUNS, len(pretrainings)
        self.failed_jobs = len(self.records) - len(self.finished)
        self.hardware = "; ".join(sorted({record.hardware for record in self.finished}))
        self.accepted_edits = any(record.accepted_from for record in self.records)
        self.aggregates: dict[Reading, Aggregate] = {}  # in the protocol's order
        values: dict[Reading, dict[Seeds, float]] = defaultdict(dict)
        examples = {}
        for record in self.finished:
            for score in record.scores:
                examples[reading := (score.setting, score.metric, score.selection)] = score
                values[reading][seeds_of(record)] = score.value
        for reading, score in examples.items():
            self.add(score, values[reading])

    def add(self, score: Score, values: dict[Seeds, float]) -> None:
        self.aggregates[score.setting, score.metric, score.selection] = Aggregate(self, score, values)

    def independent(self, values: Mapping[Seeds, Any]) -> list[Any]:
        """The independent values: one for each seed or, with several pretrainings, the mean of each one's seeds."""
        if self.spread != PRETRAINING_RUNS:
            return list(values.values())
        runs = grouped(values, lambda seeds: seeds[0]).values()
        return [sum(values[seeds] for seeds in run) / len(run) for run in runs]

    def count(self, n: int) -> str:
        """The number of runs in words, such as `10 folds` or `7/10 seeds`."""
        spread = self.spread if self.job.protocol else PRETRAINING_RUNS
        return f"{n}/{counted(self.planned_n, spread)}" if n < self.planned_n else counted(n, spread)

    def name(self, stated: Collection[str] = ()) -> str:
        """A row's name: the method and its variant, less the parts that a heading has already `stated`."""
        variant = joined(*(part for part in self.variant if part not in stated))
        return f"{self.job.method} ({variant})" if variant else self.job.method

    @property
    def pretraining_set(self) -> tuple[str, str]:
        """The set's name and fingerprint. Imported weights have no fingerprint."""
        return self.job.pretrain_data, self.job.fingerprints.get("pretraining", "")

    @cached_property
    def differences(self) -> list[Difference]:
        return unique(each for record in self.records for each in record.job.differences)

    @cached_property
    def conditions(self) -> str:
        """A hash of what two groups must share to be compared. Two methods must also share `pretraining_set`."""
        job, code = self.job, [self.job.code.get(part) for part in ("backbone", "loop", "protocol")]
        scored = {role: value for role, value in job.fingerprints.items() if role not in ("pretraining", CHECKPOINT)}
        return digest(job.stage, job.backbone, sizes(job), job.settings.get("protocol"), code, scored, job.precision)

    @property
    def cautions(self) -> list[str]:
        """The warnings that go with its scores wherever they are shown."""
        overlaps = [str(each) for each in self.differences if each.key == "overlap"]
        return overlaps + ["kept across edits to its code, by --accept-edits"] * self.accepted_edits

    @cached_property
    def headlines(self) -> list["Aggregate"]:
        """Each setting's first metric, in its main reading."""
        firsts: dict[str, Aggregate] = {}
        for each in self.aggregates.values():
            firsts.setdefault(each.setting, each)
        return [each.main_reading for each in firsts.values()]


class Aggregate:
    """One score of a group, pooled over its seeds."""

    def __init__(self, group: Group, score: Score, values: dict[Seeds, float]) -> None:
        self.group, self.score, self.values, self.position = group, score, values, len(group.aggregates)
        self.setting, self.metric, self.selection = score.setting, score.metric, score.selection
        self.column = Column(group.job.dataset, score.setting, score.metric)
        self.subject = group.job.backbone, group.job.stage, *self.column, score.selection  # as `Figure.subject`
        self.sign = {"higher": 1, "lower": -1, None: 0}[score.better]
        self.runs: list[float] = group.independent(values)
        self.n = n = len(self.runs)
        self.mean = sum(self.runs) / n if n else math.nan
        self.std = math.dist(self.runs, [self.mean] * n) / math.sqrt(n - 1) if n > 1 else math.nan

    @property
    def is_complete(self) -> bool:
        """Whether every planned seed and pretraining has given its score."""
        return len(self.values) >= self.group.planned_jobs and self.n >= self.group.planned_n

    @property
    def is_breakdown(self) -> bool:
        """Whether it is one part of a metric, such as `miou/airplane`."""
        return "/" in self.metric

    @property
    def main_reading(self) -> "Aggregate":
        """The `last` reading of this score, by which methods are ranked, or else this one."""
        return self.read("last") or self

    def read(self, selection: str) -> "Aggregate | None":
        """The same score under `last` or `best`."""
        return self.group.aggregates.get((self.setting, self.metric, selection))

    def before_voting(self) -> "Aggregate | None":
        """For a voting score, the score without voting of all fine-tuning seeds. Only one seed's model votes."""
        parent = self.group.parent if self.group.job.spread == VOTING else None
        alike = (each for each in aggregates_of([parent] if parent else []) if each.subject[4:] == self.subject[4:])
        return next(alike, None)

    def selection_gain(self) -> float | None:
        """How far a `best` reading is above the `last` one."""
        last = self.read("last")
        return self.mean - last.mean if last and last is not self and self.n else None


def aggregates_of(groups: Iterable[Group]) -> Iterator[Aggregate]:
    return (each for group in groups for each in group.aggregates.values())


def pool(records: Sequence[Record], superseded: Collection[str] = (), failed_rows: bool = False) -> list[Group]:
    """The groups, in the order of the report's rows. One whose every job failed is kept only for `failed_rows`."""
    jobs = {record.job.id: record.job for record in records}
    members = grouped(sorted(records, key=seeds_of), lambda record: record.job.group)
    figures_of, by_name = cache(published), {}
    for name, own in members.items():
        figures = figures_of(own[0].job.method, own[0].path.parent.parent)
        by_name[name] = Group(own, figures, name in superseded, members[_origin(own[0].job, jobs).group])
    for group in (groups := list(by_name.values())):
        group.parent = by_name[jobs[group.job.parent].group] if group.job.parent and group.job.parent in jobs else None
    for task in grouped(groups, lambda group: (group.job.stage, group.job.dataset, group.job.setting)).values():
        for group in (group for group in task if failed_rows and not group.finished):
            for each in list(aggregates_of(task)):  # empty scores, so that its row has cells to mark as failed
                group.add(each.score, {})
    groups = [group for group in groups if group.finished or group.aggregates]
    for family in grouped(groups, lambda g: (g.scope, g.job.method, g.job.backbone, g.job.stage)).values():
        places = {group: {each.column[:2] for each in group.aggregates.values()} or {("", "")} for group in family}
        for group, label in variant_labels(places).items():
            group.variant = label
    return sorted(
        groups,
        key=lambda g: (g.scope, g.job.stage, g.job.backbone, g.job.method, g.variant, g.job.dataset, g.job.group),
    )


def _origin(job: Job, jobs: Mapping[str, Job]) -> Job:
    """The pretraining or import that a job descends from, as far as the records go."""
    visited = {job.id}
    while job.parent and job.parent in jobs and job.parent not in visited:
        visited.add((job := jobs[job.parent]).id)
    return job
