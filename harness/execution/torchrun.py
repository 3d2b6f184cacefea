"""Under torchrun: all ranks share each pretraining, and then each takes other jobs as it comes free."""

import atexit
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
import torch.distributed as dist

from harness import ranks
from harness.errors import HarnessError
from harness.execution import workers
from harness.execution.plan import Plan
from harness.execution.running import run_when_unlocked
from harness.execution.schedule import Tally, schedule
from harness.training.engine import Engine


@contextmanager
def joined_ranks(engine: Engine) -> Iterator[None]:
    """Joins the ranks' process group, which is closed at exit unless the block raises."""
    if not dist.is_initialized():
        if engine.device.type == "cuda":
            torch.cuda.set_device(engine.device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if engine.device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    try:
        yield
    except BaseException:
        # Under NCCL, closing waits for the other ranks, which may be waiting for this one inside a step.
        atexit.unregister(dist.destroy_process_group)
        raise


def execute(plan: Plan, tally: Tally) -> None:
    with joined_ranks(plan.placement.engine):
        digest = zlib.crc32("".join(plan.jobs).encode())
        if ranks.greatest([digest, -digest]) != [digest, -digest]:
            raise HarnessError("The ranks planned different jobs. Give every node the same code, data and results.")
        plan.pending = ranks.on_first_rank(lambda: plan.pending)
        jobs = plan.pending_jobs()
        for job in (job for job in jobs if job.pretrains):
            tally.starting(job)
            tally.add(run_when_unlocked(job, plan.store, plan.placement.engine, plan.pending[job.id]))
        ranks.greatest([0])  # waits for the first rank's records
        with workers.open_workers(plan, replace(plan.placement.engine, ranks=1)) as slots:
            schedule((job for job in jobs if not (job.pretrains or job.machine)), slots, tally)
            if ranks.is_first():
                schedule((job for job in jobs if job.machine), slots, tally)
        ranks.greatest([0])
