"""Submits jobs to Slurm as arrays, each waiting on the job that it starts from, and follows them."""

import math
import os
import shutil
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch

from harness import ranks
from harness.errors import HarnessError
from harness.execution.placement import ask_about_nodes
from harness.execution.plan import Plan
from harness.execution.request import Request
from harness.execution.running import record_of, run_when_unlocked
from harness.execution.schedule import Tally
from harness.execution.torchrun import joined_ranks
from harness.progress import console
from harness.runs.job import Job
from harness.runs.status import live_tasks
from harness.runs.store import Stamp, Store
from harness.training.engine import Engine

DEFAULT_MINUTES = 240
MEGABYTES_A_PROCESS = 24_000  # many clusters give 1 or 2 GB a core, which neither the compiler nor the SVM fits in
MEMORY_OPTIONS = {"mem", "mem_per_cpu", "mem_per_gpu"}
MOST_REQUEUES = 100
MOST_SECONDS_OF_WARNING = 180
LONGEST_ARRAY = 1_000  # Slurm's default limit
MOST_SECONDS_BETWEEN_POLLS = 30
SECONDS_FOR_A_RECORD_TO_SHOW = 60  # NFS caches a folder's listing for up to this long


def check_available() -> None:
    if not find_spec("submitit"):
        raise HarnessError("--executor slurm needs its package: pip install submitit")
    if not shutil.which("sbatch"):
        raise HarnessError("--executor slurm needs Slurm, and there is no sbatch on the PATH. Run it on a login node.")


class OnNode:
    """The callable that submitit runs on a compute node, and queues again through `checkpoint`."""

    def __call__(self, job: Job, planned: Stamp, store: Store, engine: Engine) -> None:
        from submitit.helpers import TorchDistributedEnvironment

        if engine.ranks > 1:
            TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
            if engine.device.type == "cuda":
                engine = replace(engine, device=torch.device("cuda", int(os.environ["LOCAL_RANK"])))
            console.quiet = not ranks.is_first()
        console.print(job.title)
        with joined_ranks(engine) if engine.ranks > 1 else nullcontext():
            if error := run_when_unlocked(job, store, engine, planned).error:
                raise HarnessError(error)

    def checkpoint(self, *arguments: Any) -> Any:
        """Called at the time limit or a pre-emption, after the job has saved its state: queue the same again."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def _parameters(plan: Plan, processes: int, exclusive: bool, after: str | None) -> dict[str, Any]:
    request, engine = plan.request, plan.placement.engine
    minutes = request.time_limit or DEFAULT_MINUTES
    chosen = {
        "partition": request.partition,
        "account": request.account,
        "gres": f"gpu:{processes}" if request.gpus or engine.device.type == "cuda" else None,
        "exclusive": exclusive or None,
        "dependency": after and f"afterany:{after}",  # after a failure too, which the job then records as its cause
        "array_parallelism": request.jobs,
    }
    # An option that sbatch takes without a value is given with an empty one.
    extra = {"requeue": True} | {key.replace("-", "_"): value or True for key, value in request.sbatch.items()}
    if MEMORY_OPTIONS.isdisjoint(extra) and not any(name.startswith("SBATCH_MEM_PER") for name in os.environ):
        nodes = [int(size.rstrip("+")) for size in ask_about_nodes(request, "%m")]
        chosen["mem"] = min(MEGABYTES_A_PROCESS * processes, int(0.9 * max(nodes, default=0)))
    elif extra.get("mem") is True:  # `mem=`, for a cluster that forbids asking
        del extra["mem"]
    return {key: value for key, value in chosen.items() if value} | {
        "job_name": "pointssl-bench",
        "time": minutes,
        "signal_delay_s": min(MOST_SECONDS_OF_WARNING, 30 * minutes),
        "ntasks_per_node": processes,
        "cpus_per_task": engine.threads,
        "srun_args": [f"--cpus-per-task={engine.threads}", *["--kill-on-bad-exit=1"] * (processes > 1)],
        "setup": [f"export OMP_NUM_THREADS={engine.threads}"],
        "stderr_to_stdout": True,
        "wckey": None,
        "additional_parameters": extra,
    }


def _site_variables(request: Request) -> dict[str, str]:
    """The environment to keep for sbatch: SLURM_CONF, and the user's defaults for options that the request omits."""
    given = {"partition": request.partition, "account": request.account, "qos": request.sbatch.get("qos")}
    names = ["SLURM_CONF", *(f"SBATCH_{option.upper()}" for option, value in given.items() if not value)]
    if MEMORY_OPTIONS.isdisjoint(key.replace("-", "_") for key in request.sbatch):
        names += [f"SBATCH_MEM_PER_{unit}" for unit in ("NODE", "CPU", "GPU")]
    return {name: os.environ[name] for name in names if name in os.environ}


def _submit_array(plan: Plan, jobs: list[Job], processes: int, exclusive: bool, after: str | None) -> dict[str, str]:
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    executor = submitit.SlurmExecutor(plan.store.folder / "slurm", MOST_REQUEUES)
    executor.update_parameters(**_parameters(plan, processes, exclusive, after))
    on_cpu = plan.placement.engine.device.type == "cpu"
    engine = replace(plan.placement.engine, ranks=processes, shared=on_cpu and not exclusive)
    stamps = [plan.pending[job.id] for job in jobs]
    kept = _site_variables(plan.request)
    try:
        with submitit.helpers.clean_env():  # the variables of an allocation that this runs in would mislead new jobs
            os.environ.update(kept)
            tasks = executor.map_array(OnNode(), jobs, stamps, [plan.store] * len(jobs), [engine] * len(jobs))
    except (FailedJobError, FailedSubmissionError) as error:
        raise HarnessError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    submitted = {job.id: task.job_id for job, task in zip(jobs, tasks, strict=True)}
    plan.store.note_slurm_tasks(submitted)
    return submitted


def _submit(plan: Plan) -> dict[str, str]:
    """Submits the pending jobs that Slurm does not have yet, and returns its id for every pending job."""
    tasks, engine = live_tasks(plan.store), plan.placement.engine
    left = {job.id: job for job in plan.pending_jobs() if job.id not in tasks}
    console.print(f"Submitting {len(left)} jobs to Slurm, which has {len(plan.pending) - len(left)} already.")
    while left:
        arrays: dict[tuple[int, bool, str | None], list[Job]] = defaultdict(list)
        for job in (job for job in left.values() if job.parent not in left):
            exclusive = engine.device.type == "cpu" and job.id in plan.timed  # a GPU is not shared anyway
            arrays[engine.ranks if job.pretrains else 1, exclusive, tasks.get(job.parent or "")].append(job)
        for conditions, jobs in arrays.items():
            for part in range(parts := math.ceil(len(jobs) / LONGEST_ARRAY)):
                tasks |= _submit_array(plan, jobs[part::parts], *conditions)
        left = {job_id: job for job_id, job in left.items() if job_id not in tasks}
    return {job_id: tasks[job_id] for job_id in plan.pending}


def _follow(plan: Plan, tasks: dict[str, str], tally: Tally) -> None:
    started, last_seen = time.monotonic(), dict.fromkeys(tasks, time.monotonic())
    while last_seen:
        time.sleep(min(MOST_SECONDS_BETWEEN_POLLS, 1 + (time.monotonic() - started) / 20))
        try:
            live = live_tasks(plan.store)
        except HarnessError:  # a busy controller times out, which says nothing of the jobs
            console.print("Slurm did not answer. Still following its jobs.")
            live = tasks
        for job_id, seen in list(last_seen.items()):
            record = plan.store.written_since(job_id, plan.pending[job_id])
            if not record and job_id not in live and time.monotonic() - seen > SECONDS_FOR_A_RECORD_TO_SHOW:
                logs = plan.store.folder / "slurm" / f"{tasks[job_id]}_*.out"
                cause = f"Slurm ended it without a result: cancelled, or out of memory or time. See {logs}"
                record = record_of(plan.jobs[job_id], plan.placement.machine, error=cause)
            if record:
                del last_seen[job_id]
                tally.add(record)
            elif job_id in live:
                last_seen[job_id] = time.monotonic()


def execute(plan: Plan, tally: Tally) -> None:
    tasks = _submit(plan)
    logs = plan.store.folder / "slurm"
    console.print(f"Their logs are in {logs}. They go on without this command; scancel stops them.")
    if not plan.request.detach:
        _follow(plan, tasks, tally)
