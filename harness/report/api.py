"""Results as data frames and as files. Each function takes one results folder, or several to merge."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from harness.errors import HarnessError
from harness.files import write_atomically
from harness.report.document import Report, read_report
from harness.report.frames import SCORE_COLUMNS, run_frame
from harness.report.markdown import render_markdown
from harness.report.spreadsheet import render_csv

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def scores(results: Folders = "results") -> pd.DataFrame:
    """The rows of scores.csv: one per aggregate, with the paper's figure where one matches."""
    return _read(results).own.scores[SCORE_COLUMNS]


def runs(results: Folders = "results") -> pd.DataFrame:
    """One row per score of each job that succeeded."""
    return run_frame(_read(results).own.records)


def write_report(results: Folders = "results") -> list[Path]:
    """Writes report.md and scores.csv to `report/` in the first folder, and returns their paths."""
    return write_files(_read(results))


def write_files(report: Report) -> list[Path]:
    if not (report.own.sections or report.own.failures or report.reference.sections or report.skipped):
        raise HarnessError(report.no_scores)
    files = {
        report.output_folder / "report.md": render_markdown(report),
        report.output_folder / "scores.csv": render_csv(report.own.scores),
    }
    try:
        for path, content in files.items():
            write_atomically(path, content.encode())
    except OSError as error:
        raise HarnessError(
            f"Cannot write to {report.output_folder}: {error.strerror}. Give a writable folder as the first --results."
        ) from error
    return list(files)


def _read(results: Folders) -> Report:
    folders = [results] if isinstance(results, str | os.PathLike) else results
    report = read_report([Path(folder) for folder in folders])
    for reason in report.skipped:
        warnings.warn(f"Skipped a record: {reason}", stacklevel=3)
    return report
