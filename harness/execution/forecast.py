"""The plan as it is shown before any job runs and, for a dry run, the time that it will take here."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from tabulate import tabulate

from harness.backbones.weights import Weights
from harness.contracts.protocol import Trial
from harness.execution.compute import pretraining_of, task_of
from harness.execution.plan import Plan
from harness.execution.request import listed
from harness.plugins.loading import once_a_command
from harness.progress import console, duration, progress
from harness.runs.job import Job
from harness.training.engine import Engine


def _estimate(job: Job, engine: Engine) -> float | None:
    """The mean seconds of a group's jobs, from a few steps."""
    engine.start_job(0)
    if job.kind != "evaluate":
        return pretraining_of(job).estimate_seconds(engine) if job.kind == "pretrain" else 0
    protocol, task = task_of(job)
    weights = Weights.of(protocol.setup.backbone(protocol.setup.backbone_settings))
    seconds = protocol.estimate_seconds(Trial(task, 0, engine, weights))
    if seconds is not None and job.control and not task.after and protocol.setup.pretraining and task.seeds > 1:
        # Each seed after the first draws and calibrates a network of its own.
        drawing = once_a_command(("drawing", job.parent), partial(protocol.setup.pretraining.estimate_seconds, engine))
        seconds += drawing * (1 - 1 / task.seeds)
    return seconds


def forecast(plan: Plan, measure: bool) -> pd.DataFrame:
    """One row for each group of jobs. With `measure`, `seconds` is the time that its unfinished jobs will add."""
    groups, slots = {job.group: job for job in plan.jobs.values()}, plan.placement.slots
    on_cpu = plan.placement.engine.device.type == "cpu"
    planned, left = (Counter(job.group for job in jobs) for jobs in (plan.jobs.values(), plan.pending_jobs()))
    rows: list[dict[str, Any]] = []
    with progress("measuring" if measure else "planning", len(groups)) as advance:
        for group, job in groups.items():
            row = job.model_dump(include={"method", "backbone", "protocol", "dataset", "setting"})
            rows.append(row | {"protocol": job.stage, "jobs": planned[group], "left": left[group]})
            if measure:
                at_once = len(slots) if on_cpu and job.id not in plan.alone and len(plan.pending) > 1 else 1
                engine = replace(plan.placement.engine_for(at_once > 1), compile="never")  # compiling takes minutes
                with engine.configured():
                    each = _estimate(job, engine) if left[group] else 0
                rows[-1]["seconds"] = None if each is None else each * left[group] / at_once
            advance()
    return pd.DataFrame(rows)


def show(plan: Plan, table: pd.DataFrame) -> None:
    if len(table):
        totals: dict[str, Any] = {"jobs": "sum", "left": "sum"}
        if "seconds" in table:
            totals["seconds"] = lambda seconds: "unknown" if seconds.isna().any() else duration(seconds.sum())
        shown = table.groupby(["method", "backbone", "protocol", "dataset"], sort=False).agg(totals).reset_index()
        shown = shown.rename(columns={"seconds": "time"})
        console.print(f"\n{tabulate(shown.to_numpy().tolist(), list(shown.columns))}\n")
    jobs, slots = plan.jobs.values(), plan.placement.slots
    if any(job.split == "val" for job in jobs):
        console.print("Scores are taken on validation shapes, which no job here trains or pretrains on.")
    elif listed(plan.request.ablation):
        console.print("Like the paper's, this ablation is scored on the test set. To choose settings, add --split val.")
    unasked = (each for job in jobs for each in job.differences if each.text and each.key != "preset")
    for difference in dict.fromkeys(unasked):
        console.print(f"Differs from the papers: {difference}")
    if len(set(slots)) < len(slots) and any(job.pretrains and job.id in plan.timed for job in plan.pending_jobs()):
        console.print("Each pretraining has its device to itself, as `timing` measures it.")
    for reason in plan.unsupported:
        console.print(f"Not run: {reason}.")
    if "seconds" in table:
        faster = " Compiling and sharing the card will shorten that." * (plan.placement.engine.device.type == "cuda")
        console.print(f"About {duration(table['seconds'].sum())} here, besides start-up.{faster}")
