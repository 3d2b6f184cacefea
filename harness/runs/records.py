"""The record that each job writes, and its one reader. The report is a function of the records."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from harness.errors import HarnessError
from harness.exhibits import Exhibit
from harness.runs import format_1
from harness.runs.job import Job

FORMAT_VERSION = 2
ARRAYS = {"curves", "per_shape", "class_names", "exhibits"}  # the fields of an outcome that lie in the side file
SUMMARY = {"scores", "details", "timed_on"}  # and those in the record itself
ON_BUSY_CORES = ", on busy cores"  # ends the `timed_on` of a projection that other work slowed

Selection = Literal["best", "last"]


class DamagedRecordError(HarnessError):
    """A record cannot be read, so its job counts as not done."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Score(_Strict):
    setting: str  # one job can give several readings, such as `svm` and `standardised`
    metric: str
    value: float
    selection: Selection = "last"  # `best` was chosen on the scored shapes, as the papers do
    # The protocol's `Metric` of this name, filled in when the job ends.
    better: Literal["higher", "lower"] | None = None
    unit: str = ""
    cost: bool = False


class Outcome(_Strict):
    """What a job measured."""

    scores: list[Score] = []
    curves: dict[str, list[float]] = {}  # one value per epoch or voting round
    per_shape: dict[str, list[int] | list[float]] = {}  # in test order: `labels`, and `<setting>/<selection>` results
    class_names: list[str] = []  # of the labels in `per_shape`
    details: dict[str, float | int | str] = {}
    timed_on: str = ""  # the hardware, if the times were all taken on it with no other work in their way
    exhibits: dict[str, Exhibit] = {}  # what the report is to draw, by a short name


class Origin(_Strict):
    """A job whose result `--accept-edits` carried over to other code."""

    id: str
    code: dict[str, str]


class Record(_Strict):
    format_version: int = FORMAT_VERSION
    job: Job
    scores: list[Score] = []
    details: dict[str, float | int | str] = {}
    timed_on: str = ""
    error: str | None = None  # a failed job has no scores and is tried again by the next run
    accepted_from: list[Origin] = []  # the first is the job that really ran
    seconds: float
    finished: str  # ISO 8601, UTC
    hardware: str
    versions: dict[str, str]
    path: Path = Field(default=Path(), exclude=True)  # of the file that it was read from

    def headlines(self) -> list[Score]:
        """Each setting's first metric, in the reading that ranks it."""
        firsts = {score.setting: score for score in reversed(self.scores) if score.selection == "last"}
        return list(firsts.values())[::-1]

    @contextmanager
    def _reading_arrays(self) -> Iterator[Path]:
        path = self.path if self.format_version == 1 else arrays_path(self.path)
        try:
            yield path
        except (OSError, EOFError, ValueError, TypeError, zlib.error) as error:
            raise DamagedRecordError(f"{path} is missing or damaged. Repeat the `run` that made it.") from error

    def has_arrays(self) -> bool:
        """Whether its arrays are intact. gzip's checksum tells that without parsing them."""
        with suppress(DamagedRecordError), self._reading_arrays() as path:
            return bool(self.outcome if self.format_version == 1 else gzip.decompress(path.read_bytes()))
        return False

    def arrays(self) -> dict[str, Any]:
        """The outcome's arrays as they are stored, unvalidated. Each call reads their file."""
        with self._reading_arrays() as path:
            if self.format_version == 1:
                return dict(from_json(path.read_bytes()).get("outcome", {}))
            return {} if self.error else dict(from_json(gzip.decompress(path.read_bytes())))

    @cached_property
    def outcome(self) -> Outcome:
        """All that the job measured. The arrays are read on first use, as they are nearly all of a record's size."""
        with self._reading_arrays():
            return Outcome.model_validate(self.arrays() | {name: getattr(self, name) for name in SUMMARY})


def arrays_path(record_path: Path) -> Path:
    return record_path.with_suffix(".arrays.gz")


def read_record(path: Path) -> Record:
    try:
        content = from_json(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise HarnessError(f"{path} was written by a newer pointssl-bench. Upgrade to read it.")
        if content["format_version"] == 1:
            content = format_1.upgraded(content)
        return Record.model_validate(content | {"path": path})
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedRecordError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecordError(f"{path} is damaged: it is not a JSON record ({error})") from error


def superseded(jobs: Iterable[Job]) -> set[str]:
    """The groups whose results are outdated, as newer code or defaults have been run since.

    A group is superseded once the same request (`Job.question`) has run with other code or defaults. So is one whose
    method, on the same backbone and preset, has since run with other code for its pretraining or the same protocol.
    """
    newest: dict[str, Job] = {}
    for job in sorted(jobs, key=lambda job: job.requested):
        newest[job.group] = job

    def claims(job: Job) -> dict[tuple[str | None, ...], str]:
        run = (job.method, job.control_of, job.backbone, job.preset)
        code = {(*run, part, job.protocol if part == "protocol" else None): value for part, value in job.code.items()}
        return code | {(job.question,): job.group}

    claimed = {group: claims(job) for group, job in newest.items()}
    latest: dict[tuple[str | None, ...], tuple[float, set[str]]] = {}
    for group, job in sorted(newest.items(), key=lambda item: -item[1].requested):
        for key, value in claimed[group].items():
            requested, values = latest.setdefault(key, (job.requested, set()))
            if requested == job.requested:  # one command never supersedes its own jobs
                values.add(value)
    return {group for group, own in claimed.items() if any(value not in latest[key][1] for key, value in own.items())}
