"""The device that jobs run on: its arithmetic, clock, memory and name."""

import ctypes
import gc
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from harness.errors import HarnessError, unknown
from harness.ranks import is_first, on_first_rank
from harness.training import cards

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
COMPILE_CHOICES = ("auto", "always", "never")

# Compiling takes about a minute, and saves some milliseconds a step.
STEPS_THAT_REPAY_COMPILING = 10_000
# Capturing and checking a CUDA graph takes about five steps.
STEPS_THAT_REPAY_CAPTURING = 100

# A time is not trusted once its thread's wait for a core exceeds both these seconds and this share of the time.
MOST_SECONDS_WAITING, MOST_SHARE_WAITING = 5, 0.1

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4


def _device(name: str | None) -> torch.device:
    available = ["cpu"]
    if torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    elif (name or "cuda").startswith("cuda"):
        cards.check_no_card_is_missed()
    if torch.backends.mps.is_available():
        available.append("mps")
    name = name or ("cuda" if "cuda" in available else "cpu")
    if name not in available:
        raise HarnessError(f"Device {name!r} is not available here. Choose from: {', '.join(available)}.")
    return torch.device(name)


def _forbid_tf32(restore: ExitStack) -> None:
    """Turns off TF32, which cuDNN and NVIDIA's containers use by default. It rounds float32 products to 10 bits."""
    backends: Any = torch.backends
    for operation in (backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn):
        restore.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    with suppress(RuntimeError):  # the older switches cannot be read once a program has set the newer ones alone
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    with suppress(RuntimeError):
        restore.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    backends.cudnn.conv.fp32_precision = backends.cudnn.rnn.fp32_precision = "ieee"


@dataclass(frozen=True)
class Engine:
    device: torch.device
    precision: str = "float32"
    compile: str = "auto"
    threads: int | None = None  # None leaves the process's as they are
    deterministic: bool = False  # asks CUDA for repeatable kernels; the CPU's always are
    ranks: int = 1  # processes that share the job
    shared: bool = False  # whether other jobs use the device meanwhile, which spoils its times
    single_job: bool = False  # whether the process ends with its job, and its compiled code with it

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)
        if self.compile not in COMPILE_CHOICES:
            raise unknown("compile mode", self.compile, COMPILE_CHOICES)

    @classmethod
    def choose(cls, device: str | None = None, precision: str | None = None, compile: str = "auto") -> "Engine":
        """The engine asked for: by default CUDA where there is one, in bfloat16, or float16 before Ampere."""
        chosen = _device(device)
        if chosen.type == "cuda":
            cards.check_kernels_exist(chosen)
            has_bfloat16 = torch.cuda.get_device_capability(chosen) >= cards.AMPERE
            if precision == "bfloat16" and not has_bfloat16:
                raise HarnessError(
                    f"The {torch.cuda.get_device_name(chosen)} has no bfloat16. Pass --precision float16."
                )
            precision = precision or ("bfloat16" if has_bfloat16 else "float16")
        return cls(chosen, precision or "float32", compile)

    @contextmanager
    def configured(self) -> Iterator[None]:
        """A region with this engine's threads and kernels."""
        with ExitStack() as restore:
            restore.callback(torch.set_num_threads, threads := torch.get_num_threads())
            restore.enter_context(threadpool_limits(self.threads))
            torch.set_num_threads(self.threads or threads)
            _forbid_tf32(restore)
            # The CPU needs it for the gradient of an indexing, which otherwise adds in the order that threads arrive.
            if (self.deterministic or self.device.type == "cpu") and not torch.are_deterministic_algorithms_enabled():
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
                torch.use_deterministic_algorithms(True, warn_only=not self.deterministic)
                restore.callback(torch.use_deterministic_algorithms, False)
            yield

    @property
    def writes(self) -> bool:
        """Whether this is the one of a job's processes that writes its files."""
        return self.ranks == 1 or is_first()

    @property
    def compile_note(self) -> str:
        return "" if self.compile == "auto" else f", --compile {self.compile}"

    def once[T](self, function: Callable[[], T]) -> T:
        """Calls the function on the first rank only, and gives its result to all."""
        return on_first_rank(function) if self.ranks > 1 else function()

    def start_job(self, seed: int) -> None:
        torch.manual_seed(seed)
        if self.device.type == "cuda":
            if self.device.index is not None:
                torch.cuda.set_device(self.device)
            self.release_memory()
            torch.cuda.reset_peak_memory_stats(self.device)
            torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention builds a plan for each new length
        elif _GLIBC:
            # By default every large tensor is mapped afresh, and faulting its pages in costs more than filling them.
            _GLIBC.mallopt(_M_MMAP_MAX, 0)
            _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
            _GLIBC.mallopt(_M_MXFAST, 0)  # small freed blocks would keep large ones from merging
            _GLIBC.malloc_trim(0)
            _reset_peak_resident_size()

    def release_memory(self) -> None:
        """Gives the card back what earlier jobs held. Models lie in reference cycles, which outlive their job."""
        if self.device.type == "cuda":
            gc.collect()
            with suppress(RuntimeError):  # after a fault, whose own job has reported it
                torch.cuda.empty_cache()

    def works(self) -> bool:
        """Whether the device still computes. After a fault on it, every later call of this process fails."""
        try:
            torch.rand(1, device=self.device).item()
        except RuntimeError as error:
            return isinstance(error, torch.OutOfMemoryError)
        return True

    def autocast(self) -> torch.autocast:
        reduced = self.precision != "float32"
        # Cached weights first cast without gradients would silently stop training under older torch.
        return torch.autocast(self.device.type, PRECISIONS[self.precision] if reduced else None, reduced, False)

    def compiles(self, steps: int, repeats: int = 1) -> bool:
        """Whether to compile a run. `repeats` such runs share the compiled code if they share a process."""
        steps *= 1 if self.single_job else repeats
        # The compiler picks its kernels by timing them, so its results need not repeat.
        repays = self.device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING and not self.deterministic
        return self.compile == "always" or (self.compile == "auto" and repays)

    def captures(self, steps: int) -> bool:
        """Whether a run's pass is to be replayed as a CUDA graph."""
        allowed = self.device.type == "cuda" and self.ranks == 1 and self.compile != "never" and not self.deterministic
        return allowed and steps >= STEPS_THAT_REPAY_CAPTURING

    def forked_randomness(self) -> AbstractContextManager[None]:
        """A region whose draws leave the job's random streams as they were."""
        if self.device.type == "cpu":
            return torch.random.fork_rng([])
        return torch.random.fork_rng([self.device], device_type=self.device.type)

    def random_state(self) -> dict[str, torch.Tensor]:
        state = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            state[self.device.type] = torch.get_device_module(self.device).get_rng_state(self.device)
        return state

    def set_random_state(self, state: dict[str, torch.Tensor]) -> None:
        torch.set_rng_state(state["cpu"])
        if self.device.type != "cpu" and self.device.type in state:
            torch.get_device_module(self.device).set_rng_state(state[self.device.type], self.device)

    def now(self) -> float:
        """Seconds, once the device has finished what it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()

    def peak_memory_mb(self) -> float:
        """The peak since the job began, in 2²⁰ bytes: of tensors on CUDA, else of the whole process."""
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device) / 2**20
        if platform.system() == "Linux":
            return kilobytes("/proc/self/status", "VmHWM") / 2**10
        if sys.platform == "win32":
            counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose second word is the peak working set
            ctypes.windll.psapi.GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
            return counters[1] / 2**20
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    def hardware(self) -> str:
        """The device, threads and compile mode, by which times are told apart."""
        return f"{self.ranks} × " * (self.ranks > 1) + self._device_name() + self.compile_note

    def timed_on(self) -> str:
        """The hardware to record with a time taken now. It is empty if other jobs share the device."""
        return "" if self.shared else self.hardware()

    def _device_name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        description = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
        model, threads = processor_name(description), self.threads or torch.get_num_threads()
        return f"{model}, MPS" if self.device.type == "mps" else f"{model}, {threads} thread{'s' * (threads > 1)}"


def processor_name(description: str) -> str:
    """The processor in the text of /proc/cpuinfo."""
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", description, re.MULTILINE))
    name = facts.get("model name", platform.machine())
    # Virtual machines give several generations one name, such as "AMD EPYC", and their times must not be pooled.
    if "cpu family" in facts and not re.search(r"\d{3}", name):
        return f"{name} (family {facts['cpu family']}, model {facts['model']})"
    return name


def seconds_waiting() -> float:
    """How long this thread has been ready to run while no core was free. Only Linux counts it."""
    with suppress(OSError):
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return 0


def watch_for_crowding() -> Callable[[], bool]:
    """Gives a check of whether the cores have been too busy, since this call, for a time to be trusted."""
    started, waited = time.perf_counter(), seconds_waiting()

    def is_crowded() -> bool:
        allowed = max(MOST_SECONDS_WAITING, MOST_SHARE_WAITING * (time.perf_counter() - started))
        return seconds_waiting() - waited > allowed

    return is_crowded


def kilobytes(path: str, field: str) -> int:
    return int(Path(path).read_text().partition(f"{field}:")[2].split()[0])


def _reset_peak_resident_size() -> None:
    with suppress(OSError):  # some sandboxes forbid it; the peak then covers the process so far
        Path("/proc/self/clear_refs").write_text("5")
