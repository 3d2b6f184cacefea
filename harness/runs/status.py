"""What is done, running, failed and left in a results folder. It needs no data, and never imports torch."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, ValidationError

from harness.errors import HarnessError
from harness.files import write_atomically
from harness.runs.records import FORMAT_VERSION, Job
from harness.runs.squeue import live_tasks
from harness.runs.store import Store

STATES = ("done", "running", "queued", "failed", "left")
NAMES = ["method", "backbone", "preset", "protocol", "dataset", "setting", "pretrain_seed", "seed"]

Names = list[str | int]


class _Planned(BaseModel):
    command: str
    jobs: dict[str, Names]


class _Ended(BaseModel):
    format_version: int
    job: Job
    error: str | None


def _names(job: Job) -> Names:
    return [job.stage if name == "protocol" else getattr(job, name) for name in NAMES]


def note_plan(store: Store, command: str, asked: str, jobs: Iterable[Job]) -> None:
    """Replaces the plan of the last run that `asked` for the same, so jobs of edited code do not stay listed."""
    path = store.plans_folder / f"{hashlib.sha256(asked.encode(errors='replace')).hexdigest()[:20]}.json"
    content = _Planned(command=command, jobs={job.id: _names(job) for job in jobs}).model_dump_json().encode()
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)


def status(results: str | Path = "results") -> pd.DataFrame:
    """One row for each job that a run has planned: its names, its `state`, any `error`, and the `command` that asks."""
    store = Store(Path(results).expanduser())
    rows: dict[str, list[object]] = {}
    for path in store.plans_folder.glob("*.json"):
        with suppress(ValidationError):  # the next run of its command writes it anew
            plan = _Planned.model_validate_json(path.read_bytes())
            rows |= {job_id: [*names, "left", None, plan.command] for job_id, names in plan.jobs.items()}
    for path in store.record_paths():
        with suppress(ValidationError):  # a damaged record's job is left to do
            ended = _Ended.model_validate_json(path.read_bytes())
            if ended.format_version > FORMAT_VERSION:
                raise HarnessError(f"{path} was written by a newer pointssl-bench. Upgrade to read it.")
            command = rows.get(path.stem, [None])[-1]
            rows[path.stem] = [*_names(ended.job), "failed" if ended.error else "done", ended.error, command]
    if not rows:
        raise HarnessError(f"No run has used {store.folder}. Name another folder with --results.")
    jobs = pd.DataFrame.from_dict(rows, "index", columns=[*NAMES, "state", "error", "command"]).rename_axis("id")
    unfinished = jobs.index[jobs["state"] != "done"]
    if len(unfinished) and shutil.which("squeue"):
        jobs.loc[unfinished.intersection(list(live_tasks(store))), "state"] = "queued"
    jobs.loc[[job_id for job_id in unfinished if store.is_claimed(job_id)], "state"] = "running"
    return jobs.sort_values(NAMES).reset_index()
