"""Keeps geometry, BatchNorm moments and delicate losses out of 16-bit arithmetic."""

import torch
from torch import Tensor


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def full_precision(like: Tensor) -> torch.autocast:
    """A region without autocast on the tensor's device."""
    return torch.autocast(like.device.type, enabled=False)


def autocast_type(x: Tensor) -> torch.dtype:
    """The type in which a matrix product of `x` runs here."""
    reduced = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if reduced else x.dtype
