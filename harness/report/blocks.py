"""Decides which scores may be ranked together, and which control each gain is measured from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.report.aggregates import Aggregate, Column, Group
from harness.report.statistics.ranking import Ranking, rank
from harness.report.variants import SUPERSEDED, Facets, Label, Labeller, assignments, versions
from harness.report.words import grouped, unique
from harness.runs.job import CHECKPOINT, Job, digest

_OF_THE_METHOD = {"method code", "import code", "conversion code", f"{CHECKPOINT} data"}


@dataclass(frozen=True)
class Block:
    """Rows of a leaderboard that are ranked together, column by column."""

    label: Label
    rankings: dict[Column, Ranking]


def shared_versions(job: Job) -> Facets:
    """The data, code and precision that rivals must share. A control's pretraining set only gave it statistics."""
    own = _OF_THE_METHOD | ({"pretraining data"} if job.control else set())
    return {name: text for name, text in versions(job).items() if name not in own}


def _size(job: Job) -> dict[str, Any]:
    """The backbone's sizes. Rates and switches, such as dropout or a bias, are each method's own to choose."""
    settings = job.settings.get("backbone", {})
    return {key: value for key, value in settings.items() if not isinstance(value, float | bool)}


def _conditions(group: Group) -> str:
    """What a method must share with its control."""
    job = group.job
    code = [job.code.get(part) for part in ("backbone", "loop", "protocol")]
    scored = {role: value for role, value in job.fingerprints.items() if role not in ("pretraining", CHECKPOINT)}
    return digest(job.stage, job.backbone, _size(job), job.settings.get("protocol"), code, scored, job.precision)


def control_of(entry: Aggregate, controls: Sequence[Aggregate]) -> Aggregate | None:
    """The control made like the entry's network, or else the backbone's own."""
    job = entry.group.job
    like = CHECKPOINT if CHECKPOINT in job.settings else job.method

    def likeness(candidate: Aggregate) -> tuple[Any, ...]:
        group, own = candidate.group, candidate.group.job
        same = (own.settings.get("backbone") == job.settings.get("backbone"), own.pretrain_data == job.pretrain_data)
        return (
            candidate.n > 0,
            own.control_of == like,
            not group.superseded,
            *same,
            len(candidate.values),
            own.requested,
        )

    fitting = [each for each in controls if each.column == entry.column and each.group.job.control_of in (like, "")]
    fitting = [each for each in fitting if each.group.superseded <= entry.group.superseded]
    return max(
        (each for each in fitting if _conditions(each.group) == _conditions(entry.group)), key=likeness, default=None
    )


def _rankings(entries: Sequence[Aggregate]) -> list[Ranking]:
    """The rankings of one column's entries that share their conditions: one for each pretraining set."""

    def origin(each: Aggregate) -> tuple[Any, ...]:
        return each.group.superseded, each.group.job.pretrain_data, each.group.job.fingerprints.get("pretraining", "")

    controls, rankings = [each for each in entries if each.group.job.control], []
    for rivals in grouped((each for each in entries if not each.group.job.control), origin).values():
        baselines = {each: control for each in rivals if (control := control_of(each, controls))}
        rankings.append(rank([*rivals, *unique(baselines.values())], baselines))
    spare = (each for each in controls if all(each not in ranking.entries for ranking in rankings))
    return rankings + [rank(own, {}) for own in grouped(spare, lambda each: each.group.superseded).values()]


def _chosen_recipe(job: Job) -> Facets:
    changes = assignments({key: value for key, value in job.overrides.items() if key.startswith(f"{job.protocol}.")})
    return changes | ({"recipe": f"recipe of {job.method}"} if "recipe" in job.overrides else {})


def _heading(ranking: Ranking) -> Label:
    group = ranking.entries[0].group
    origin = "without pretraining" if group.job.control else f"pretrained on {group.job.pretrain_data}"
    return group.job.backbone, origin, *[SUPERSEDED] * group.superseded


def blocks(groups: Sequence[Group]) -> list[Block]:
    """The headline scores of one preset, split and protocol, ranked."""
    scores = (each for group in groups for each in group.headlines if not each.score.cost)
    alike = grouped(scores, lambda each: (each.column, _conditions(each.group)))
    by_label: dict[Label, dict[Column, Ranking]] = defaultdict(dict)
    for heading, family in grouped((each for own in alike.values() for each in _rankings(own)), _heading).items():
        labeller = Labeller({ranking: [ranking.entries[0].column] for ranking in family})
        labeller.separate(lambda ranking: _chosen_recipe(ranking.job), everyone=True)
        labeller.separate(lambda ranking: assignments(_size(ranking.job), "backbone."), everyone=True)
        labeller.separate(lambda ranking: shared_versions(ranking.job) | {"scored data": ""}, everyone=True)
        labeller.separate(lambda ranking: shared_versions(ranking.job))
        labeller.separate(lambda r: assignments(r.job.settings.get("protocol", {}), f"{r.job.protocol}."))
        for ranking, rest in labeller.labels.items():
            by_label[heading + rest][ranking.entries[0].column] = ranking
    return [Block(label, by_label[label]) for label in sorted(by_label)]
