"""The figures that methods and protocols supply. Like exhibits of several runs are the panels of one figure."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from harness.exhibits import Clouds, Exhibit, Heatmap, Scatter
from harness.report.figures import captions, clouds, heatmap, scatter
from harness.report.figures.series import Chosen, Series, choose, grouped
from harness.report.figures.study import Painting, Sketch, Study, first_problem
from harness.report.words import listed

PAINTERS: dict[type, ModuleType] = {Clouds: clouds, Heatmap: heatmap, Scatter: scatter}
MOST_RUNS = max(painter.MOST_RUNS for painter in PAINTERS.values())
MOST_FIGURES = 12  # of one protocol, and of all pretraining
_EXHIBIT: TypeAdapter[Exhibit] = TypeAdapter(Exhibit)


def sketches(study: Study) -> Iterator[Sketch]:
    yield from _bounded(study, None, grouped(study.pretrainings, lambda each: (each.job.method,)))
    for protocol, series in study.protocols.items():
        several_settings = len({each.job.setting for each in series}) > 1
        tasks = grouped(series, lambda each: each.place)
        yield from _bounded(study, protocol, {place[: 1 + several_settings]: own for place, own in tasks.items()})


def _bounded(study: Study, protocol: str | None, topics: Mapping[Any, Sequence[Series]]) -> Iterator[Sketch]:
    found = (sketch for topic, series in topics.items() for sketch in _of_topic(study, protocol, topic, series))
    for count, sketch in enumerate(found):
        if count == MOST_FIGURES:
            study.warn(f"Left out of the figures: exhibits of {protocol or 'pretraining'} after the first {count}")
            return
        yield sketch


def _of_topic(study: Study, protocol: str | None, topic: Sequence[str], series: Sequence[Series]) -> Iterator[Sketch]:
    chosen = choose((each for each in series if each.finished), MOST_RUNS)
    found = [(name, each, exhibit) for each in chosen.labels for name, exhibit in _exhibits(study, each).items()]
    figures = grouped(found, lambda entry: (entry[0], _shared(entry[2])))
    for (name, _), entries in figures.items():
        title = f"{entries[0][2].title}: {listed(protocol, *topic)}"
        paint = partial(_paint, {each: exhibit for _, each, exhibit in entries}, chosen.left_out)
        yield Sketch(("exhibit", name, protocol or "", *topic), title, protocol, paint)


def _shared(exhibit: Exhibit) -> str:
    """What panels need in common to share a title, a legend and a scale."""
    rows = [row.label for row in exhibit.rows] if isinstance(exhibit, Clouds) else []
    return str([exhibit.model_dump(include={"kind", "title", "legend", "unit"}), rows])


def _exhibits(study: Study, series: Series) -> dict[str, Exhibit]:
    """Those of the first finished seed."""
    record, sound = series.finished[0], {}
    for name, stored in study.outcome(record).exhibits.items():
        try:
            exhibit = _EXHIBIT.validate_python(stored)
            PAINTERS[type(exhibit)].check(exhibit)
            sound[name] = exhibit
        except ValueError as error:
            study.warn(f"Left out of the figures: exhibit {name!r} of {record.path} ({first_problem(error)})")
    return sound


def _paint(exhibits: Mapping[Series, Exhibit], left_out: int) -> Painting:
    first = next(iter(exhibits.values()))
    painter = PAINTERS[type(first)]
    chosen = choose(exhibits, painter.MOST_RUNS)
    figure, sentences = painter.paint({label: exhibits[each] for each, label in chosen.labels.items()})
    who = f" ({captions.some_of(chosen.labels.values())})" * (len(chosen.labels) == 1)
    return figure, [
        f"{first.title}{who}, from the first seed (n = 1).",
        *sentences,
        *captions.conditions(Chosen(chosen.labels, chosen.left_out + left_out)),
    ]
