"""The records that may share a figure, and the parts of their files that a summary leaves out."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure
from pydantic import BaseModel, ValidationError

from harness.report.aggregates import DEMO, is_demo
from harness.report.figures.series import Sample, Series, grouped
from harness.report.figures.style import method_colours
from harness.report.loading import Summary
from harness.report.published import controls
from harness.runs.records import Outcome

MOST_JOBS_READ = 30  # of one series

Warn = Callable[[str], None]
Painting = tuple[Figure, list[str]]  # with the sentences of its caption


@dataclass(frozen=True)
class Sketch:
    """A figure that the records allow, not yet painted."""

    name: tuple[str, ...]
    title: str
    protocol: str | None
    paint: Callable[[], Painting]


class Measured(Outcome):
    exhibits: dict[str, Any] = {}  # noqa: RUF012 - checked one by one, so that a bad one costs only itself


class _File(BaseModel):
    outcome: Measured = Measured()


def first_problem(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


@dataclass
class Study:
    """One preset, on real or on generated shapes."""

    preset: str
    demo: bool
    series: list[Series]
    colours: Mapping[str, str]  # by method
    warn: Warn
    _outcomes: dict[str, Measured] = field(default_factory=dict)

    @property
    def name(self) -> list[str]:
        return [self.preset, DEMO] if self.demo and self.preset != DEMO else [self.preset]

    @property
    def title(self) -> str:
        return f"{self.preset} preset" + (", generated shapes" if self.demo else "")

    @property
    def pretrainings(self) -> list[Series]:
        """Those that trained: imported weights have no method's settings."""
        origins = (each for each in self.series if not each.job.protocol and each.finished)
        return [each for each in origins if "method" in each.job.settings and not each.from_scratch]

    @property
    def protocols(self) -> dict[str, list[Series]]:
        return grouped((each for each in self.series if each.job.protocol), lambda each: str(each.job.protocol))

    def outcome(self, record: Summary) -> Measured:
        """Empty where the file cannot be read."""
        if record.job.id not in self._outcomes:
            try:
                outcome = _File.model_validate_json(record.path.read_bytes()).outcome
            except (ValidationError, OSError) as error:
                self.warn(f"Left out of the figures: {record.path} is damaged ({first_problem(error)})")
                outcome = Measured()
            self._outcomes[record.job.id] = outcome
        return self._outcomes[record.job.id]

    def outcomes(self, series: Series) -> Iterator[tuple[Summary, Measured]]:
        return ((record, self.outcome(record)) for record in series.finished[:MOST_JOBS_READ])

    def first(self, series: Series) -> Measured:
        """What the jobs of a series record, judged by the first that holds anything but scores."""
        for _, outcome in self.outcomes(series):
            if outcome.scores or outcome.curves or outcome.exhibits:
                return outcome
        return Measured()

    def curve(self, series: Series, name: str) -> Sample:
        """Without the jobs that stopped at another step than most, as they have no common mean."""
        curves = [
            (record, outcome.curves[name]) for record, outcome in self.outcomes(series) if outcome.curves.get(name)
        ]
        usual = [length for length, _ in Counter(len(curve) for _, curve in curves).most_common(1)]
        return Sample.of(series, [(record, curve) for record, curve in curves if len(curve) in usual])


def studies(records: Sequence[Summary], warn: Warn) -> list[Study]:
    in_order = sorted(records, key=lambda record: (record.job.seed, record.job.pretrain_seed))
    groups = grouped(in_order, lambda record: record.job.group).values()
    untrained = controls({record.job.method for record in records})
    series = [Series(members, members[0].job.method in untrained) for members in groups]
    colours = method_colours({each.job.method: each.from_scratch for each in series})
    parts = grouped(series, lambda each: (is_demo(each.job), each.job.preset))
    return [Study(preset, demo, members, colours, warn) for (demo, preset), members in parts.items()]
