"""Batches of a split, held on the device where they fit and streamed where they do not."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.data.dataset import Split

RESIDENT_SHARE_OF_FREE_MEMORY = 0.25


class Batch(NamedTuple):
    points: Tensor  # (B, stored points, 3)
    labels: Tensor | None = None
    parts: Tensor | None = None
    sizes: Tensor | None = None
    indices: Tensor | None = None  # of the shapes in their split


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """Copies from the host without waiting for the device."""
    return x.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else x.to(device)


class Batches:
    def __init__(self, split: Split, device: torch.device) -> None:
        self.split, self.device = split, device
        self.resident: Batch | None = None
        if device.type == "cuda":
            free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
            if split.points.nbytes < RESIDENT_SHARE_OF_FREE_MEMORY * (free - torch.cuda.memory_allocated(device)):
                self.resident = _batch(split, lambda array: torch.tensor(array[:], device=device))

    def __len__(self) -> int:
        return len(self.split)

    def take(self, shapes: Tensor) -> Batch:
        """The batch of the shapes at these indices, which are on the host."""
        indices = to_device(shapes, self.device)
        if self.resident:
            return _batch(self.resident, lambda tensor: tensor[indices])._replace(indices=indices)
        batch = _batch(self.split[shapes.numpy()], lambda array: to_device(torch.from_numpy(array), self.device))
        return batch._replace(indices=indices)

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        return map(self.take, torch.arange(len(self)).split(batch_size))

    def shuffled_shapes(self, batch_size: int, batches: int | None = None) -> Tensor:
        """Shuffled indices (batches, batch_size), by default for one pass. As in the papers, every batch is full."""
        each = len(self) // batch_size
        passes = [torch.randperm(len(self))[: each * batch_size] for _ in range(math.ceil((batches or each) / each))]
        return torch.cat(passes).view(-1, batch_size)[:batches]

    def shuffled(self, batch_size: int) -> Iterator[Batch]:
        return map(self.take, self.shuffled_shapes(batch_size))


def _batch(source: Split | Batch, convert: Callable[[Any], Tensor]) -> Batch:
    optional = (source.labels, source.parts, source.sizes)
    return Batch(convert(source.points), *(None if values is None else convert(values) for values in optional))
