"""Under torchrun: all ranks share each pretraining, and then each takes other jobs as it comes free."""

import atexit
import zlib
from dataclasses import replace

import torch
import torch.distributed as dist

from harness import ranks
from harness.errors import HarnessError
from harness.runs.attempt import attempt
from harness.runs.executors.schedule import Slot, patiently, schedule
from harness.runs.executors.tally import Tally
from harness.runs.plan import Plan
from harness.training.engine import Engine


def join_ranks(engine: Engine) -> None:
    if not dist.is_initialized():
        if engine.device.type == "cuda":
            torch.cuda.set_device(engine.device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if engine.device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)


def execute(plan: Plan, tally: Tally) -> None:
    join_ranks(plan.engine)
    digest = zlib.crc32("".join(plan.steps).encode())
    if ranks.greatest([digest, -digest]) != [digest, -digest]:
        raise HarnessError("The ranks have planned different jobs. Give every node the same code, data and results.")
    plan.pending = ranks.on_first_rank(lambda: plan.pending)
    steps = plan.pending_steps()
    for step in (step for step in steps if step.pretrains):
        tally.starting(step)
        tally.add(patiently(attempt, step, plan, plan.engine, plan.pending[step.job.id]))
    ranks.greatest([0])  # waits for the first rank's records
    slots = [Slot(plan, replace(plan.engine, ranks=1))]
    schedule((step for step in steps if not (step.pretrains or step.is_timing)), slots, tally)
    if ranks.is_first():
        schedule((step for step in steps if step.is_timing), slots, tally)
    ranks.greatest([0])
