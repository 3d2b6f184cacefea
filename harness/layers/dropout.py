"""Dropout. On the CPU the mask is a hash of each element's index, so it is neither drawn serially nor stored."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor, nn

from harness.kernels import kernel, runs_on_cpu_kernels
from harness.layers.linear import origin, redoable
from harness.vectors import LANES, load, store

BLOCK = 4096


@kernel
def _apply_mask(x: np.ndarray, keys: np.ndarray, threshold: int, scale: np.ndarray, out: np.ndarray) -> None:
    for block in prange((len(x) + BLOCK - 1) // BLOCK):
        first, mask = block * BLOCK, np.empty(BLOCK, scale.dtype)
        source, target = x[first : first + BLOCK], out[first : first + BLOCK]
        offset, key, least = np.uint32(keys[0] + first), np.uint32(keys[1]), np.uint32(threshold)
        dropped, kept = scale[0], scale[1]
        for i in range(len(source)):
            # MurmurHash3's finaliser, keyed before and between its rounds.
            bits = np.uint32(offset + np.uint32(i))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13)) ^ key) * np.uint32(0xC2B2AE35))
            bits = np.uint32(bits ^ (bits >> np.uint32(16)))
            mask[i] = kept if bits >= least else dropped
        for j in range(0, len(source), LANES):
            store(target, (j,), load(source, (j,)) * load(mask, (j,)))


def _masked(x: Tensor, rate: float, keys: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    scale = torch.tensor([0, 1 / (1 - rate)], dtype=torch.promote_types(x.dtype, torch.float32))
    _apply_mask(x.flatten(), keys, int(rate * 2**32), scale, out.view(-1))
    return out


class _HashedDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, keys: Tensor) -> Tensor:
        ctx.mask = rate, keys
        return _masked(x, *ctx.mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _masked(gradient, *ctx.mask), None, None


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if not runs_on_cpu_kernels(input):
            return F.dropout(input, self.p)
        mask, (step, source) = (self.p, torch.randint(2**32, (2,))), origin(input)
        out = _HashedDropout.apply(input, *mask)
        return redoable(out, lambda x: _masked(step(x), *mask), source) if step else out
