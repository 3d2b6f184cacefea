"""Which jobs of a results folder Slurm has queued or running."""

import subprocess

from harness.errors import HarnessError
from harness.runs.store import Store


def live_tasks(store: Store) -> dict[str, str]:
    """Slurm's ids, by job id."""
    submitted = store.slurm_tasks()
    if not submitted:
        return {}
    command = ["squeue", "--me", "--array", "--noheader", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise HarnessError(f"Slurm did not answer: {answer.stderr.strip()} Jobs that it has go on. Try again later.")
    live = set(answer.stdout.split())
    return {job_id: task for job_id, task in submitted.items() if task in live}
