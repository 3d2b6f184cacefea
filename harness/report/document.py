"""Everything that a report says, before it is given a format."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import HarnessError, unknown
from harness.report import verdicts
from harness.report.aggregates import pool
from harness.report.analysis import Analysis, analyse
from harness.report.findings import Finding, contests, reproductions
from harness.report.loading import Loaded, load
from harness.report.tables.leaderboards import further_tables, main_tables
from harness.report.tables.model import Table
from harness.report.tables.printed import printed_tables
from harness.report.tables.sweeps import sweep_table
from harness.report.words import counted, listed, unique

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
    "best": "The best epoch or round on the test set, as the papers choose; in brackets, what that choice added.",
    "bold": "The best of its block and column, and all that no row is significantly ahead of.",
    "undecided": "No significant difference: these runs cannot tell the two apart, though more might.",
    "gain": "Over the untrained control, with its 95% interval. A star marks p < 0.05 after Holm's correction.",
    "gap": f"Ours less the published figure. {verdicts.RULE}",
}


@dataclass(frozen=True)
class Chapter:
    title: str
    tables: list[Table]
    files_only: bool = False
    folded: bool = False  # on the page


@dataclass(frozen=True)
class Section:
    """The tables and findings of one preset and split."""

    title: str
    answers: dict[str, list[Finding]]  # by question
    chapters: list[Chapter]


def _section(analysis: Analysis) -> Section:
    sweeps = [sweep_table(sweep, checks) for sweep, checks in analysis.ablation_checks.items()]
    chapters = [
        Chapter("Leaderboards", list(main_tables(analysis))),
        Chapter("In the papers' tables", printed_tables(analysis), files_only=True),
        Chapter("Ablations and grids", sweeps),
        Chapter("Pairs and other metrics", list(further_tables(analysis)), files_only=True, folded=True),
    ]
    answers = {"Did it reproduce?": reproductions(analysis), "Which is better?": contests(analysis)}
    demo, preset, split = analysis.scope
    return Section(
        f"Preset {preset}{VALIDATION_WARNING * (split == 'val')}{DEMO_WARNING * demo}",
        {question: findings for question, findings in answers.items() if findings},
        [chapter for chapter in chapters if chapter.tables],
    )


class Results:
    """Records that may be pooled and compared with each other."""

    def __init__(self, title: str, loaded: Loaded, failed_rows: bool) -> None:
        self.title, self.loaded = title, loaded
        self.groups = pool(loaded.records, loaded.superseded, failed_rows)
        self.pictures: dict[str, Drawn] = {}  # by their files' stems, once they are drawn
        self.left_out = (
            f"Left out: {counted(loaded.left_out, 'rows')} of superseded code or defaults. `report --all` adds them."
            * bool(loaded.left_out)
        )

    @cached_property
    def analyses(self) -> list[Analysis]:
        return analyse(self.groups)

    @cached_property
    def sections(self) -> list[Section]:
        return [section for section in map(_section, self.analyses) if section.chapters]

    @cached_property
    def failures(self) -> list[str]:
        """Jobs that failed alike share an entry."""
        alike = defaultdict(set)
        for job, error in ((record.job, record.error) for record in self.loaded.records if record.error):
            names = listed(job.method, job.backbone, job.preset, job.stage, job.dataset, job.setting)
            alike[names, error.strip()].add(job.seed)
        return [
            f"{names}, seed{'s' * (len(seeds) > 1)} {listed(*map(str, sorted(seeds)))}: {error}"
            for (names, error), seeds in sorted(alike.items())
        ]

    def sources(self) -> list[str]:
        """How each published figure that we compare with was chosen."""
        figures = (check.figure for analysis in self.analyses for check in analysis.checks.values())
        return sorted({f"{each.source} ({each.method}, {each.protocol}): {each.rule}" for each in figures})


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

    def sources(self) -> list[str]:
        return unique(source for part in self.parts for source in part.sources())

    def require_content(self) -> None:
        if not (self.own.sections or self.reference.sections or self.problems):
            raise HarnessError(self.no_scores)


def _names(names: Names) -> list[str]:
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names) if name.strip()]


def read_report(results: Folders, all: bool = False, method: Names = (), tag: Names = ()) -> Report:
    folders = [Path(each).expanduser() for each in ([results] if isinstance(results, str | os.PathLike) else results)]
    if not folders:
        raise HarnessError("Name at least one results folder.")
    absent = [folder for folder in folders if not folder.is_dir()]
    if absent:
        raise HarnessError(f"No results: {absent[0]} is not a folder. {WHAT_TO_RUN} (or name another with --results)")
    references = unique((folder / "reference").resolve() for folder in folders)
    distinct = {folder.resolve(): folder for folder in folders}
    methods, tags = _names(method), _names(tag)
    own = load((folder for resolved, folder in distinct.items() if resolved not in references), all, methods, tags)
    reference = load(references, all, methods, tags)
    for kind, names in {"method": methods, "tag": tags}.items():
        present = own.names[kind] | reference.names[kind]
        if missing := [name for name in names if name not in present]:
            raise unknown(kind, missing[0], sorted(present) or ["none in these results"])
    return Report(folders, Results(OWN_TITLE, own, all), Results(REFERENCE_TITLE, reference, all))
