"""Refuses a batch that the host's memory cannot hold. Linux would kill the process, leaving no record or advice."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from harness.training.engine import kilobytes

TRIAL_CLOUDS = 4
# A step's peak is what its forward pass keeps, and at least this much more for gradients in flight.
PEAK_OVER_KEPT = 1.3


def available_bytes() -> int | None:
    """The host's free memory, within any container's limit. None where the system does not say."""
    try:
        available = 1024 * kilobytes("/proc/meminfo", "MemAvailable")
    except OSError:
        return None
    with suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        available = min(available, limit - 1024 * kilobytes("/proc/self/status", "RssAnon"))
    return available


def _kept_bytes(forward: Callable[[], object]) -> int:
    storages: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(storages.values())


def check_batch_fits(forward: Callable[[int], object], batch_size: int) -> None:
    """Raises if the batch needs more than the free memory, going by `forward(n)` on two small numbers of clouds."""
    if batch_size <= 4 * TRIAL_CLOUDS or (available := available_bytes()) is None:
        return
    growth = _kept_bytes(lambda: forward(2 * TRIAL_CLOUDS)) - _kept_bytes(lambda: forward(TRIAL_CLOUDS))
    each = PEAK_OVER_KEPT * growth / TRIAL_CLOUDS
    if each * batch_size > available:
        raise MemoryError(
            f"a batch of {batch_size} needs {each * batch_size / 1e9:.1f} GB or more and {available / 1e9:.1f} GB "
            f"is free; try {max(2, int(available / each / 2))}"
        )
