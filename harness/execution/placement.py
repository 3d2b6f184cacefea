"""Turns a request's devices, job count and threads into the engine that its jobs are planned for."""

from dataclasses import dataclass, replace
from itertools import cycle, islice
from os import environ

import torch

from harness import ranks
from harness.errors import HarnessError
from harness.execution.request import Request, listed
from harness.training.engine import Engine

SLURM_THREADS = 4


@dataclass(frozen=True)
class Placement:
    engine: Engine
    machine: str  # what a `timing` job is identified with
    slots: tuple[torch.device, ...] = ()  # one for each job that runs at a time; none on Slurm

    def __str__(self) -> str:
        names = ", ".join(dict.fromkeys(map(str, self.slots))) or self.engine.device.type
        at_once = f", {len(self.slots)} jobs at a time" if len(self.slots) > 1 else ""
        return f"Device {names} ({self.machine}), {self.engine.precision}{at_once}."


def _on_slurm(request: Request) -> Placement:
    """The submitting machine may have no GPU, so none is looked for."""
    kind = ",".join(listed(request.device)) or ("cpu" if request.gpus == 0 else "cuda")
    if kind not in ("cpu", "cuda") or (kind == "cuda" and request.gpus == 0):
        raise HarnessError("Slurm picks the GPUs. Pass --gpus N, or --device cpu for none.")
    precision = request.precision or ("bfloat16" if kind == "cuda" else "float32")
    engine = Engine(torch.device(kind), precision, request.compile, request.threads or SLURM_THREADS)
    engine = replace(engine, ranks=request.gpus or 1)
    kinds = (request.partition, *(request.sbatch.get(key) for key in ("constraint", "gres")))
    nodes = " ".join(["Slurm", *filter(None, kinds)])
    return Placement(engine, f"{nodes}: {engine.ranks} × {kind}, {engine.threads} threads{engine.compile_note}")


def _under_torchrun(request: Request) -> Placement:
    if (request.jobs or 1) > 1 or listed(request.device) not in ([], ["cpu"], ["cuda"]):
        raise HarnessError("torchrun gives each process its device. Leave out --jobs and --device cuda:N.")
    device = next(iter(listed(request.device)), None)
    if device != "cpu" and torch.cuda.is_available():
        device = f"cuda:{environ['LOCAL_RANK']}"
    engine = Engine.choose(device, request.precision, request.compile)
    engine = replace(engine, threads=request.threads, ranks=ranks.launched())
    return Placement(engine, engine.hardware(), (engine.device,))


def _here(request: Request) -> Placement:
    names = listed(request.device) or [None]
    if names in ([None], ["cuda"]) and (request.jobs or 1) > 1 and torch.cuda.is_available():
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    engines = [Engine.choose(name, request.precision, request.compile) for name in names]
    if len({(engine.device.type, engine.precision) for engine in engines}) > 1:
        raise HarnessError("These devices would compute in different ways. Name one kind, or one --precision.")
    slots = tuple(islice(cycle(engine.device for engine in engines), request.jobs or len(engines)))
    share = max(1, torch.get_num_threads() // len(slots)) if len(slots) > 1 else None
    engine = replace(engines[0], threads=request.threads or share)
    return Placement(engine, engine.hardware(), slots)


def place(request: Request) -> Placement:
    choose = _on_slurm if request.executor == "slurm" else _under_torchrun if ranks.launched() > 1 else _here
    placement = choose(request)
    if not (request.deterministic and placement.engine.device.type != "cpu"):
        return placement
    if request.compile == "always":
        raise HarnessError("Compiled kernels need not repeat their results. Leave out --compile or --deterministic.")
    return replace(placement, engine=replace(placement.engine, deterministic=True))
