"""The figures that methods and protocols supply. Matching exhibits of several runs are the panels of one figure."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType

from harness.exhibits import Clouds, Exhibit, Heatmap, Scatter
from harness.report.aggregates import Group
from harness.report.figures import captions, clouds, matrices, scatter
from harness.report.figures.study import Chosen, Painting, Sketch, Study, choose, place, warn_left_out
from harness.report.words import grouped, joined

PAINTERS: dict[type, ModuleType] = {Clouds: clouds, Heatmap: matrices, Scatter: scatter}
MOST_RUNS = max(painter.MOST_RUNS for painter in PAINTERS.values())
MOST_FIGURES = 12  # of one protocol, and of all pretraining


def sketches(study: Study) -> Iterator[Sketch]:
    for protocol, groups in [(None, study.pretrainings), *study.protocols.items()]:
        parts = 1 + (len({each.job.setting for each in groups}) > 1)
        topics = grouped(groups, lambda g: place(g)[:parts] if g.job.protocol else (g.job.method,), ordered=True)  # noqa: B023
        found = [sketch for topic, own in topics.items() for sketch in _topic_sketches(study, protocol, topic, own)]
        yield from found[:MOST_FIGURES]
        if len(found) > MOST_FIGURES:
            warn_left_out(f"exhibits of {groups[0].job.stage} after the first {MOST_FIGURES}")


def _topic_sketches(
    study: Study, protocol: str | None, topic: Sequence[str], groups: Sequence[Group]
) -> Iterator[Sketch]:
    chosen = choose((each for each in groups if each.finished), MOST_RUNS)
    figures: dict[tuple[str, str], dict[Group, Exhibit]] = {}
    for group in chosen.labels:
        for name, exhibit in study.first(group).exhibits.items():
            if fault := PAINTERS[type(exhibit)].fault(exhibit):
                warn_left_out(f"exhibit {name!r} of {group.finished[0].path} ({fault})")
                continue
            rows = [row.label for row in exhibit.rows] if isinstance(exhibit, Clouds) else []
            # Exhibits share a figure only if they agree in all of these.
            shared = str([exhibit.model_dump(include={"kind", "title", "legend", "unit"}), rows])
            figures.setdefault((name, shared), {})[group] = exhibit
    for (name, _), own in sorted(figures.items(), key=lambda item: item[0]):
        title = f"{next(iter(own.values())).title}: {joined(protocol, *topic)}"
        yield Sketch(("exhibit", name, protocol or "", *topic), title, protocol, partial(_paint, own, chosen.left_out))


def _paint(exhibits: Mapping[Group, Exhibit], left_out: int) -> Painting:
    first = next(iter(exhibits.values()))
    painter = PAINTERS[type(first)]
    chosen = choose(exhibits, painter.MOST_RUNS)
    figure, sentences = painter.paint({label: exhibits[each] for each, label in chosen.labels.items()})
    who = f" ({joined(*chosen.labels.values())})" * (len(chosen.labels) == 1)
    conditions = captions.conditions(Chosen(chosen.labels, chosen.left_out + left_out))
    return figure, [f"{first.title}{who}, from the first seed (n = 1).", *sentences, *conditions]
