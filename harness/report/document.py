"""Everything that a report says, before it is given a format."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.errors import HarnessError, unknown
from harness.report.aggregates import pool
from harness.report.analysis import Analysis, head_to_head, reproductions
from harness.report.loading import Loaded, load
from harness.report.tables.leaderboards import protocol_tables
from harness.report.tables.model import Table
from harness.report.tables.printed import printed_tables
from harness.report.tables.summary import summary_tables
from harness.report.tables.sweeps import sweep_table
from harness.report.variants import method_colours
from harness.report.words import counted, grouped, joined, unique
from harness.settings import assignments
from harness.words import split_names

if TYPE_CHECKING:
    from harness.report.figures import Drawn

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Names = str | Iterable[str]  # text is split at commas

WHAT_TO_RUN = "To get some, run: python -m harness run --method point-jepa --protocol all"
OWN_TITLE = "Results"
REFERENCE_TITLE = "Reference results, shipped with pointssl-bench"
DEMO_WARNING = ": a demonstration, not comparable with any paper"
VALIDATION_WARNING = ", on validation shapes (for choosing; these are not test scores)"
LEGEND = {
    "last": "The last epoch, or the mean voting round, in percent unless the metric names a unit. Ranks go by it.",
    "best": "The best epoch or round on the scored shapes, as the papers choose; in brackets, what that choice added.",
    "bold": "The best of its block and column, and all that no row is significantly ahead of.",
    "undecided": "No significant difference: these runs cannot tell the two apart, though more might.",
    "gain": "Over the untrained control, with its 95% interval. A star marks p < 0.05 after Holm's correction.",
    "gap": "Ours less the published figure, read by the paper's own rule. Its margin is 1.96 standard errors, and at "
    "least 0.5 points (a time: 10%). Under other conditions than the paper's there is no verdict, and notes name them.",
    "reproduced": "The gap is within the margin, and no rival's figure, nor the lack of any effect, would have passed.",
    "consistent": "The gap is within the margin, but that cannot tell the paper's figure from a rival's or no effect.",
}


class Chapter(NamedTuple):
    title: str
    tables: list[Table]
    files_only: bool = False
    folded: bool = False  # on the page


class Section:
    """The tables and findings of one preset and split."""

    def __init__(self, analysis: Analysis) -> None:
        demo, preset, split = analysis.scope
        self.title = f"Preset {preset}{VALIDATION_WARNING * (split == 'val')}{DEMO_WARNING * demo}"
        answers = {"Did it reproduce?": reproductions(analysis), "Which is better?": head_to_head(analysis)}
        self.answers = {question: findings for question, findings in answers.items() if findings}
        leaderboards, further = protocol_tables(analysis)
        chapters = [
            Chapter("Summary", list(summary_tables(analysis))),
            Chapter("Leaderboards", leaderboards),
            Chapter("In the papers' tables", list(printed_tables(analysis)), files_only=True),
            Chapter("Ablations and grids", [sweep_table(*each) for each in analysis.ablation_checks.items()]),
            Chapter("Pairs and other metrics", further, files_only=True, folded=True),
        ]
        self.chapters = [chapter for chapter in chapters if chapter.tables]
        for chapter in self.chapters if split == "val" else ():  # a table may be copied out of its section
            chapter.tables[:] = [replace(table, title=f"{table.title}, on validation") for table in chapter.tables]


class Results:
    """Records that may be pooled and compared with each other."""

    def __init__(self, title: str, loaded: Loaded, failed_rows: bool) -> None:
        self.title, self.loaded = title, loaded
        self.groups = pool(loaded.records, loaded.superseded, failed_rows)
        self.colours = method_colours(group.job for group in self.groups)
        self.pictures: dict[str, Drawn] = {}  # by their files' stems, once they are drawn
        note = f"Left out: {counted(loaded.left_out, 'rows')} of superseded code or defaults. `report --all` adds them."
        self.left_out = note if loaded.left_out else ""

    @cached_property
    def analyses(self) -> list[Analysis]:
        scored = (group for group in self.groups if group.job.protocol and group.aggregates)
        return [Analysis(members) for members in grouped(scored, lambda group: group.scope).values()]

    @cached_property
    def sections(self) -> list[Section]:
        return list(map(Section, self.analyses))

    @cached_property
    def failures(self) -> list[str]:
        """A line for each failure. Seeds that failed in the same way share one."""
        alike = defaultdict(set)
        for job, error in ((record.job, record.error) for record in self.loaded.records if record.error):
            names = joined(
                job.method,
                job.control_of and f"like {job.control_of}",
                *(job.backbone, job.preset, job.stage, job.dataset, job.setting),
                *assignments(job.overrides),
                "on validation" if job.split == "val" else "",
                f"pretraining {job.pretrain_seed}" if job.protocol and job.pretrain_seed else "",
            )
            alike[names, error.strip()].add(job.seed)
        return [
            f"{names}, seed{'s' * (len(seeds) > 1)} {joined(*map(str, sorted(seeds)))}: {error}"
            for (names, error), seeds in sorted(alike.items())
        ]


@dataclass(frozen=True)
class Report:
    folders: list[Path]
    own: Results
    reference: Results

    @property
    def skipped(self) -> list[str]:
        return self.own.loaded.skipped + self.reference.loaded.skipped

    @property
    def output_folder(self) -> Path:
        return self.folders[0] / "report"

    @property
    def no_scores(self) -> str:
        return f"No scores in {', '.join(map(str, self.folders))}. {WHAT_TO_RUN}"

    @property
    def parts(self) -> list[Results]:
        return [self.own, self.reference] if self.reference.sections else [self.own]

    @property
    def problems(self) -> dict[str, list[str]]:
        lists = {"Failed jobs": self.own.failures, "Skipped records": self.skipped}
        lists["Failed reference jobs"] = self.reference.failures
        return {title: entries for title, entries in lists.items() if entries}

    @property
    def sources(self) -> list[str]:
        """How each published figure that we compare with was chosen."""
        figures = (check.figure for part in self.parts for own in part.analyses for check in own.checks.values())
        return sorted({f"{each.source} ({each.method}, {each.protocol}): {each.rule}" for each in figures})

    def require_content(self) -> None:
        if not (self.own.sections or self.reference.sections or self.problems):
            raise HarnessError(self.no_scores)


def read_report(results: Folders, all: bool = False, method: Names = (), tag: Names = ()) -> Report:
    folders = [Path(each).expanduser() for each in ([results] if isinstance(results, str | os.PathLike) else results)]
    if not folders:
        raise HarnessError("Name at least one results folder.")
    absent = [folder for folder in folders if not folder.is_dir()]
    if absent:
        raise HarnessError(f"No results: {absent[0]} is not a folder. {WHAT_TO_RUN} (or name another with --results)")
    references = unique((folder / "reference").resolve() for folder in folders)
    distinct = {folder.resolve(): folder for folder in folders}
    methods, tags = split_names(method), split_names(tag)
    own = load((folder for resolved, folder in distinct.items() if resolved not in references), all, methods, tags)
    reference = load(references, all, methods, tags)
    for kind, names in {"method": methods, "tag": tags}.items():
        present = own.names[kind] | reference.names[kind]
        if missing := [name for name in names if name not in present]:
            raise unknown(kind, missing[0], sorted(present) or ["none in these results"])
    return Report(folders, Results(OWN_TITLE, own, all), Results(REFERENCE_TITLE, reference, all))
