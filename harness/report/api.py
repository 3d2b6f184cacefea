"""Results as data frames and as files. Each function takes one results folder, or several to merge."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from harness.files import render_csv
from harness.report.document import Folders, Names, Report, read_report
from harness.report.folder import FIGURES, write_folder
from harness.report.frames import run_frame, score_frame
from harness.report.outputs.html import render_html
from harness.report.outputs.latex import render_latex
from harness.report.outputs.markdown import render_markdown


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the garbage collector. Tables make millions of objects and free none, so it would only rescan them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def scores(results: Folders = "results", *, all: bool = False, method: Names = (), tag: Names = ()) -> pd.DataFrame:
    """The rows of scores.csv: one per aggregate, with its tests, and the paper's figure where one matches."""
    with gc_paused():
        return score_frame(_read(results, all, method, tag).own.analyses)


def runs(results: Folders = "results", *, all: bool = False, method: Names = (), tag: Names = ()) -> pd.DataFrame:
    """One row per score of each job that succeeded."""
    return run_frame(_read(results, all, method, tag).own.loaded.records)


def write_report(
    results: Folders = "results", figures: bool = True, *, all: bool = False, method: Names = (), tag: Names = ()
) -> list[Path]:
    """Writes report.html, report.md, tables.tex, scores.csv and `figures/` to `report/` in the first folder.

    Returns their paths. `all` adds superseded and failed rows; `method` and `tag` choose runs.
    """
    return write_files(_read(results, all, method, tag), figures)


def write_files(report: Report, figures: bool) -> list[Path]:
    report.require_content()
    # Drawing is slow, so the reference figures give way to the user's own.
    part, place = (report.own, FIGURES) if report.own.groups else (report.reference, f"{FIGURES}/reference")
    if figures:
        from harness.report.figures import draw  # seaborn takes a second to import

        part.pictures = {f"{place}/{drawn.name}": drawn for drawn in draw(part.groups)}
    with gc_paused():
        documents = {
            "report.html": render_html(report).encode(),
            "report.md": render_markdown(report).encode(),
            "tables.tex": render_latex(report).encode(),
            "scores.csv": render_csv(score_frame(report.own.analyses)).encode(),
        }
    pictures = {stem + suffix: data for stem, drawn in part.pictures.items() for suffix, data in drawn.files.items()}
    write_folder(report.output_folder, pictures | documents, figures)
    return [report.output_folder / name for name in [*documents, *[FIGURES] * bool(pictures)]]


def _read(results: Folders, all: bool, method: Names, tag: Names) -> Report:
    report = read_report(results, all, method, tag)
    for reason in report.skipped:
        warnings.warn(f"Skipped a record: {reason}", stacklevel=3)
    return report
