"""Decides which scores are ranked together, in blocks and in sweeps, and what each gain is measured from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.plugins.published import Ablation
from harness.report.aggregates import Aggregate, Group
from harness.report.statistics import Ranking, rank
from harness.report.variants import SUPERSEDED, Facets, Label, Labeller, setting_labels, sizes, versions
from harness.report.words import grouped, unique
from harness.runs.job import CHECKPOINT, Job, digest

# What rivals need not share. Records of format 1 say `conversion` for `import`.
_METHOD_VERSIONS = {"method code", "import code", "conversion code", f"{CHECKPOINT} data"}


def shared_versions(job: Job) -> Facets:
    """The data, code and precision that rivals must share. A control's pretraining set is exempt: it never trains."""
    own = _METHOD_VERSIONS | ({"pretraining data"} if job.control else set())
    return {name: text for name, text in versions(job).items() if name not in own}


def control_of(entry: Aggregate, controls: Sequence[Aggregate]) -> Aggregate | None:
    """The control that copies the network of the entry's method, or else the backbone's plain control."""
    job = entry.group.job
    like = CHECKPOINT if CHECKPOINT in job.settings else job.method

    def likeness(candidate: Aggregate) -> tuple[Any, ...]:
        group, own = candidate.group, candidate.group.job
        changes = len(own.overrides) if own.overrides.items() <= job.overrides.items() else -1
        same = own.settings["backbone"] == job.settings["backbone"], own.pretrain_data == job.pretrain_data, changes
        return candidate.n > 0, own.control_of == like, not group.superseded, same, candidate.n, own.requested

    fitting = [each for each in controls if each.column == entry.column and each.group.job.control_of in (like, "")]
    fitting = [each for each in fitting if each.group.conditions == entry.group.conditions]
    return max(
        (each for each in fitting if each.group.superseded <= entry.group.superseded), key=likeness, default=None
    )


def _rankings(entries: Sequence[Aggregate]) -> list[Ranking]:
    """The rankings of one column's entries that share their conditions: one for each pretraining set."""
    controls, rankings = [each for each in entries if each.group.job.control], []
    trained = (each for each in entries if not each.group.job.control)
    for rivals in grouped(trained, lambda each: (each.group.superseded, each.group.pretraining_set)).values():
        baselines = {each: control for each in rivals if (control := control_of(each, controls))}
        rankings.append(rank([*rivals, *unique(baselines.values())], baselines))
    spare = (each for each in controls if all(each not in ranking.entries for ranking in rankings))
    return rankings + [rank(own, {}) for own in grouped(spare, lambda each: each.group.superseded).values()]


def _chosen_recipe(job: Job) -> Facets:
    changes = setting_labels({key: value for key, value in job.overrides.items() if key.startswith(f"{job.protocol}.")})
    return changes | ({"recipe": f"recipe of {job.method}"} if "recipe" in job.overrides else {})


def _heading(ranking: Ranking) -> Label:
    group = ranking.entries[0].group
    origin = "without pretraining" if group.job.control else f"pretrained on {group.job.pretrain_data}"
    return group.job.backbone, origin, *[SUPERSEDED] * group.superseded


def blocks(groups: Sequence[Group]) -> list[tuple[Label, Ranking]]:
    """Ranks the headline scores of one protocol. Rankings with one label are the columns of one block."""
    scores = (each for group in groups for each in group.headlines if not each.score.cost)
    alike = grouped(scores, lambda each: (each.column, each.group.conditions))
    found = []
    for heading, family in grouped((each for own in alike.values() for each in _rankings(own)), _heading).items():
        labeller = Labeller({ranking: [ranking.entries[0].column] for ranking in family})
        labeller.separate(lambda ranking: _chosen_recipe(ranking.job), everyone=True)
        labeller.separate(lambda ranking: setting_labels(sizes(ranking.job), "backbone."), everyone=True)
        labeller.separate(lambda ranking: shared_versions(ranking.job) | {"scored data": ""}, everyone=True)
        labeller.separate(lambda ranking: shared_versions(ranking.job))
        labeller.separate(lambda r: setting_labels(r.job.settings.get("protocol", {}), f"{r.job.protocol}."))
        found += [(heading + rest, ranking) for ranking, rest in labeller.labels.items()]
    return sorted(found, key=lambda pair: pair[0])


@dataclass(eq=False)
class Sweep:
    """An ablation or a grid of one method, run under one set of other conditions."""

    name: str
    ablation: Ablation | None  # None for a grid
    keys: list[str]  # the settings that it varies
    rows: dict[Group, str]  # each run's row: an ablation's label, or a grid's point

    def __post_init__(self) -> None:
        self.first = next(iter(self.rows))
        self.plain = {group for group in self.rows if not self.changes(group)}
        # A change that all of an ablation's rows make is not varied, so the default row may have it too.
        rows = [set(setting_labels(row.settings).items()) for row in self.ablation.rows] if self.ablation else [set()]
        varied = set(self.keys) - {key for key, _ in set.intersection(*rows) if len(rows) > 1}
        self.defaults = {group for group in self.rows if varied.isdisjoint(group.job.overrides)}
        setting = self.ablation and self.ablation.setting
        self.scores = [each for group in self.rows for each in group.headlines if setting in (None, each.setting)]
        self.rankings: dict[Aggregate, Ranking] = {}  # by entry
        for entries in grouped(self.scores, lambda each: (each.column, str(shared_versions(each.group.job)))).values():
            default = next((each for each in entries if each.group in self.defaults), None)
            baselines = {each: default for each in entries if default and each is not default}
            self.rankings |= dict.fromkeys(entries, rank(entries, baselines))

    def changes(self, group: Group) -> list[str]:
        return [text for key, text in setting_labels(group.job.overrides).items() if key in self.keys]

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
            else:  # the method's file no longer has this ablation, or the protocol lacks the setting that it reads
                continue
            others = {key: value for key, value in job.overrides.items() if key not in keys}
            origin = job.control_of if job.control else group.pretraining_set
            task = ablation and [job.dataset, job.fingerprints]  # a grid has a column for each dataset
            conditions = digest(others, origin, task, job.code, job.precision, group.superseded)
            found[key := (kind, name, job.method, job.backbone, job.stage, conditions)][group] = row
            plans[key] = ablation, keys
    made = (Sweep(key[1], *plans[key], rows) for key, rows in found.items())
    return [sweep for sweep in made if len(sweep.rows) > 1 or not (sweep.ablation and sweep.plain)]
