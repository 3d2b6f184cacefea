"""Paints every figure that the records allow, and turns each into PDF and PNG."""

import io
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from matplotlib.figure import Figure

from harness.report.figures import confusion, exhibits, fractions, pretraining, scores, timing, tuning
from harness.report.figures.study import Sketch, Study, Warn, studies
from harness.report.figures.style import paper_style
from harness.report.figures.text import file_stem
from harness.report.loading import Summary

KINDS = (scores, timing, pretraining, tuning, fractions, confusion, exhibits)
DOTS_PER_INCH = 300


@dataclass(frozen=True)
class Plot:
    name: str  # a file stem, unique among the figures of one call
    title: str
    caption: str
    protocol: str | None  # None for a figure of pretraining
    figure: Figure


@dataclass(frozen=True)
class Drawn:
    name: str
    title: str
    caption: str
    protocol: str | None
    pdf: bytes
    png: bytes


def draw(records: Sequence[Summary], warn: Warn = warnings.warn) -> list[Drawn]:
    """The same records give the same bytes. `warn` is told of each record, exhibit or figure that is left out."""
    drawn = []
    with paper_style():
        for each in _plots(records, warn):
            with _survived(each.title, warn):
                drawn.append(Drawn(each.name, each.title, each.caption, each.protocol, *_files(each.figure)))
    return drawn


def plot(records: Sequence[Summary], warn: Warn = warnings.warn) -> list[Plot]:
    """The figures of `draw` as matplotlib objects, to change before saving."""
    with paper_style():
        return list(_plots(records, warn))


@contextmanager
def _survived(what: str, warn: Warn) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # plug-ins' records can hold anything, and one picture is not worth the report
        warn(f"Left out of the figures: {what} ({type(error).__name__}: {error})")


def _plots(records: Sequence[Summary], warn: Warn) -> Iterator[Plot]:
    uses: Counter[str] = Counter()
    for study in studies(records, warn):
        for kind in KINDS:
            with _survived(f"{kind.__name__.rpartition('.')[2]}, {study.title}", warn):
                yield from _painted(study, kind.sketches(study), uses)


def _painted(study: Study, sketches: Iterable[Sketch], uses: Counter[str]) -> Iterator[Plot]:
    for sketch in sketches:
        name, title = file_stem([*sketch.name, *study.name]), f"{sketch.title} ({study.title})"
        uses[name] += 1
        with _survived(title, study.warn):
            figure, sentences = sketch.paint()
            numbered = name if uses[name] == 1 else f"{name}__{uses[name]}"
            yield Plot(numbered, title, " ".join(filter(None, sentences)), sketch.protocol, figure)


def _files(figure: Figure) -> tuple[bytes, bytes]:
    # Laying out costs more than drawing, so it is done once for both formats.
    figure.set_dpi(DOTS_PER_INCH)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    pdf, png = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", dpi=DOTS_PER_INCH, metadata={"CreationDate": None})
    return pdf.getvalue(), png.getvalue()
