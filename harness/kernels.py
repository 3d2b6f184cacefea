"""What the CPU kernels share: when they apply, and how Numba is called on tensors."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# A chunk of this many elements stays in cache between the operations that write and read it.
CHUNK_ELEMENTS = 2**20
# Off, the CPU runs the layers' dense forms, which is how they are tested without a GPU.
ENABLED = True


def runs_on_cpu_kernels(x: Tensor) -> bool:
    """False on accelerators, in 16 bits and while tracing, where the dense form is the one to compile."""
    return ENABLED and x.is_cpu and not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")


def per_chunk(elements_each: int) -> int:
    """How many items of this size make one chunk; at least one for each thread."""
    return max(torch.get_num_threads(), CHUNK_ELEMENTS // elements_each)


def keeping_only_input(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """function(x), for cheap steps that end in a matrix product. Backward redoes the steps, but not the product.

    This is for large activations on the CPU. On a GPU the compiler makes such choices.
    """
    if runs_on_cpu_kernels(x) and x.requires_grad and torch.is_grad_enabled() and x.numel() >= CHUNK_ELEMENTS // 4:
        return checkpoint(function, x, use_reentrant=False)
    return function(x)


def kernel(function: Callable[..., None], fastmath: bool = False) -> Callable[..., None]:
    """Compiles a function of arrays into one that takes tensors and runs on torch's number of threads."""
    compiled = numba.njit(function, parallel=True, cache=True, fastmath=fastmath, error_model="numpy")

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        compiled(*(a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments))
        # Numba and torch can share one OpenMP runtime, whose thread count Numba resets when it starts.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)

    return call


# Without reference counting a helper cannot allocate, but taking a row of an array in it is free.
helper = numba.njit(cache=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
