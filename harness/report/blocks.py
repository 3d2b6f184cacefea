"""Decides which scores may be ranked together: those of one backbone, pretraining set, recipe and test set."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.report.aggregates import Aggregate, Column, Group
from harness.report.loading import Summary
from harness.report.metrics import is_cost
from harness.report.statistics.ranking import Ranking, rank
from harness.report.variants import Facets, Label, Labeller, assignments, code_versions, data_versions
from harness.runs.records import CHECKPOINT, Job


@dataclass(frozen=True)
class Block:
    """Rows of a leaderboard that are ranked together, column by column."""

    label: Label
    rankings: dict[Column, Ranking]


def canonical(*values: Any) -> str:
    return json.dumps(values, sort_keys=True)


def exam(job: Job) -> str:
    """The test shapes, and the version of the protocol that scores them."""
    others = {CHECKPOINT, job.pretrain_data} - {job.dataset}
    return canonical(
        {name: job.fingerprints[name] for name in job.fingerprints.keys() - others}, job.code.get("protocol")
    )


def _size(job: Job) -> dict[str, Any]:
    """Rates and switches, such as dropout or a bias, are each method's own to choose."""
    settings = job.settings.get("backbone", {})
    return {key: value for key, value in settings.items() if not isinstance(value, float | bool)}


def _conditions(job: Job, exempt: Sequence[str] = ()) -> str:
    recipe = {key: value for key, value in job.settings.get("protocol", {}).items() if key not in exempt}
    return canonical(job.backbone, _size(job), recipe, exam(job))


def _control_of(entry: Aggregate, controls: Sequence[Aggregate]) -> Aggregate | None:
    """The control's own pretraining set only gave it BatchNorm statistics, so any will do; the likest is taken."""
    job = entry.group.job

    def fits(candidate: Aggregate) -> bool:
        exempt = candidate.group.control.exempt if candidate.group.control else ()
        return _conditions(candidate.group.job, exempt) == _conditions(job, exempt)

    def likeness(candidate: Aggregate) -> tuple[Any, ...]:
        own = candidate.group.job
        same = (own.pretrain_data == job.pretrain_data, own.settings.get("backbone") == job.settings.get("backbone"))
        return (candidate.n > 0, *same, len(candidate.values), candidate.group.records[0].finished)

    return max(filter(fits, controls), key=likeness, default=None)


def _rankings(entries: Sequence[Aggregate]) -> list[Ranking]:
    """Of one column."""
    controls = [each for each in entries if each.group.control]
    rivals, spare = defaultdict(list), defaultdict(list)
    for each in entries:
        if not each.group.control:
            job = each.group.job
            rivals[_conditions(job), job.pretrain_data, job.fingerprints.get(job.pretrain_data)].append(each)
    rankings = []
    for members in rivals.values():
        control = _control_of(members[0], controls)
        rankings.append(rank([*members, control] if control else members, control))
    for each in controls:
        if all(each is not ranking.baseline for ranking in rankings):
            spare[_conditions(each.group.job)].append(each)
    return rankings + [rank(members) for members in spare.values()]


def _chosen_recipe(record: Summary) -> Facets:
    job = record.job
    changes = assignments({key: value for key, value in job.overrides.items() if key.startswith(f"{job.protocol}.")})
    return changes | ({"recipe": f"recipe of {job.method}"} if "recipe" in job.overrides else {})


def _labels(rankings: Sequence[Ranking]) -> dict[int, Label]:
    """By index, for rankings on one backbone and pretraining set."""
    firsts = dict(enumerate(ranking.entries[0] for ranking in rankings))
    labeller = Labeller(
        {index: each.group.records[0] for index, each in firsts.items()},
        {index: [each.column[:2]] for index, each in firsts.items()},
    )
    labeller.separate(_chosen_recipe, everyone=True)
    labeller.separate(lambda record: assignments(_size(record.job), "backbone."), everyone=True)
    labeller.separate(lambda record: {"version": code_versions(record).get("protocol code", "")}, everyone=True)
    labeller.separate(data_versions)
    labeller.separate(lambda record: assignments(record.job.settings.get("protocol", {}), f"{record.job.protocol}."))
    return labeller.labels


def blocks(groups: Sequence[Group]) -> list[Block]:
    """The headline scores of one preset and protocol, ranked."""
    by_column = defaultdict(list)
    for each in (each for group in groups for each in group.headlines() if not is_cost(each.metric)):
        by_column[each.column].append(each)
    families: dict[Label, list[Ranking]] = defaultdict(list)
    for ranking in (ranking for entries in by_column.values() for ranking in _rankings(entries)):
        first = ranking.entries[0].group
        origin = "without pretraining" if first.control else f"pretrained on {first.job.pretrain_data}"
        families[first.job.backbone, origin].append(ranking)
    by_label: dict[Label, dict[Column, Ranking]] = defaultdict(dict)
    for start, rankings in families.items():
        for index, rest in _labels(rankings).items():
            by_label[start + rest][rankings[index].entries[0].column] = rankings[index]
    return [Block(label, by_label[label]) for label in sorted(by_label)]
