"""The processes that share one pretraining under `torchrun`. In a single process, all of this changes nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from harness.errors import HarnessError

_shares = 1


def launched() -> int:
    """The number of processes that the launcher started."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first() -> bool:
    return launched() == 1 or int(os.environ.get("RANK", 0)) == 0


def shares() -> int:
    """The number of processes among which the running step's batch is split."""
    return _shares


@contextmanager
def splitting_batch() -> Iterator[None]:
    global _shares
    _shares = dist.get_world_size()
    try:
        yield
    finally:
        _shares = 1


class _Gather(torch.autograd.Function):
    """All-gather with gradients. Every rank's loss uses every row, so a row's gradient is a sum over the ranks."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        pieces = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(pieces, rows)
        return torch.cat(pieces)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


def whole_batch(rows: Tensor) -> Tensor:
    """The rows of all ranks, in the batch's order and with their gradients, for a loss that couples clouds."""
    return rows if _shares == 1 else _Gather.apply(rows.contiguous())


def on_first_rank[T](function: Callable[[], T]) -> T:
    """Calls a function on the first rank, and gives its result, or its failure, to all ranks."""
    message: list[Any] = [None, None]
    if is_first():
        try:
            message[0] = function()
        except (HarnessError, OSError) as error:
            message[1] = error
    dist.broadcast_object_list(message, device=torch.device("cpu"))
    if message[1]:
        raise message[1]
    return message[0]


def greatest(values: list[int]) -> list[int]:
    """Each value's maximum over the ranks. It is exchanged between hosts, so no device is waited for."""
    tensor = torch.tensor(values)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()
