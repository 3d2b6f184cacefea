"""The frames that every output is drawn from: single scores, their aggregates, and failures."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from harness.report.loading import Summary
from harness.report.published import MATCHED_ON, Figure, published_figures
from harness.report.variants import Place, name_variants

Row = dict[str, Any]

DEMO = "demo"
PRETRAINING_RUNS = "pretraining runs"

_IDENTITY = ["method", "backbone", "preset", "pretrain_data", "dataset", "protocol"]
_READING = ["setting", "metric", "selection"]
_JOB_FIELDS = [*_IDENTITY, "pretrain_seed", "seed", "group", "id"]
RUN_COLUMNS = [*_IDENTITY, *_READING, "value", "pretrain_seed", "seed", "hardware", "seconds", "group", "id"]
SCORE_COLUMNS = [
    *["method", "backbone", "preset", "dataset", "protocol", *_READING],
    *["n", "mean", "std", "paper_mean", "paper_std", "differences"],
    *["variant", "pretrain_data", "spread", "planned_n", "jobs", "planned_jobs", "failed_jobs", "hardware"],
    *["paper_source", "paper_hardware", "group"],
]
# What renderers need beyond the columns of scores.csv.
_RENDERING_COLUMNS = ["demo", "position", "figure", "run_differences", "paper_differences"]


def natural_order(text: str) -> list[Any]:
    """Sorts `5%` before `10%`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def unique(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def counted(n: int, plural: str) -> str:
    return f"{n} {plural.removesuffix('s') if n == 1 else plural}"


def run_frame(records: Sequence[Summary]) -> pd.DataFrame:
    """One row per score of each job that succeeded."""
    scored = [record for record in records if record.job.protocol and not record.error]
    jobs = pd.DataFrame(
        [[*(getattr(each.job, field) for field in _JOB_FIELDS), each.hardware, each.seconds] for each in scored],
        columns=[*_JOB_FIELDS, "hardware", "seconds"],
    )
    scores = pd.DataFrame(
        [
            (index, score.setting, score.metric, score.selection, score.value)
            for index, record in enumerate(scored)
            for score in record.outcome.scores
        ],
        columns=["job", *_READING, "value"],
    )
    return scores.join(jobs, on="job")[RUN_COLUMNS].astype({"value": float})


def failure_frame(records: Sequence[Summary]) -> pd.DataFrame:
    """One row per failed job, pretrainings included."""
    fields = [*_JOB_FIELDS, "setting"]
    rows = [[*(getattr(each.job, field) for field in fields), each.error] for each in records if each.error]
    return pd.DataFrame(rows, columns=[*fields, "error"]).fillna({"protocol": "pretraining"})


def score_frame(records: Sequence[Summary]) -> pd.DataFrame:
    """One row per group, setting, metric and selection, with the paper's figure where one matches."""
    groups: dict[str, list[Summary]] = defaultdict(list)
    for record in records:
        if record.job.protocol:
            groups[record.job.group].append(record)
    lost = _failed_pretrainings(records)
    described = {group: _describe(members, lost[members[0].job.id]) for group, members in groups.items()}
    readings = _readings(groups)
    variants = _variants(groups, described, readings)
    statistics = _statistics(run_frame(records), described)
    figures = published_figures({row["method"] for row in described.values()})

    rows = []
    for group, row_start in described.items():
        for position, reading in enumerate(readings[group]):
            row = row_start | dict(zip(_READING, reading, strict=True))
            row |= statistics.get((group, *reading), {"n": 0, "jobs": 0})
            row |= {"variant": variants[group], "position": position}
            figure = None if row["demo"] else figures.get(tuple(row[field] for field in MATCHED_ON))
            rows.append(row | _beside(row, figure))
    rows.sort(key=_row_order)
    frame = pd.DataFrame(rows, columns=SCORE_COLUMNS + _RENDERING_COLUMNS)
    return frame.astype(dict.fromkeys(["mean", "std", "paper_mean", "paper_std"], float))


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


def _describe(members: Sequence[Summary], failed_pretrainings: set[int]) -> Row:
    """What all rows of a group have in common."""
    job = members[0].job
    by_pretraining = defaultdict(list)
    for member in members:
        by_pretraining[member.job.pretrain_seed].append(member.job.planned_seeds)
    planned_jobs = sum(max(len(planned), *planned) for planned in by_pretraining.values())
    several = len(by_pretraining) > 1
    return {field: getattr(job, field) for field in _IDENTITY} | {
        "group": job.group,
        "demo": job.preset == DEMO or any(name.startswith(f"{DEMO}-") for name in (job.dataset, job.pretrain_data)),
        "spread": PRETRAINING_RUNS if several else job.spread,
        "planned_n": len(by_pretraining.keys() | failed_pretrainings) if several else planned_jobs,
        "planned_jobs": planned_jobs,
        "failed_jobs": sum(bool(member.error) for member in members),
        "hardware": "; ".join(sorted({member.hardware for member in members if not member.error})),
        "run_differences": tuple(unique(text for member in members for text in member.job.differences)),
    }


def _readings(groups: dict[str, list[Summary]]) -> dict[str, list[tuple[str, str, str]]]:
    """Each group's settings, metrics and selections, in the protocol's order.

    A group whose every job failed takes those of its neighbours, so that it stays in their table.
    """
    readings, tasks = {}, {}
    by_task: dict[tuple[str | None, str, str], dict[tuple[str, str, str], None]] = defaultdict(dict)
    for group, members in groups.items():
        scores = (score for member in members if not member.error for score in member.outcome.scores)
        readings[group] = unique((score.setting, score.metric, score.selection) for score in scores)
        tasks[group] = (members[0].job.protocol, members[0].job.dataset, members[0].job.setting)
        by_task[tasks[group]] |= dict.fromkeys(readings[group])
    return {group: own or list(by_task[tasks[group]]) for group, own in readings.items()}


def _variants(
    groups: dict[str, list[Summary]], described: dict[str, Row], readings: dict[str, list[tuple[str, str, str]]]
) -> dict[str, str]:
    families: dict[tuple[Any, ...], dict[str, Summary]] = defaultdict(dict)
    places: dict[str, set[Place]] = {}
    for group, row in described.items():
        family = tuple(row[field] for field in ("method", "backbone", "preset", "protocol", "demo"))
        families[family][group] = groups[group][0]
        places[group] = {(row["dataset"], setting) for setting, _, _ in readings[group]}
    return {group: label for family in families.values() for group, label in name_variants(family, places).items()}


def _statistics(runs: pd.DataFrame, described: dict[str, Row]) -> dict[Any, Any]:
    """Seeds of one pretraining are not independent evidence, so with several pretrainings each counts once."""
    keys = ["group", *_READING]
    over_pretrainings = runs["group"].isin([key for key, row in described.items() if row["spread"] == PRETRAINING_RUNS])
    sample = runs["pretrain_seed"].where(over_pretrainings, pd.Series(range(len(runs)))).rename("sample")
    samples = runs.groupby([*keys, sample], sort=False).agg(value=("value", "mean"), jobs=("value", "size"))
    pooled = samples.groupby(keys, sort=False)
    totals = pooled.agg(n=("value", "size"), mean=("value", "mean"), std=("value", "std"), jobs=("jobs", "sum"))
    return totals.to_dict("index")


def _beside(row: Row, figure: Figure | None) -> Row:
    """The paper's columns, and every difference from its conditions."""
    derived = []
    if figure:
        if figure.pretrain_data not in (None, row["pretrain_data"]):
            derived.append(f"pretrained on {row['pretrain_data']} (paper: {figure.pretrain_data})")
        if figure.n and row["n"] and (figure.n, figure.spread) != (row["n"], row["spread"]):
            derived.append(f"{counted(row['n'], row['spread'])} (paper: {counted(figure.n, figure.spread)})")
        if row["n"] and figure.hardware not in row["hardware"]:
            derived.append(f"other hardware (paper: {figure.hardware})")
        derived += figure.differences
    return {
        "figure": figure,
        "paper_mean": figure.mean if figure else None,
        "paper_std": figure.std if figure else None,
        "paper_source": figure.source if figure else "",
        "paper_hardware": figure.hardware if figure else "",
        "paper_differences": tuple(derived),
        "differences": "; ".join(unique([*row["run_differences"], *derived])),
    }


def _row_order(row: Row) -> tuple[Any, ...]:
    table = (row["demo"], row["preset"], row["protocol"])
    return (*table, row["backbone"], row["method"], row["variant"], row["dataset"], row["group"], row["position"])
