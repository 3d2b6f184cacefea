"""A results folder: `records/`, `weights/` and, for unfinished pretraining, `resume/`, each by job id."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from harness.errors import HarnessError
from harness.files import write_atomically
from harness.runs.records import FORMAT_VERSION, Record


class DamagedRecordError(HarnessError):
    """A record cannot be read, so its job counts as not done."""


def read_record(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise HarnessError(f"{path} was written by a newer pointssl-bench. Upgrade to read it.")
        return Record.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedRecordError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRecordError(f"{path} is damaged: it is not a JSON record ({error})") from error


@dataclass(frozen=True)
class Store:
    folder: Path

    def record_path(self, job_id: str) -> Path:
        return self.folder / "records" / f"{job_id}.json"

    def weights_path(self, job_id: str) -> Path:
        return self.folder / "weights" / f"{job_id}.safetensors"

    def resume_path(self, job_id: str) -> Path:
        return self.folder / "resume" / f"{job_id}.pt"

    def record_paths(self) -> list[Path]:
        return sorted((self.folder / "records").glob("*.json"))

    def check_writable(self) -> None:
        """Fails before hours of work would."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise HarnessError(f"Cannot write results to {self.folder}: {error.strerror}.") from error

    def write(self, record: Record) -> None:
        write_atomically(self.record_path(record.job.id), record.model_dump_json().encode())

    def finished(self, job_id: str) -> Record | None:
        """The job's record if it succeeded."""
        try:
            record = read_record(self.record_path(job_id))
        except (FileNotFoundError, DamagedRecordError):
            return None
        return None if record.error else record
