"""Runs the jobs of a plan that are not done."""

from harness.runs.executors import slurm, torchrun, workers
from harness.runs.executors.schedule import Slot, schedule
from harness.runs.executors.tally import Tally
from harness.runs.plan import Plan
from harness.runs.records import Record


def execute(plan: Plan) -> list[Record]:
    """Returns the records of the jobs that failed. One failure stops only the jobs that start from it."""
    tally = Tally(plan)
    for job_id, step in plan.steps.items():
        if job_id not in plan.pending:
            tally.show_weights(step)
            plan.store.resume_path(job_id).unlink(missing_ok=True)  # left by a kill just after its record was written
    if plan.request.executor == "slurm":
        if plan.pending:
            slurm.execute(plan, tally)
    elif len(plan.placement.slots) > 1:
        workers.execute(plan, tally)
    elif plan.engine.ranks > 1:
        torchrun.execute(plan, tally)
    else:
        schedule(plan.pending_steps(), [Slot(plan, plan.engine)], tally)
    return tally.failures
