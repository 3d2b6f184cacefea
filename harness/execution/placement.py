"""Turns a request's devices, job count and threads into the engine that its jobs are planned for."""

import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import cycle, islice
from os import environ

import torch

from harness import products, ranks
from harness.errors import HarnessError
from harness.execution.request import Request, listed
from harness.runs.job import Job
from harness.training import cards
from harness.training.engine import Engine
from harness.training.memory import available_bytes

SLURM_THREADS = 4
# As clusters name them in their GRES and features.
CARDS_WITHOUT_BFLOAT16 = re.compile(
    r"(?<![a-z0-9])(tesla|nvidia)?(g?v100|p100|p40?|t4|k[248]0|m[46]0)(?!\d)"
    r"|(?<!\d)(1080|2080)|titan|quadro.?rtx|volta|turing|pascal",
    re.IGNORECASE,
)
# A fine-tuning step leaves most of a large card idle, so by default jobs share it.
MOST_JOBS_A_CARD, CARD_BYTES_A_JOB, THREADS_A_JOB = 3, 19 * 2**30, 2
# A reduced network's step cannot keep several threads busy, so by default its fine-tunings share the cores.
HOST_BYTES_A_JOB = 2 * 2**30


@dataclass(frozen=True)
class Placement:
    engine: Engine
    machine: str  # what a `timing` job is identified with
    slots: tuple[torch.device, ...] = ()  # one for each job that runs at a time; none on Slurm
    pretrains_alone: bool = False  # whether a pretraining has its device to itself
    shared_threads: int | None = None  # for a job that shares the CPU, unless the engine fixes its threads

    def engine_for(self, shared: bool) -> Engine:
        """A job's engine. One that has the device to itself gets all threads, unless their number is fixed."""
        threads = self.engine.threads or (self.shared_threads if shared else None)
        return replace(self.engine, shared=shared, threads=threads)

    def __str__(self) -> str:
        names = ", ".join(dict.fromkeys(map(str, self.slots))) or self.engine.device.type
        at_once = f", {len(self.slots)} jobs at a time" if len(self.slots) > 1 else ""
        emulated = names == "cpu" and self.slots and self.engine.precision == "bfloat16" and not products.HAS_BFLOAT16
        advice = " This processor only emulates bfloat16: --precision float32 is many times faster." if emulated else ""
        return f"Device {names} ({self.machine}), {self.engine.precision}{at_once}.{advice}"


def ask_about_nodes(request: Request, fields: str) -> list[str]:
    """`sinfo`'s fields for each kind of node in the partition that jobs would go to. Empty without Slurm."""
    if not shutil.which("sinfo"):
        return []
    answer = subprocess.run(["sinfo", "--noheader", "--exact", f"--format=%P {fields}"], capture_output=True, text=True)
    if answer.returncode:
        raise HarnessError(f"Slurm did not answer: {answer.stderr.strip()} Try again later.")
    asked = listed(request.partition or environ.get("SBATCH_PARTITION"))
    rows = (line.partition(" ") for line in answer.stdout.splitlines())
    return [rest for name, _, rest in rows if (name.rstrip("*") in asked if asked else name.endswith("*"))]


def _slurm_precision(request: Request) -> str:
    """float16 if a job could land on a card without bfloat16. A node refuses a precision that its card lacks."""
    gres, constraint = (request.sbatch.get(key, "") for key in ("gres", "constraint"))
    named = [name for name in gres.split(":")[1:2] if not name.isdigit()] + [constraint]
    kinds = [kind for kind in ask_about_nodes(request, "%G %f") if "gpu" in kind]
    kinds = [kind for kind in kinds if all(name in kind for name in named)] or kinds
    return "float16" if CARDS_WITHOUT_BFLOAT16.search(" ".join(kinds + named)) else "bfloat16"


def _on_slurm(request: Request) -> Placement:
    """The placement of jobs on Slurm. The submitting machine may have no GPU, so none is looked for."""
    kind = ",".join(listed(request.device)) or ("cpu" if request.gpus == 0 else "cuda")
    if kind not in ("cpu", "cuda") or (kind == "cuda" and request.gpus == 0):
        raise HarnessError("Slurm picks the GPUs. Pass --gpus N, or --device cpu for none.")
    precision = request.precision or (_slurm_precision(request) if kind == "cuda" else "float32")
    engine = Engine(torch.device(kind), precision, request.compile, request.threads or SLURM_THREADS)
    engine = replace(engine, ranks=request.gpus or 1, single_job=True)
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


def _jobs_a_card(request: Request, engines: list[Engine]) -> int:
    """How many jobs share each card, unless the request says."""
    if request.jobs or request.holds_objects or engines[0].device.type != "cuda":
        return 1
    if {card.shareable for card in cards.listed_cards()} != {True}:
        return 1
    memory = min(torch.cuda.get_device_properties(engine.device).total_memory for engine in engines)
    threads = (request.threads or THREADS_A_JOB) * len(engines)
    return max(1, min(MOST_JOBS_A_CARD, memory // CARD_BYTES_A_JOB, torch.get_num_threads() // threads))


def _here(request: Request) -> Placement:
    names = listed(request.device) or [None]
    if names in ([None], ["cuda"]) and (request.jobs or 1) > 1 and torch.cuda.is_available():
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    engines = [Engine.choose(name, request.precision, request.compile) for name in names]
    if len({(engine.device.type, engine.precision) for engine in engines}) > 1:
        raise HarnessError("These devices would compute in different ways. Name one kind, or one --precision.")
    each = _jobs_a_card(request, engines)
    slots = tuple(islice(cycle(engine.device for engine in engines), request.jobs or each * len(engines)))
    share = max(1, torch.get_num_threads() // len(slots)) if len(slots) > 1 else None
    engine = replace(engines[0], threads=request.threads or share)
    return Placement(engine, engine.hardware(), slots, pretrains_alone=each > 1)


def sharing_cores(placement: Placement, request: Request, jobs: Iterable[Job]) -> Placement:
    """Lets small fine-tunings run side by side, unless the request sets `jobs` or `threads`.

    Finished jobs count too, so that a resumed run has the threads that it began with.
    """
    is_default = not (request.jobs or request.threads or request.holds_objects) and placement.engine.ranks == 1
    if not is_default or placement.slots != (torch.device("cpu"),):
        return placement
    tunings = sum(job.preset != "paper" and "batch_size" in job.settings.get("protocol", {}) for job in jobs)
    count = min(tunings, cores := torch.get_num_threads())
    slots = placement.slots * min(count, (available_bytes() or 0) // HOST_BYTES_A_JOB)
    if len(slots) < 2:
        return placement
    # Threads change the rounding, so they do not follow the free memory.
    return replace(placement, slots=slots, pretrains_alone=True, shared_threads=cores // count)


def place(request: Request) -> Placement:
    choose = _on_slurm if request.executor == "slurm" else _under_torchrun if ranks.launched() > 1 else _here
    placement = choose(request)
    if not (request.deterministic and placement.engine.device.type != "cpu"):
        return placement
    if request.compile == "always":
        raise HarnessError("Compiled kernels need not repeat their results. Leave out --compile or --deterministic.")
    return replace(placement, engine=replace(placement.engine, deterministic=True))
