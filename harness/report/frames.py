"""Single scores and their aggregates as data frames."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from harness.report.aggregates import Aggregate, aggregates_of
from harness.report.analysis import Analysis
from harness.report.statistics import Comparison, interval_of_mean
from harness.report.words import unique
from harness.runs.records import Record

_RUN = ["method", "backbone", "preset", "pretrain_data", "dataset", "protocol"]
_READING = ["setting", "metric", "selection"]
RUN_COLUMNS = [*_RUN, *_READING, "value", "pretrain_seed", "seed", "hardware", "seconds", "group", "id", "split"]
SCORE_COLUMNS = [
    *["method", "backbone", "preset", "dataset", "protocol", *_READING, "n", "mean", "std", "paper_mean", "paper_std"],
    *["differences", "gap", "margin", "verdict", "ci_low", "ci_high", "selection_gain", "gain", "gain_low"],
    *["gain_high", "gain_p", "gain_compares", "leads", "variant", "pretrain_data", "spread", "planned_n", "jobs"],
    *["planned_jobs", "failed_jobs", "hardware", "paper_source", "paper_hardware", "group", "split", "unit"],
    *["superseded", "accepted_edits"],
]
_TEXTS = ["verdict", "gain_compares", "paper_source", "paper_hardware"]
_NUMBERS = [name for name in SCORE_COLUMNS if re.search("mean|std|gap|margin|ci_|gain", name) and name not in _TEXTS]


def run_frame(records: Sequence[Record]) -> pd.DataFrame:
    """One row per score of each job that succeeded."""
    rows = (vars(each.job) | vars(each) | vars(score) for each in records for score in each.scores)
    return pd.DataFrame([[row[name] for name in RUN_COLUMNS] for row in rows], columns=RUN_COLUMNS)


def _rows(analysis: Analysis) -> Iterator[list[Any]]:
    gains, leads = dict[Aggregate, Comparison | None](), dict[Aggregate, bool]()
    for ranking in analysis.all_rankings:
        gains |= {each: ranking.gain(each) for each in ranking.baselines}
        for each in ranking.entries if ranking.leaders else ():  # a control can be in several rankings
            leads[each] = leads.get(each, True) and each in ranking.leaders
    for each in aggregates_of(analysis.groups):
        group, check = each.group, analysis.checks.get(each)
        row = vars(group.job) | vars(group) | vars(each.score) | dict.fromkeys(_TEXTS, "")
        row |= {"n": each.n, "mean": each.mean, "std": each.std, "selection_gain": each.selection_gain()}
        row |= {"variant": ", ".join(group.variant), "jobs": len(each.values), "leads": leads.get(each)}
        row["ci_low"], row["ci_high"] = interval_of_mean(each.mean, each.std, each.n, each.score.unit == "%")
        row["differences"] = "; ".join(unique(map(str, [*group.differences, *(check.differences if check else ())])))
        if check:
            row |= {f"paper_{name}": getattr(check.figure, name) for name in ("mean", "std", "source", "hardware")}
            row |= {"gap": check.gap, "margin": check.margin if check.verdict else None, "verdict": check.verdict}
        if gain := gains.get(each):
            row |= {"gain": gain.difference, "gain_p": gain.p, "gain_compares": gain.claim}
            row["gain_low"], row["gain_high"] = gain.interval
        yield [row.get(name) for name in SCORE_COLUMNS]


def score_frame(analyses: Sequence[Analysis]) -> pd.DataFrame:
    """The rows of scores.csv."""
    frame = pd.DataFrame([row for analysis in analyses for row in _rows(analysis)], columns=SCORE_COLUMNS)
    return frame.astype(dict.fromkeys(_NUMBERS, "float") | {"leads": "boolean"})
