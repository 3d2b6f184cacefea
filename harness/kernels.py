"""What the CPU kernels share: when they apply, the matrix product, and how Numba is called on tensors."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numba.extending import overload
from torch import Tensor

from harness.precision import autocast_type, full_precision

# A chunk of this many elements stays in cache between the operations that write and read it.
CHUNK_ELEMENTS = 2**20
# Off, the CPU runs the layers' dense forms, which is how they are tested without a GPU.
ENABLED = True
# Torch multiplies through MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it on all.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# With fewer multiplications than this, calling oneDNN takes longer than it saves.
LEAST_FOR_ONEDNN = 2**20


def runs_on_cpu_kernels(x: Tensor) -> bool:
    """False on accelerators, in float16 and while tracing, where the dense form is the one to compile."""
    return ENABLED and x.is_cpu and not torch.compiler.is_compiling() and autocast_type(x) != torch.float16


def per_chunk(elements_each: int) -> int:
    """How many items of this size make one chunk; at least one for each thread."""
    return max(torch.get_num_threads(), CHUNK_ELEMENTS // elements_each)


def activate(x: Tensor, slope: float) -> Tensor:
    """ReLU or LeakyReLU, in place. A slope of 1 is no activation."""
    return x if slope == 1 else F.leaky_relu_(x, slope) if slope else x.relu_()


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, slope: float = 1) -> Tensor:
    """activate(x·weightᵀ + bias) on the CPU, in the arguments' type and without gradients.

    The route follows from the processor and the sizes, never from a timing, so that a job repeats exactly.
    """
    if not HAS_ONEDNN or x.dtype == torch.float64 or x.numel() * len(weight) < LEAST_FOR_ONEDNN:
        with full_precision(x):
            return activate(F.linear(x, weight, bias), slope)
    # Given gaps in the weight or the bias, oneDNN falls back to a loop that is many times slower.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    activation = ("none", []) if slope == 1 else ("leaky_relu", [slope])
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, *activation, "")


def _compiled_in(function: Callable[..., Any]) -> bytes:
    """The files and constants that Numba builds into a function's machine code, through helpers of any depth."""
    parts, names = [Path(inspect.getfile(function)).read_bytes()], function.__code__.co_names
    for value in map(function.__globals__.get, names):
        for used in map(vars(value).get, names) if inspect.ismodule(value) else [value]:
            if inspect.isfunction(source := getattr(used, "py_func", None)):
                parts.append(_compiled_in(source))
            elif isinstance(used, int | float | tuple):
                parts.append(repr(used).encode())
    return b"".join(parts)


def _as_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def kernel(function: Callable[..., None], fastmath: bool = False) -> Callable[..., None]:
    """Compiles a function of arrays into one that takes tensors and runs on torch's number of threads.

    Numba has no bfloat16. Such a tensor arrives as its bits, to be read with `widen` and written with `narrow`.
    """
    # Numba's cache watches only the kernel's own file, but is named after the kernel.
    function.__qualname__ += "_" + hashlib.sha256(_compiled_in(function) + _compiled_in(kernel)).hexdigest()[:12]
    compiled = numba.njit(function, parallel=True, cache=True, fastmath=fastmath, error_model="numpy")

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        compiled(*(_as_array(a) if isinstance(a, Tensor) else a for a in arguments))
        # Numba and torch can share one OpenMP runtime, whose thread count Numba resets when it starts.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)

    return call


# Without reference counting a helper cannot allocate, but taking a row of an array in it is free.
helper = numba.njit(error_model="numpy", _nrt=False)  # type: ignore[call-overload]


def widen(stored: Any) -> Any:
    """In a kernel, an element as a float: bfloat16's bits become float32."""


def narrow(value: Any, array: np.ndarray) -> Any:
    """In a kernel, a float as `array` stores it: for bfloat16, the bits of the nearest value, with ties to even."""


@overload(widen, strict=False)
def _widen(stored: Any) -> Callable[..., Any]:
    if stored != numba.uint16:
        return lambda stored: stored
    return lambda stored: np.uint32(np.uint32(stored) << np.uint32(16)).view(np.float32)


@overload(narrow, strict=False)
def _narrow(value: Any, array: Any) -> Callable[..., Any]:
    def rounded(value: Any, array: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        return np.uint16(np.uint32(bits + np.uint32(0x7FFF) + (bits >> np.uint32(16) & np.uint32(1))) >> np.uint32(16))

    return rounded if array.dtype == numba.uint16 else lambda value, array: value
