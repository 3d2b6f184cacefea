"""Holds each Triton kernel to its plain form, once for each device, before anything relies on it."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from harness.errors import build_failure
from harness.geometry import plain
from harness.progress import console

Function = Callable[..., Tensor]


def probes(name: str) -> list[tuple[Any, ...]]:
    """Trial arguments for a kernel.

    Small whole numbers make arithmetic exact and ties common, so results must be equal.
    """
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int, below: int = 32, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randint(below, shape, generator=generator, dtype=dtype)

    start, neighbours = torch.tensor([0, 37]), draw(2, 21, 9, below=50, dtype=torch.long)
    floats = torch.float32, torch.bfloat16, torch.float16
    arguments: dict[str, list[tuple[Any, ...]]] = {
        "farthest_points": [(draw(2, 2000, 3), 24, start), (draw(2, 10_000, 3), 6, start)],
        "greedy_path": [(draw(2, 45, 3), start)],
        "knn": [(draw(2, 3, channels), draw(2, 240, channels), 10) for channels in (3, 48)],
        "neighbour_argmax": [(draw(2, 50, 80, dtype=dtype) - 16, neighbours) for dtype in floats],
    }
    return arguments[name]


def _agree(name: str, arguments: tuple[Any, ...], found: Tensor, expected: Tensor) -> bool:
    if name != "knn":
        return found.equal(expected)
    # Any order and any choice among ties is right, if no point comes twice.
    queries, points, _ = arguments
    distances = (queries[:, :, None] - points[:, None]).square().sum(-1)
    ours, theirs = (distances.gather(2, index).sort().values for index in (found, expected))
    return ours.equal(theirs) and bool(found.sort().values.diff().all())


@functools.cache
def _kernels() -> ModuleType | None:
    try:
        return importlib.import_module("harness.geometry.cuda")
    except Exception as error:
        package = "triton-windows" if sys.platform == "win32" else "triton"
        cause = f"Triton cannot be loaded ({build_failure(error)})"
        console.print(f"Geometry runs in plain torch, far slower: {cause}. Try: pip install {package}")
        return None


def _fault(name: str, kernel: Function, device: torch.device) -> str | None:
    try:
        for arguments in probes(name):
            found = kernel(*(a.to(device) if isinstance(a, Tensor) else a for a in arguments)).cpu()
            if not _agree(name, arguments, found, getattr(plain, name)(*arguments)):
                return "disagrees with the plain form"
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernel
    except Exception as error:
        return f"failed ({build_failure(error)})"
    return None


_verdicts: dict[tuple[str, torch.device], Function] = {}


def trusted(name: str, device: torch.device) -> Function:
    """The kernel if it works on this device, and otherwise the plain form."""
    if (name, device) not in _verdicts:
        function = getattr(plain, name)
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return function  # the check waits for the device, which would spoil the capture
        if kernels := _kernels():
            if fault := _fault(name, getattr(kernels, name), device):
                console.print(f"{name} runs in plain torch, far slower: on {device} its Triton kernel {fault}.")
            else:
                function = getattr(kernels, name)
        _verdicts[name, device] = function
    return _verdicts[name, device]
