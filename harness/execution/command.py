"""The options of `run` that repeat a job. Files and folders go by name, so a record tells nothing of the machine."""

from collections.abc import Mapping
from typing import Any

from harness.runs.overrides import describe_changes
from harness.runs.records import CHECKPOINT, Job
from harness.runs.request import Request


def repeating(job: Job, request: Request, protocol_changes: Mapping[str, Any], needs_checkpoint: bool) -> list[str]:
    """Without `--data` and the numbers of seeds. `needs_checkpoint` holds for imported weights and their control."""
    options = {}
    if needs_checkpoint and request.checkpoint:
        options["checkpoint"] = request.checkpoint.name
        options["name"] = request.name or ""
    if "method" in job.settings:
        options |= {"method": job.method, "backbone": job.backbone, "pretrain-data": job.pretrain_data}
    elif not request.checkpoint or job.settings[CHECKPOINT]["layout"] == "encoder":
        options = {"method": job.method}
    options |= {"protocol": job.protocol or "", "dataset": job.dataset, "preset": job.preset}
    options |= {"recipe": job.overrides.get("recipe", ""), "precision": request.precision or ""}
    options["up-axis"] = "" if request.up_axis == "y" else request.up_axis
    changes = {key: value for key, value in {**job.overrides, **protocol_changes}.items() if key != "recipe"}
    pairs = [
        *((name, value) for name, value in options.items() if value),
        *(("set", c) for c in describe_changes(changes)),
    ]
    flags = ["--deterministic"] if request.deterministic else []
    return [word for name, value in pairs for word in (f"--{name}", value)] + flags
