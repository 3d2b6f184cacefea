"""What the CPU kernels share: when they apply, and how Numba is called on tensors."""

import functools
import hashlib
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from harness import vectors
from harness.precision import autocast_type

# A chunk of this many elements stays in cache between the operations that write and read it.
CHUNK_ELEMENTS = 2**20
# Off, the CPU runs the layers' dense forms, which is how they are tested without a GPU.
ENABLED = True


def runs_on_cpu_kernels(x: Tensor) -> bool:
    """Whether the CPU's kernels apply. Accelerators, float16 and the compiler take a layer's dense form."""
    return ENABLED and x.is_cpu and not torch.compiler.is_compiling() and autocast_type(x) != torch.float16


def per_chunk(elements_each: int) -> int:
    """How many items of this size make one chunk; at least one for each thread."""
    return max(torch.get_num_threads(), CHUNK_ELEMENTS // elements_each)


def activate(x: Tensor, slope: float) -> Tensor:
    """ReLU or LeakyReLU, in place. A slope of 1 is no activation."""
    return x if slope == 1 else F.leaky_relu_(x, slope) if slope else x.relu_()


def _compiled_in(function: Callable[..., Any]) -> bytes:
    """The files and constants that Numba builds into a function's machine code, through helpers of any depth."""
    parts, names = [Path(inspect.getfile(function)).read_bytes()], function.__code__.co_names
    for value in map(function.__globals__.get, names):
        for used in map(vars(value).get, names) if inspect.ismodule(value) else [value]:
            if type(used).__module__.startswith("numba") and (source := getattr(used, "__wrapped__", None)):
                parts.append(_compiled_in(source))
            elif isinstance(used, int | float | tuple):
                parts.append(repr(used).encode())
    return b"".join(parts)


def _as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).contiguous().numpy(force=True)


@functools.lru_cache(1)  # setting it takes as long as a small kernel
def _use_threads(count: int, caller: int) -> None:
    """Sets Numba's number of threads, which it keeps apart for each calling thread."""
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(count)  # the two can share one OpenMP runtime, whose count Numba resets when it starts


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles a function of arrays into one that takes tensors and runs on torch's number of threads.

    Numba has no bfloat16. Such a tensor arrives as its bits, for `load` and `store` of `harness.vectors`.
    """
    # Numba's cache watches only the kernel's own file, but is named after the kernel.
    sources = _compiled_in(function) + _compiled_in(kernel) + Path(vectors.__file__).read_bytes()
    function.__qualname__ += "_" + hashlib.sha256(sources).hexdigest()[:12]
    compiled = numba.njit(function, parallel=True, cache=True, error_model="numpy")

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        _use_threads(torch.get_num_threads(), threading.get_ident())
        compiled(*[_as_array(a) if isinstance(a, Tensor) else a for a in arguments])

    return call


# Without reference counting a helper cannot allocate, but taking a row of an array in it is free.
helper = numba.njit(error_model="numpy", _nrt=False)  # type: ignore[call-overload]
