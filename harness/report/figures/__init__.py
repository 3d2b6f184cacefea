"""Paints every figure that the records allow. What is drawn follows from their shape, never from a name."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from matplotlib.figure import Figure

from harness.report.aggregates import Group, pool
from harness.report.figures import exhibits, matrices, pretraining, scores, timing, tuning
from harness.report.figures.canvas import paper_style as paper_style
from harness.report.figures.study import Study, warn_left_out
from harness.report.figures.text import file_stem
from harness.report.variants import method_colours
from harness.report.words import grouped
from harness.runs.records import Record, superseded

KINDS = (scores, timing, pretraining, tuning, matrices, exhibits)
DOTS_PER_INCH = 300


class Plot(NamedTuple):
    name: str  # a file stem, unique among the figures of one call
    title: str
    caption: str
    protocol: str | None  # None for a figure of pretraining
    figure: Figure


class Drawn(NamedTuple):
    name: str
    title: str
    caption: str
    files: dict[str, bytes]  # by suffix


def plot(records: Sequence[Record]) -> list[Plot]:
    """The report's figures as matplotlib objects, to change before saving. A warning names each that is left out."""
    with paper_style():
        return list(_plots(pool(records, superseded(record.job for record in records))))


def draw(groups: Sequence[Group]) -> list[Drawn]:
    """The figures as PDF and PNG. The same records give the same bytes."""
    drawn = []
    with paper_style():
        for each in _plots(groups):
            with _warning_on_error(each.title):
                drawn.append(Drawn(each.name, each.title, each.caption, _files(each.figure)))
    return drawn


@contextmanager
def _warning_on_error(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # plug-ins' records can hold anything, and one picture is not worth the report
        warn_left_out(f"{what} ({type(error).__name__}: {error})")


def _plots(groups: Sequence[Group]) -> Iterator[Plot]:
    uses, colours = Counter[str](), method_colours(group.job for group in groups)
    for study in (Study(members, colours) for members in grouped(groups, lambda group: group.scope).values()):
        sketches = []
        for kind in KINDS:
            with _warning_on_error(f"{kind.__name__.rpartition('.')[2]}, {study.title}"):
                sketches += kind.sketches(study)
        for sketch in sketches:
            name, title = file_stem([*sketch.name, *study.name]), f"{sketch.title} ({study.title})"
            uses[name] += 1
            with _warning_on_error(title):
                figure, sentences = sketch.paint()
                numbered = name if uses[name] == 1 else f"{name}__{uses[name]}"
                yield Plot(numbered, title, " ".join(filter(None, sentences)), sketch.protocol, figure)


def _files(figure: Figure) -> dict[str, bytes]:
    # Laying out costs more than drawing, so it is done once for both formats.
    figure.set_dpi(DOTS_PER_INCH)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    pdf, png = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", dpi=DOTS_PER_INCH, metadata={"CreationDate": None})
    return {".pdf": pdf.getvalue(), ".png": png.getvalue()}
