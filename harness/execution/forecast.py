"""The plan as a table and, for a dry run, the time that it will take here."""

from collections import Counter
from typing import Any

import pandas as pd

from harness.backbones.weights import Weights
from harness.contracts.protocol import Trial
from harness.progress import progress
from harness.runs.origins import Origin
from harness.runs.plan import Plan, Step


def _seconds(step: Step, plan: Plan) -> float | None:
    plan.engine.start_job(0)
    if isinstance(step, Origin):
        return step.estimate_seconds(plan.engine)
    setup = step.protocol.setup
    weights = Weights.of(setup.backbone(setup.backbone_settings))
    return step.protocol.estimate_seconds(Trial(step.task, 0, plan.engine, weights))


def forecast(plan: Plan, measure: bool) -> pd.DataFrame:
    """One row for each group of jobs. With `measure`, `seconds` is the time of those left, from a few steps of one."""
    groups = {step.job.group: step for step in plan.steps.values()}
    planned = Counter(step.job.group for step in plan.steps.values())
    left = Counter(step.job.group for step in plan.pending_steps())
    rows: list[dict[str, Any]] = []
    with progress("measuring" if measure else "planning", len(groups)) as advance:
        for group, step in groups.items():
            row = step.job.model_dump(include={"method", "backbone", "protocol", "dataset", "setting"})
            row |= {"protocol": step.job.stage, "jobs": planned[group], "left": left[group]}
            if measure:
                with plan.engine.in_charge():
                    each = _seconds(step, plan) if left[group] else 0
                row["seconds"] = None if each is None else each * left[group]
            rows.append(row)
            advance()
    return pd.DataFrame(rows)
