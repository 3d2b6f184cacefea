"""Deletes jobs from a results folder, with all that started from them."""

from collections.abc import Collection
from pathlib import Path

from harness.errors import HarnessError
from harness.runs.job import Job
from harness.runs.status import drop_from_plans
from harness.runs.store import Store
from harness.words import split_names


def remove(
    job: str | Collection[str] = (),
    *,
    method: str | Collection[str] = (),
    tag: str | Collection[str] = (),
    failed: bool = False,
    results: str | Path = "results",
    dry_run: bool = False,
) -> list[Job]:
    """Deletes the jobs that fit every choice given, and their children, with their weights. Gives those jobs.

    `job` takes ids, or the `group` of a row in scores.csv, or their first digits.
    """
    store, methods, tags = Store(Path(results).expanduser()), split_names(method), set(split_names(tag))
    if not (job or methods or tags or failed):
        raise HarnessError("Say what to remove: job ids, --method, --tag or --failed.")
    records = store.records()
    named = {record.job.id for start in split_names(job) for record in store.named(start, records)}
    chosen = {
        record.job.id
        for record in records
        if (not job or record.job.id in named)
        and (not methods or record.job.method in methods)
        and (not tags or tags.intersection(record.job.tags))
        and (not failed or record.error)
    }
    if tags:  # keep a pretraining that jobs without the tag also started from
        others = [each.job for each in records if each.job.id not in chosen]
        while shared := chosen & {each.parent for each in others}:
            chosen -= shared
            others = [each.job for each in records if each.job.id in shared]
    if not chosen:
        raise HarnessError(f"No job in {store.folder} fits. `status` shows what it has.")
    while children := {record.job.id for record in records if record.job.parent in chosen} - chosen:
        chosen |= children
    jobs = [record.job for record in records if record.job.id in chosen]
    if not dry_run:
        if running := next((each for each in jobs if store.is_claimed(each.id)), None):
            raise HarnessError(f"{running.title} is running, so nothing was removed. Stop it first.")
        for each in jobs:
            with store.claim(each.id):  # one at a time, as each lock is an open file
                for file in store.job_files(each.id):
                    file.unlink(missing_ok=True)
        drop_from_plans(store, chosen)
    return jobs
