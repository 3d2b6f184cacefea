"""What is done, running, failed and left in a results folder. It needs no data, and never imports torch."""

import hashlib
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, ValidationError

from harness.errors import HarnessError
from harness.files import write_if_changed
from harness.runs.job import Job
from harness.runs.records import superseded
from harness.runs.store import Store
from harness.settings import assignments

STATES = ("done", "running", "queued", "failed", "left")
NAMES = ["method", "backbone", "preset", "protocol", "dataset", "setting", "pretrain_seed", "seed"]

Names = list[str | int]


class _Planned(BaseModel):
    command: str
    jobs: dict[str, Names]


def live_tasks(store: Store) -> dict[str, str]:
    """Slurm's id of each job that it has queued or running."""
    submitted = store.slurm_tasks()
    if not submitted:
        return {}
    command = ["squeue", "--me", "--array", "--noheader", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise HarnessError(f"Slurm did not answer: {answer.stderr.strip()} Jobs that it has go on. Try again later.")
    live = set(answer.stdout.split())
    return {job_id: task for job_id, task in submitted.items() if task in live}


def _names(job: Job) -> Names:
    return [job.stage if name == "protocol" else getattr(job, name) for name in NAMES]


def note_plan(store: Store, command: str, asked: str, jobs: Iterable[Job]) -> Path:
    """Stores a command's jobs, replacing those of any earlier command with the same options `asked`."""
    path = store.folder / f"plans/{hashlib.sha256(asked.encode(errors='replace')).hexdigest()[:20]}.json"
    plan = _Planned(command=command, jobs={job.id: _names(job) for job in jobs})
    write_if_changed(path, plan.model_dump_json().encode())
    return path


def _plans(store: Store) -> Iterator[tuple[Path, _Planned]]:
    for path in store.folder.glob("plans/*.json"):
        with suppress(ValidationError):  # the next run of its command writes it anew
            yield path, _Planned.model_validate_json(path.read_bytes())


def drop_from_plans(store: Store, job_ids: set[str]) -> None:
    for path, plan in _plans(store):
        plan.jobs = {job_id: names for job_id, names in plan.jobs.items() if job_id not in job_ids}
        write_if_changed(path, plan.model_dump_json().encode())


def status(results: str | Path = "results") -> pd.DataFrame:
    """One row for each job that a run has planned: its names, its `state`, any `error`, and the `command` that asks."""
    store = Store(Path(results).expanduser())
    rows: dict[str, list[object]] = {}
    for _, plan in _plans(store):
        rows |= {job_id: [*names, "left", None, plan.command] for job_id, names in plan.jobs.items()}
    records = store.records()  # a damaged record's job is left to do
    outdated = superseded(record.job for record in records)
    for record in records:
        command = rows.pop(record.job.id, [None])[-1]
        if record.job.group not in outdated:
            rows[record.job.id] = [*_names(record.job), "failed" if record.error else "done", record.error, command]
    if not rows:
        raise HarnessError(f"No run has used {store.folder}. Name another folder with --results.")
    jobs = pd.DataFrame.from_dict(rows, "index", columns=[*NAMES, "state", "error", "command"]).rename_axis("id")
    changes = {record.job.id: " ".join(assignments(record.job.overrides)) for record in records}
    jobs["changes"] = [changes.get(job_id, "") for job_id in jobs.index]
    unfinished = jobs.index[jobs["state"] != "done"]
    if len(unfinished) and shutil.which("squeue"):
        jobs.loc[unfinished.intersection(list(live_tasks(store))), "state"] = "queued"
    jobs.loc[[job_id for job_id in unfinished if store.is_claimed(job_id)], "state"] = "running"
    return jobs.sort_values(NAMES).reset_index()
