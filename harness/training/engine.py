"""The device that jobs run on: its arithmetic, clock, memory and name."""

import ctypes
import platform
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from harness.errors import HarnessError, unknown

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
COMPILE_CHOICES = ("auto", "always", "never")

# Compiling takes about a minute, and saves some milliseconds a step.
STEPS_THAT_REPAY_COMPILING = 10_000

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4


def _device(name: str | None) -> torch.device:
    available = ["cpu"]
    if torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        available.append("mps")
    name = name or ("cuda" if "cuda" in available else "cpu")
    if name not in available:
        raise HarnessError(f"Device {name!r} is not available here. Choose from: {', '.join(available)}.")
    return torch.device(name)


@dataclass(frozen=True)
class Engine:
    device: torch.device
    precision: str = "float32"
    compile: str = "auto"

    @classmethod
    def choose(cls, device: str | None = None, precision: str | None = None, compile: str = "auto") -> "Engine":
        """By default CUDA where there is one, in bfloat16, or float16 on cards older than Ampere."""
        chosen = _device(device)
        if precision is None and chosen.type == "cuda":
            precision = "bfloat16" if torch.cuda.get_device_capability(chosen) >= (8, 0) else "float16"
        precision = precision or "float32"
        if precision not in PRECISIONS:
            raise unknown("precision", precision, PRECISIONS)
        if compile not in COMPILE_CHOICES:
            raise unknown("compile mode", compile, COMPILE_CHOICES)
        return cls(chosen, precision, compile)

    def start_job(self, seed: int) -> None:
        torch.manual_seed(seed)
        if self.device.type == "cuda":
            if self.device.index is not None:
                torch.cuda.set_device(self.device)
            torch.cuda.reset_peak_memory_stats(self.device)
            torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention builds a plan for each new length
        elif _GLIBC:
            # By default every large tensor is mapped afresh, and faulting its pages in costs more than filling them.
            _GLIBC.mallopt(_M_MMAP_MAX, 0)
            _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
            _GLIBC.mallopt(_M_MXFAST, 0)  # small freed blocks would keep large ones from merging
            _GLIBC.malloc_trim(0)
            _reset_peak_resident_size()

    def autocast(self) -> torch.autocast:
        reduced = self.precision != "float32"
        # Cached weights first cast without gradients would silently stop training under older torch.
        return torch.autocast(self.device.type, PRECISIONS[self.precision] if reduced else None, reduced, False)

    def compiles(self, steps: int) -> bool:
        repays = self.device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
        return self.compile == "always" or (self.compile == "auto" and repays)

    def forked_randomness(self) -> AbstractContextManager[None]:
        """A region whose draws leave the job's random streams as they were."""
        if self.device.type == "cpu":
            return torch.random.fork_rng([])
        return torch.random.fork_rng([self.device], device_type=self.device.type)

    def now(self) -> float:
        """Seconds, once the device has finished what it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()

    def peak_memory_mb(self) -> float:
        """Since the job began, in 2²⁰ bytes: tensors on CUDA, else the whole process's resident size."""
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device) / 2**20
        if platform.system() == "Linux":
            return kilobytes("/proc/self/status", "VmHWM") / 2**10
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    def hardware(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        description = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
        model = description.partition("model name")[2].partition("\n")[0].strip(" \t:") or platform.machine()
        return f"{model}, MPS" if self.device.type == "mps" else f"{model}, {torch.get_num_threads()} threads"


def kilobytes(path: str, field: str) -> int:
    return int(Path(path).read_text().partition(f"{field}:")[2].split()[0])


def _reset_peak_resident_size() -> None:
    with suppress(OSError):  # some sandboxes forbid it; the peak then covers the process so far
        Path("/proc/self/clear_refs").write_text("5")
