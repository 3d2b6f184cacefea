"""Single scores and their aggregates as data frames."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from harness.report.aggregates import Aggregate, Group
from harness.report.analysis import Analysis
from harness.report.loading import Summary
from harness.report.statistics.inference import half_width
from harness.report.verdicts import Check
from harness.report.words import unique

_IDENTITY = ["method", "backbone", "preset", "pretrain_data", "dataset", "protocol"]
_READING = ["setting", "metric", "selection"]
_JOB_FIELDS = [*_IDENTITY, "pretrain_seed", "seed", "group", "id"]
_OF_GROUP = [*_IDENTITY, "group", "variant", "spread", "planned_n", "planned_jobs", "failed_jobs", "hardware", "demo"]
_OF_AGGREGATE = [*_READING, "position", "n", "mean", "std", "ci_low", "ci_high", "selection_gain", "jobs"]
_OF_PAPER = ["differences", "paper_mean", "paper_std", "gap", "margin", "verdict", "paper_source", "paper_hardware"]
_GAIN = ["gain", "gain_low", "gain_high", "gain_p"]
_NUMBERS = ["mean", "std", "ci_low", "ci_high", "selection_gain", "paper_mean", "paper_std", "gap", "margin"]

RUN_COLUMNS = [*_IDENTITY, *_READING, "value", "pretrain_seed", "seed", "hardware", "seconds", "group", "id"]
SCORE_COLUMNS = [
    *["method", "backbone", "preset", "dataset", "protocol", *_READING],
    *["n", "mean", "std", "paper_mean", "paper_std", "differences", "gap", "margin", "verdict"],
    *["ci_low", "ci_high", "selection_gain", *_GAIN, "gain_compares", "leads"],
    *["variant", "pretrain_data", "spread", "planned_n", "jobs", "planned_jobs", "failed_jobs", "hardware"],
    *["paper_source", "paper_hardware", "group"],
]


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


def score_frame(analyses: Sequence[Analysis]) -> pd.DataFrame:
    """The rows of scores.csv."""
    groups = [group for analysis in analyses for group in analysis.groups]
    frame = _frame(groups, {each: check for analysis in analyses for each, check in analysis.checks.items()})
    row = {each: index for index, each in enumerate(each for group in groups for each in group.aggregates.values())}
    gains, leads = {}, dict[int, bool]()
    for _, ranking in (pair for analysis in analyses for pair in analysis.rankings()):
        for each in ranking.entries:
            if gain := ranking.gain(each):
                gains[row[each]] = (gain.difference, *gain.interval, gain.p, gain.claim)
            if ranking.leaders:  # a control can be in several rankings
                leads[row[each]] = leads.get(row[each], True) and each in ranking.leaders
    tests = pd.DataFrame(list(gains.values()), index=list(gains), columns=[*_GAIN, "gain_compares"])
    frame = frame.join(tests).astype(dict.fromkeys(_GAIN, float)).fillna({"gain_compares": ""})
    return frame.assign(leads=pd.Series(leads, dtype="boolean"))[SCORE_COLUMNS]


def _rows(group: Group, checks: Mapping[Aggregate, Check]) -> Iterator[tuple[Any, ...]]:
    shared = [getattr(group.job, field) for field in (*_IDENTITY, "group")]
    shared += [", ".join(group.variant), group.spread, group.planned_n, group.planned_jobs, group.failed_jobs]
    shared += [group.hardware, group.demo]
    unpublished = ("; ".join(group.differences), None, None, None, None, "", "", "")
    for reading, each in group.aggregates.items():
        paper: tuple[Any, ...] = unpublished
        if check := checks.get(each):
            figure, differences = check.figure, "; ".join(unique([*group.differences, *check.differences]))
            judgement = (check.gap, check.margin if check.verdict else None, check.verdict)
            paper = (differences, figure.mean, figure.std, *judgement, figure.source, figure.hardware)
        half = half_width(each.std, each.n)
        estimate = (each.n, each.mean, each.std, each.mean - half, each.mean + half)
        yield (*shared, *reading, each.position, *estimate, each.selection_gain(), len(each.values), *paper)


def _frame(groups: Sequence[Group], checks: Mapping[Aggregate, Check]) -> pd.DataFrame:
    rows = [row for group in groups for row in _rows(group, checks)]
    return pd.DataFrame(rows, columns=[*_OF_GROUP, *_OF_AGGREGATE, *_OF_PAPER]).astype(dict.fromkeys(_NUMBERS, float))
