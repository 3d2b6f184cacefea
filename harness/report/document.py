"""Everything that a report says, before it is given a format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from harness.errors import HarnessError
from harness.report.frames import failure_frame, score_frame, unique
from harness.report.loading import Summary, load
from harness.report.published import Figure
from harness.report.tables import Topic, topics

WHAT_TO_RUN = "To get some, run: python -m harness run --method point-jepa --protocol all"
REFERENCE_TITLE = "Reference results, shipped with pointssl-bench"
LEGEND = (
    "Scores are in percent unless the metric names a unit. last: the last epoch or mean voting round; rank methods "
    "by it. best: the best on the test set. paper: the published figure; compare it with best where there is one."
)


def one_line(text: str) -> str:
    """Line breaks and control characters in a name would break a table or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


@dataclass(frozen=True)
class Results:
    """Records that may be pooled and compared with each other."""

    records: list[Summary]

    @cached_property
    def scores(self) -> pd.DataFrame:
        return score_frame(self.records)

    @cached_property
    def sections(self) -> dict[str, list[Topic]]:
        sections: dict[str, list[Topic]] = {}
        for topic in topics(self.scores):
            sections.setdefault(topic.section, []).append(topic)
        return sections

    @cached_property
    def failures(self) -> list[str]:
        """Jobs that failed alike share an entry."""
        alike = ["method", "backbone", "preset", "protocol", "dataset", "setting", "error"]
        entries = []
        for (*names, error), seeds in failure_frame(self.records).groupby(alike)["seed"]:
            listed = ", ".join(map(str, sorted(set(seeds))))
            which = f"seeds {listed}" if seeds.nunique() > 1 else f"seed {listed}"
            entries.append(f"{', '.join(str(name) for name in names if name)}, {which}: {str(error).strip()}")
        return entries


@dataclass(frozen=True)
class Report:
    folders: list[Path]
    own: Results
    reference: Results
    skipped: list[str]

    @property
    def output_folder(self) -> Path:
        return self.folders[0] / "report"

    @property
    def no_scores(self) -> str:
        return f"No scores in {', '.join(map(str, self.folders))}. {WHAT_TO_RUN}"

    def figures(self) -> list[Figure]:
        """The published figures that the tables show."""
        return unique(figure for part in (self.own, self.reference) for figure in part.scores["figure"] if figure)


def read_report(folders: Sequence[Path]) -> Report:
    if not folders:
        raise HarnessError("Name at least one results folder.")
    absent = [folder for folder in folders if not folder.is_dir()]
    if absent:
        raise HarnessError(f"No results: {absent[0]} is not a folder. {WHAT_TO_RUN} (or name another with --results)")
    references = unique((folder / "reference").resolve() for folder in folders)
    distinct = {folder.resolve(): folder for folder in folders}
    own = load(folder for resolved, folder in distinct.items() if resolved not in references)
    reference = load(references)
    return Report(list(folders), Results(own.records), Results(reference.records), own.skipped + reference.skipped)
