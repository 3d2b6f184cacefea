"""What an edit or an upgrade means for the jobs that a results folder already holds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from harness.differences import Difference
from harness.execution.plan import Plan
from harness.files import write_atomically
from harness.runs.code_history import changed_files
from harness.runs.job import Job, digest
from harness.runs.records import FORMAT_VERSION, Origin, Record, superseded

OLDER_DEFAULTS = "older_defaults"


def predecessors(plan: Plan) -> dict[str, list[Record]]:
    """For each unfinished job, the records of the same request under other code or defaults, newest first."""
    jobs = [job for job in plan.pending_jobs() if not plan.store.finished(job.id)]
    earlier = defaultdict(list)
    for record in sorted(plan.stored if jobs else (), key=lambda record: -record.job.requested):
        if not record.error and record.job.id not in plan.jobs:
            earlier[record.job.question, record.job.pretrain_seed, record.job.seed].append(record)
    return {job.id: found for job in jobs if (found := earlier.get((job.question, job.pretrain_seed, job.seed)))}


def _changed_settings(old: Job, new: Job, skipped: Collection[str] = ()) -> list[str]:
    """The settings whose values differ, leaving out new settings and the digests of an encoder or a file."""
    parts = old.settings.keys() - {"encoder", "files", *skipped}
    pairs = ((part, key, value) for part in sorted(parts) for key, value in old.settings[part].items())
    return [key for part, key, value in pairs if new.settings.get(part, {}).get(key, value) != value]


def _older_defaults(job: Job) -> list[Difference]:
    return [each for each in job.differences if each.key == OLDER_DEFAULTS]


def _carried_over(old: Record, job: Job) -> Record | None:
    """An old record under a new job's id, or None if their settings differ.

    An evaluation of format 1 is carried over even if its protocol's defaults have changed since. It then keeps its
    own settings and group, so that it is neither pooled nor ranked with today's jobs.
    """
    is_first_release = old.format_version == 1 or _older_defaults(old.job)
    if _changed_settings(old.job, job, ["protocol"] if is_first_release else []):
        return None
    if changed := _changed_settings(old.job, job):
        kept = Difference(OLDER_DEFAULTS, text=f"run with the first release's {', '.join(changed)}")
        settings = job.settings | {"protocol": old.job.settings["protocol"]}
        job = job.replace(settings=settings, group=digest(job.group, settings), differences=[*job.differences, kept])
    origins = [*old.accepted_from, Origin(id=old.job.id, code=old.job.code)]
    return old.model_copy(update={"job": job, "accepted_from": origins})


def acceptable(plan: Plan, earlier: dict[str, list[Record]]) -> dict[str, Record]:
    """The records that `--accept-edits` writes. A job must keep its settings, and the weights that it started from."""
    accepted: dict[str, Record] = {}
    for job in (plan.jobs[job_id] for job_id in earlier):
        parent = job.parent and (accepted.get(job.parent) or plan.store.finished(job.parent))
        starts = {job.parent, *(origin.id for origin in parent.accepted_from)} if parent else {job.parent}
        fitting = (old for old in earlier[job.id] if old.job.parent in starts and plan.store.finished(old.job.id))
        if record := next(filter(None, (_carried_over(old, job) for old in fitting)), None):
            accepted[job.id] = record
    return accepted


def accept(plan: Plan, records: dict[str, Record]) -> None:
    store = plan.store
    for job_id, record in records.items():
        if (weights := store.weights_path(record.accepted_from[-1].id)).exists():
            write_atomically(store.weights_path(job_id), weights.read_bytes())
        store.write(record.model_copy(update={"format_version": FORMAT_VERSION}), record.outcome)


def _causes(plan: Plan, old: Record, new: Job) -> Iterator[str]:
    yield from (f"the default of {key}" for key in _changed_settings(old.job, new))
    files = new.settings.get("files", {})
    yield from (name for name in files if old.job.settings.get("files", {}).get(name) != files[name])
    for part, code in new.code.items():
        if code != old.job.code.get(part):
            names = changed_files(plan.store, old.job.code.get(part, ""), plan.code[code])
            fallback = "pointssl-bench's version" if old.format_version == 1 else f"the {part}'s code"
            yield from sorted(names or [fallback])


def cost_of_edits(plan: Plan, earlier: dict[str, list[Record]]) -> list[str]:
    """Lines that name what has changed, and the finished jobs that therefore run again."""
    costs: dict[str, Counter[str]] = defaultdict(Counter)
    causes: dict[str, str] = {}
    for job in (plan.jobs[job_id] for job_id in earlier if job_id in plan.pending):
        if job.group not in causes:
            causes[job.group] = ", ".join(dict.fromkeys(_causes(plan, earlier[job.id][0], job))) or "the settings"
        costs[causes[job.group]][f"{job.method} {job.stage}"] += 1
    if not costs:
        return []
    lines = []
    for cause, jobs in costs.items():
        each = ", ".join(f"{count} of {name}" for name, count in jobs.items())
        lines.append(f"Changed: {cause}. That costs {jobs.total()} finished jobs: {each}.")
    advice = "" if plan.request.accept_edits else " If the edit changes no result, stop and add --accept-edits."
    stored = [record.job for record in plan.stored if record.scores]
    outdated = superseded([*stored, *plan.jobs.values()]) - superseded(stored)
    asked = {job.question for job in plan.jobs.values()}
    lines.append(f"They run again, and their old records stay.{advice}")
    if others := sum(job.group in outdated and job.question not in asked for job in stored):
        lines.append(f"{others} more jobs of the earlier code leave the report until their commands are repeated.")
    return lines


def refresh(plan: Plan, accepted: dict[str, Record]) -> None:
    """Brings finished records up to date with this command: their sweeps and tags, and that their code is current."""
    records = {record.job.id: record for record in plan.stored} | accepted
    outdated = superseded(record.job for record in records.values())
    for record in (records[job_id] for job_id in plan.jobs if job_id in records and job_id not in plan.pending):
        old, new = record.job, plan.jobs[record.job.id]
        changes = {name: list(dict.fromkeys(getattr(old, name) + getattr(new, name))) for name in ("sweeps", "tags")}
        job = old.replace(**changes, differences=new.differences + _older_defaults(old), overrides=new.overrides)
        if job != old or old.group in outdated:
            with suppress(OSError):  # a read-only folder can still be asked for its scores
                plan.store.write(record.model_copy(update={"job": job.replace(requested=new.requested)}))
