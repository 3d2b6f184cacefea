"""The CPU's forms of a transformer block's attention and GELU, in float32 arithmetic whatever the tensors hold."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from harness.kernels import helper, kernel
from harness.products import multiply_panel, pack_transposed
from harness.vectors import LANES, add, exp, full, load, store, where

BLOCK = 4096


@helper
def _multiply(first: np.ndarray, second: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
    for j in range(0, out.shape[1], LANES):
        multiply_panel(first, second[:, j:], start[:, j:], 1, out[:, j:])


@kernel
def _attend(qkv: np.ndarray, rows: np.ndarray, mask: np.ndarray, for_out: np.ndarray, out: np.ndarray) -> None:
    """Attention into `out` (clouds, rows, 1, heads, width); or, given that one's gradient `for_out`, qkv's gradient.

    Scores are (keys, LANES queries), so that the softmax runs down the lanes, and never leave the cache.
    """
    clouds, tokens, _, heads, width = qkv.shape
    padded, scale, backward = -(-width // LANES) * LANES, width**-0.5, len(for_out) > 0
    for task in prange(clouds * heads):
        cloud, head = divmod(np.int64(task), heads)
        kv, block = np.zeros((4, tokens, padded), np.float32), np.zeros((3, LANES, padded), np.float32)
        keys, values, for_keys, for_values = kv[0], kv[1], kv[2], kv[3]
        queries, arriving, result = block[0], block[1], block[2]
        scores, panel = np.ones((3, tokens, LANES), np.float32), np.empty((width, LANES), np.float32)
        weights, for_weights, kept, zero = scores[0], scores[1], scores[2], np.zeros((1, padded), np.float32)
        for token in range(tokens):
            for j in range(0, width, LANES):
                store(keys, (token, j), scale * load(qkv, (cloud, token, 1, head, j)))
                store(values, (token, j), load(qkv, (cloud, token, 2, head, j)))
        for first in range(0, len(rows), LANES):
            count = min(LANES, len(rows) - first)
            for i in range(count):
                for j in range(0, width, LANES):
                    store(queries, (i, j), load(qkv, (cloud, rows[first + i], 0, head, j)))
                    if backward:
                        store(arriving, (i, j), load(for_out, (cloud, first + i, 0, head, j)))
            if len(mask):
                pack_transposed(mask[cloud, head, first:], kept)
            pack_transposed(queries, panel)
            _multiply(keys[:, :width], panel, zero, weights)
            top, total, mean = full(zero, -np.inf), full(zero, 0), full(zero, 0)
            for token in range(tokens):
                top = where(load(weights, (token, 0)) > top, load(weights, (token, 0)), top)
            for token in range(tokens):
                store(weights, (token, 0), exp(load(weights, (token, 0)) - top))
                total += load(weights, (token, 0))
            inverse = 1 / total
            if backward:
                pack_transposed(arriving, panel)
                _multiply(values[:, :width], panel, zero, for_weights)
                for token in range(tokens):
                    store(for_weights, (token, 0), load(kept, (token, 0)) * load(for_weights, (token, 0)))
                    mean += inverse * load(weights, (token, 0)) * load(for_weights, (token, 0))
            for token in range(tokens):
                weight = inverse * load(weights, (token, 0))
                store(weights, (token, 0), weight * load(kept, (token, 0)))
                if backward:
                    store(for_weights, (token, 0), weight * (load(for_weights, (token, 0)) - mean))
            if backward:
                _multiply(weights[:, :count], arriving, for_values, for_values)
                _multiply(for_weights[:, :count], queries, for_keys, for_keys)
            _multiply(scores[int(backward), :, :count].T, keys if backward else values, zero, result[:count])
            for i in range(count):
                for j in range(0, width, LANES):
                    add(out, (cloud, rows[first + i] if backward else first + i, 0, head, j), load(result, (i, j)))
        for token in range(tokens if backward else 0):
            for j in range(0, width, LANES):
                store(out, (cloud, token, 1, head, j), scale * load(for_keys, (token, j)))
                store(out, (cloud, token, 2, head, j), load(for_values, (token, j)))


class Attention(torch.autograd.Function):
    """Attention from the tokens `rows` to all tokens. qkv is (clouds, tokens, 3, heads, width).

    `mask`, unless empty, multiplies the weights, and is (clouds, heads, rows, tokens).
    """

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(qkv, rows, mask)
        out = qkv.new_zeros(len(qkv), len(rows), 1, *qkv.shape[3:])
        _attend(qkv, rows, mask, out[:0], out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        qkv, rows, mask = ctx.saved_tensors
        _attend(qkv, rows, mask, gradient, for_qkv := qkv.new_zeros(qkv.shape))
        return for_qkv, None, None


@kernel
def _gelu(x: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
    """x·Φ(x), or `gradient` times its derivative. Φ is within 10⁻⁷ (Abramowitz and Stegun, 26.2.17)."""
    for block in prange(-(-len(x) // BLOCK)):
        for j in range(block * BLOCK, min(len(x), (block + 1) * BLOCK), LANES):
            value = load(x, (j,))
            density = 0.3989422804 * exp(-0.5 * value * value)
            t = 1 / (1 + 0.2316419 * where(value > 0, value, 0 - value))
            tail = (
                density
                * t
                * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (1.330274429 * t - 1.821255978))))
            )
            share = where(value > 0, 1 - tail, tail)
            store(out, (j,), load(gradient, (j,)) * (share + value * density) if len(gradient) else value * share)


class Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        _gelu(x.flatten(), x.new_empty(0), (out := x.new_empty(x.shape)).view(-1))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        _gelu(ctx.saved_tensors[0].flatten(), gradient.flatten(), (out := gradient.new_empty(gradient.shape)).view(-1))
        return out
