"""Results as data frames and as files. Each function takes one results folder, or several to merge."""

import gc
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from harness.errors import HarnessError
from harness.files import write_atomically
from harness.report.document import Report, read_report
from harness.report.frames import run_frame
from harness.report.gallery import FOLDER, SUFFIXES, draw_gallery, picture_files
from harness.report.outputs.html import render_html
from harness.report.outputs.latex import render_latex
from harness.report.outputs.markdown import render_markdown
from harness.report.outputs.spreadsheet import render_csv

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@contextmanager
def uncollected() -> Iterator[None]:
    """Tables make millions of objects and free none, so the garbage collector would only rescan them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def scores(results: Folders = "results") -> pd.DataFrame:
    """The rows of scores.csv: one per aggregate, with its tests, and the paper's figure where one matches."""
    with uncollected():
        return _read(results).own.scores


def runs(results: Folders = "results") -> pd.DataFrame:
    """One row per score of each job that succeeded."""
    return run_frame(_read(results).own.records)


def write_report(results: Folders = "results", figures: bool = True) -> list[Path]:
    """Writes report.html, report.md, tables.tex, scores.csv and `figures/` to `report/` in the first folder.

    Returns the paths of those that it wrote.
    """
    return write_files(_read(results), figures)


def write_files(report: Report, figures: bool, warn: Callable[[str], None] = warnings.warn) -> list[Path]:
    """`warn` is told of each figure that cannot be drawn."""
    report.require_content()
    folder, gallery = report.output_folder, draw_gallery(report, warn) if figures else {}
    with uncollected():
        documents = {
            folder / "report.html": render_html(report, gallery).encode(),
            folder / "report.md": render_markdown(report, gallery).encode(),
            folder / "tables.tex": render_latex(report).encode(),
            folder / "scores.csv": render_csv(report.own.scores).encode(),
        }
    pictures = {folder / name: content for name, content in picture_files(gallery)}
    try:
        for path, content in (pictures | documents).items():
            write_atomically(path, content)
        for path in (folder / FOLDER).rglob("*") if figures else ():
            if path.suffix in SUFFIXES and path not in pictures:
                path.unlink()
    except OSError as error:
        raise HarnessError(
            f"Cannot write to {folder}: {error.strerror}. Give a writable folder as the first --results."
        ) from error
    return [*documents, folder / FOLDER] if pictures else list(documents)


def _read(results: Folders) -> Report:
    folders = [results] if isinstance(results, str | os.PathLike) else results
    report = read_report([Path(folder) for folder in folders])
    for reason in report.skipped:
        warnings.warn(f"Skipped a record: {reason}", stacklevel=3)
    return report
