"""Finds the runs that form an ablation or a grid. They are tabled and tested apart from the leaderboards."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.ablations import Ablation, AblationRow, ablations
from harness.report.aggregates import Aggregate, Column, Group
from harness.report.blocks import canonical, exam
from harness.report.published import Figure
from harness.report.statistics.ranking import Ranking, rank
from harness.report.variants import Label, assignments
from harness.report.verdicts import Check, check

MOST_RANKED_VARIANTS = 3  # of one method in a leaderboard; more are a grid
_RECIPE = "recipe"  # among the overrides, though no `--set` key


@dataclass(frozen=True)
class Study:
    """An ablation, run under one set of other conditions."""

    ablation: Ablation
    entries: list[Aggregate | None]  # by row
    context: Label  # what tells these conditions from those of the method's other runs
    ranking: Ranking  # whose baseline is the row with the preset's settings
    checks: dict[Aggregate, Check]  # against the published rows


@dataclass(frozen=True)
class Grid:
    """Many variants of one method under one protocol."""

    groups: list[Group]
    base: list[Group]  # those that the others are changes of
    rankings: list[tuple[Column, Ranking]]


def varied(ablation: Ablation) -> set[str]:
    return {key for row in ablation.rows for key in row.settings}


def _without(values: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _is_row(group: Group, row: AblationRow, keys: set[str]) -> bool:
    """A row leaves the keys that it does not name at the preset's values, which are never among the overrides."""
    settings = group.job.settings.get("method", {})
    named = all(key in settings and settings[key] == value for key, value in row.settings.items())
    return named and (keys - row.settings.keys()).isdisjoint(group.job.overrides)


def _published(ablation: Ablation, row: AblationRow, ours: Aggregate, main: Check | None) -> Figure | None:
    """The row's figure, under the conditions of the paper's main result."""
    job = ours.group.job
    if row.mean is None or ours.group.demo or (job.backbone, job.dataset) != (ablation.backbone, ablation.dataset):
        return None
    known = main.figure.model_dump() if main else {"paper": ablation.method}
    fields = ablation.model_dump(include={"method", "backbone", "protocol", "dataset", "setting", "where"})
    fields |= {"metric": ours.metric, "selection": ours.selection, "mean": row.mean, "std": None, "n": None, "note": ""}
    accepted = (*known.get("accepted", ()), *(f"{key}=*" for key in row.settings))
    return Figure.model_validate(
        known | fields | {"rule": "One value a row, by a rule not stated.", "accepted": accepted}
    )


def _studies(ablation: Ablation, groups: Sequence[Group], checks: Mapping[Aggregate, Check]) -> Iterator[Study]:
    keys = varied(ablation)
    by_context: dict[str, dict[int, Aggregate]] = defaultdict(dict)
    for group in groups:
        job = group.job
        if (job.method, job.protocol) != (ablation.method, ablation.protocol):
            continue
        index = next((index for index, row in enumerate(ablation.rows) if _is_row(group, row, keys)), None)
        if index is None:
            continue
        settings = job.settings | {"method": _without(job.settings.get("method", {}), keys)}
        names = (job.backbone, job.dataset, job.pretrain_data, job.precision)
        context = canonical(names, _without(job.overrides, keys), settings, job.code, job.fingerprints)
        if score := next((each for each in group.headlines() if each.setting == ablation.setting), None):
            by_context[context][index] = score
    for found in by_context.values():
        if len(found) < 2 or 2 * len(found) <= len(ablation.rows):  # other sweeps meet a few rows by chance
            continue
        baseline = next((each for each in found.values() if keys.isdisjoint(each.group.job.overrides)), None)
        published = {
            each: check(each, figure)
            for index, each in found.items()
            if (figure := _published(ablation, ablation.rows[index], each, checks.get(each)))
        }
        entries = [found.get(index) for index in range(len(ablation.rows))]
        first = next(iter(found.values())).group
        own = [text for key, text in assignments(first.job.overrides).items() if key in keys]
        label = tuple(part for part in first.variant if part not in own)
        yield Study(ablation, entries, label, rank(list(found.values()), baseline), published)


def studies(groups: Sequence[Group], checks: Mapping[Aggregate, Check]) -> list[Study]:
    """Those with more than half of their rows."""
    if not any(group.job.overrides for group in groups):
        return []
    return [study for ablation in ablations().values() for study in _studies(ablation, groups, checks)]


def _grid(groups: list[Group]) -> Grid | None:
    changes = {group: _without(group.job.overrides, [_RECIPE]) for group in groups}
    if len(set(map(canonical, changes.values()))) <= MOST_RANKED_VARIANTS:
        return None
    least = min(changes.values(), key=len)
    is_common = all(least.items() <= own.items() for own in changes.values())
    base = [group for group in groups if is_common and changes[group] == least]
    alike = defaultdict(list)
    for group in groups:
        test_set = exam(group.job)
        for each in group.headlines():
            alike[each.column, test_set].append(each)
    rankings = []
    for (column, _), entries in alike.items():
        bases = [each for each in entries if each.group in base]
        newest = max(bases, key=lambda each: each.group.records[0].finished, default=None)
        rankings.append((column, rank(entries, newest)))
    return Grid(groups, base, rankings)


def grids(groups: Sequence[Group]) -> list[Grid]:
    families = defaultdict(list)
    for group in groups:
        job = group.job
        origin = None if group.control else job.pretrain_data
        families[job.protocol, job.method, job.backbone, origin, job.overrides.get(_RECIPE)].append(group)
    return [grid for family in families.values() if (grid := _grid(family))]
