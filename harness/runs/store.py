"""A results folder: each job's record, weights, resume state and lock, and the code behind them."""

import gzip
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from harness.errors import HarnessError
from harness.files import remove_partials, write_atomically
from harness.runs.records import ARRAYS, DamagedRecordError, Outcome, Record, arrays_path, read_record

Stamp = tuple[int, int] | None  # a record file's time and size, which tell whether it was rewritten


@dataclass(frozen=True)
class Store:
    folder: Path

    def record_path(self, job_id: str) -> Path:
        return self.folder / "records" / f"{job_id}.json"

    def weights_path(self, job_id: str) -> Path:
        return self.folder / "weights" / f"{job_id}.safetensors"

    def resume_path(self, job_id: str) -> Path:
        return self.folder / "resume" / f"{job_id}.pt"

    def job_files(self, job_id: str) -> list[Path]:
        record = self.record_path(job_id)
        return [record, arrays_path(record), self.weights_path(job_id), self.resume_path(job_id)]

    def published_path(self, method: str) -> Path:
        """The copy of the TOML file beside a user's method, as it was when the method was last run."""
        return self.folder / "published" / f"{method}.toml"

    def record_paths(self) -> list[Path]:
        return sorted((self.folder / "records").glob("*.json"))

    def records(self, skipped: list[str] | None = None) -> list[Record]:
        """All the records that can be read. `skipped` gains the reason for each that cannot."""
        found = []
        for path in self.record_paths():
            try:
                found.append(read_record(path))
            except (HarnessError, OSError) as error:
                if skipped is not None:
                    skipped.append(str(error))
        return found

    def named(self, start: str, records: list[Record]) -> list[Record]:
        """The job whose id, or the jobs whose group, starts with these digits."""
        names = {name for record in records for name in (record.job.id, record.job.group) if name.startswith(start)}
        if len(names) != 1:
            found = f"{len(names)} jobs or groups" if names else "no job or group"
            raise HarnessError(f"{self.folder} has {found} whose id starts with {start!r}. `status --ids` lists them.")
        return [record for record in records if names & {record.job.id, record.job.group}]

    def read(self, job_id: str) -> Record | None:
        try:
            return read_record(self.record_path(job_id))
        except (FileNotFoundError, DamagedRecordError):
            return None

    def finished(self, job_id: str) -> Record | None:
        """The job's record, if it succeeded and is whole."""
        record = self.read(job_id)
        return record if record and not record.error and record.has_arrays() else None

    def write(self, record: Record, outcome: Outcome | None = None) -> None:
        """Stores a job's arrays and then its record, so that a job that counts as done has all its files."""
        path = self.record_path(record.job.id)
        if outcome is not None:
            arrays = outcome.model_dump_json(include=ARRAYS).encode()
            write_atomically(arrays_path(path), gzip.compress(arrays, mtime=0))
        write_atomically(path, record.model_dump_json().encode())

    def write_failure(self, record: Record) -> None:
        """Stores a failure, unless the job has scores from before. On a full disk the job stays as not run."""
        with suppress(OSError, HarnessError):
            if not self.finished(record.job.id):
                self.write(record)

    def stamp(self, job_id: str) -> Stamp:
        try:
            state = self.record_path(job_id).stat()
        except FileNotFoundError:
            return None
        return state.st_mtime_ns, state.st_size

    def written_since(self, job_id: str, stamp: Stamp) -> Record | None:
        return None if self.stamp(job_id) == stamp else self.read(job_id)

    def _lock(self, job_id: str) -> FileLock:
        """A job's lock, which the operating system frees when its process dies."""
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
            for path in self.job_files(job_id):
                remove_partials(path)
            yield True

    def is_claimed(self, job_id: str) -> bool:
        lock = self._lock(job_id)
        try:
            if Path(lock.lock_file).exists():
                with lock:
                    pass
        except OSError as error:  # another user's folder, or a read-only disk, unless the lock is held
            return isinstance(error, Timeout)
        return False

    def slurm_tasks(self) -> dict[str, str]:
        """Slurm's id of each job's latest submission."""
        paths = sorted((self.folder / "slurm").glob("*.tasks"))
        return {job_id: task for path in paths for job_id, task in json.loads(path.read_bytes()).items()}

    def note_slurm_tasks(self, tasks: dict[str, str]) -> None:
        write_atomically(self.folder / "slurm" / f"{time.time_ns()}.tasks", json.dumps(tasks).encode())
