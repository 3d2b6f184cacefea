"""A results folder: each job's record, weights, resume state and lock, by its id."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from harness.errors import HarnessError
from harness.files import remove_partials, write_atomically
from harness.runs.records import FORMAT_VERSION, Record

Stamp = tuple[int, int] | None  # differs for each writing of a record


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

    @property
    def plans_folder(self) -> Path:
        return self.folder / "plans"

    @property
    def slurm_folder(self) -> Path:
        return self.folder / "slurm"

    def slurm_tasks(self) -> dict[str, str]:
        """Slurm's id of each job's latest submission."""
        paths = sorted(self.slurm_folder.glob("*.tasks"))
        return {job_id: task for path in paths for job_id, task in json.loads(path.read_bytes()).items()}

    def note_slurm_tasks(self, tasks: dict[str, str]) -> None:
        write_atomically(self.slurm_folder / f"{time.time_ns()}.tasks", json.dumps(tasks).encode())

    def _lock(self, job_id: str) -> FileLock:
        """The system holds it, and frees it when its process dies."""
        return FileLock(self.folder / "locks" / job_id, blocking=False)

    @contextmanager
    def claim(self, job_id: str) -> Iterator[bool]:
        """Whether this process now has the job to itself."""
        try:
            held = self._lock(job_id).acquire()
        except Timeout:
            yield False
            return
        with held:
            for path in (self.record_path(job_id), self.weights_path(job_id), self.resume_path(job_id)):
                remove_partials(path)
            yield True

    def is_claimed(self, job_id: str) -> bool:
        lock = self._lock(job_id)
        try:
            with suppress(PermissionError):  # another user's folder
                if Path(lock.lock_file).exists():
                    lock.acquire()
                    lock.release()
        except Timeout:
            return True
        return False

    def write(self, record: Record) -> None:
        write_atomically(self.record_path(record.job.id), record.model_dump_json().encode())

    def write_failure(self, record: Record) -> None:
        """Never in place of scores, as when lost weights cannot be remade. On a full disk the job stays as not run."""
        with suppress(OSError, HarnessError):
            if not self.finished(record.job.id):
                self.write(record)

    def _read(self, job_id: str) -> Record | None:
        try:
            return read_record(self.record_path(job_id))
        except (FileNotFoundError, DamagedRecordError):
            return None

    def finished(self, job_id: str) -> Record | None:
        """The job's record if it succeeded."""
        record = self._read(job_id)
        return record if record and not record.error else None

    def stamp(self, job_id: str) -> Stamp:
        try:
            state = self.record_path(job_id).stat()
        except FileNotFoundError:
            return None
        return state.st_mtime_ns, state.st_size

    def written_since(self, job_id: str, stamp: Stamp) -> Record | None:
        return None if self.stamp(job_id) == stamp else self._read(job_id)
