"""Reads the records of one or more results folders."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from harness.errors import HarnessError
from harness.runs.records import FORMAT_VERSION, Job, Score
from harness.runs.store import Store, read_record


class _Scores(BaseModel):
    scores: list[Score] = []


class Summary(BaseModel):
    """What tables need of a record. Curves and per-shape results are nearly all of its time and memory."""

    format_version: int
    job: Job
    outcome: _Scores = _Scores()
    error: str | None = None
    seconds: float
    finished: str
    hardware: str
    path: Path = Path()  # of the record's file, which `load` fills in


@dataclass(frozen=True)
class Loaded:
    records: list[Summary]  # one per job id, in the order of ids
    skipped: list[str]  # why each unreadable file was left out


def load(folders: Iterable[Path]) -> Loaded:
    """A job found in several folders counts once: its first success, or else its first failure."""
    by_id: dict[str, Summary] = {}
    skipped = []
    for folder in folders:
        for path in Store(folder).record_paths():
            try:
                record = _read_summary(path)
            except (HarnessError, OSError) as error:
                skipped.append(str(error))
                continue
            record.path = path
            earlier = by_id.get(record.job.id)
            if earlier is None or (earlier.error and not record.error):
                by_id[record.job.id] = record
    return Loaded([by_id[job_id] for job_id in sorted(by_id)], skipped)


def _read_summary(path: Path) -> Summary:
    try:
        summary = Summary.model_validate_json(path.read_bytes())
        if summary.format_version <= FORMAT_VERSION:
            return summary
    except ValidationError:
        pass
    # The full reader says what is wrong with the file.
    return Summary.model_validate(read_record(path).model_dump())
