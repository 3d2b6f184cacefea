"""A job's identity: a hash of all that can change its result, known before anything runs."""

import hashlib
import json
from typing import Any

from harness.runs.records import Job


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def identified(job: Job, parent: Job | None, hardware: str | None = None) -> Job:
    """The job with its `id` and `group` filled in. `hardware` is given where the result depends on it."""
    described = {"method", "backbone", "preset", "protocol", "dataset", "setting"}
    deciding = {"settings", "code", "precision", "fingerprints"}
    group = _digest([job.model_dump(include=described | deciding), parent and parent.group, hardware])
    return job.model_copy(update={"group": group, "id": _digest([group, job.pretrain_seed, job.seed])})


def on_hardware(job: Job, hardware: str) -> Job:
    """A timed job that met other hardware than was planned: it keeps its id, but is pooled only with its like."""
    return job.model_copy(update={"group": _digest([job.group, hardware])})
