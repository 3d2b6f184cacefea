"""The CPU's matrix products.

Torch multiplies through MKL, which leaves AVX-512 unused on AMD's processors, so there the products are ours. oneDNN
is as fast, but builds and keeps code for each shape, and drop path and Point-JEPA's masks make thousands of shapes.
The route follows from the processor and the sizes, never from a timing, so that a job repeats exactly.

Both operands are read as 32-bit words along the summed axis: one float32, or a pair of bfloat16.
"""

import itertools
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import ir
from numba import prange
from numba.core import cgutils, codegen
from torch import Tensor

from harness.kernels import activate, kernel
from harness.precision import at_least_float32, full_precision
from harness.vectors import call, intrinsic, masked, spread

_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES  # type: ignore[attr-defined]
USES_TILES = {"+sse4a", "+avx512bf16"} <= set(_FEATURES.split(","))  # only AMD has the first; Zen 4 brought the second
HAS_BFLOAT16 = not {"+avx512bf16", "+amx-bf16", "+bf16"}.isdisjoint(_FEATURES.split(","))
# With fewer multiplications than this, calling a kernel takes longer than it saves.
LEAST_MULTIPLICATIONS = 2**21
# A tile's sums fill half the vector registers. A block of rows, or of words to sum over, stays in cache.
ROWS, COLUMNS, LANES = 8, 32, 16
BLOCK_ROWS, BLOCK_WORDS = 128, 256


_FLOATS, _WORDS, _HALVES = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(16)))
_index = cgutils.intp_t
_WORD_TYPES = {torch.float32: torch.float32, torch.bfloat16: torch.uint32}


class _Matrices:
    """Writes the instructions that address an intrinsic's two-dimensional arrays."""

    def __init__(self, context: Any, code: Any, signature: Any, values: Any) -> None:
        self.code = code
        self.arguments = [
            context.make_array(kind)(context, code, value) if isinstance(kind, numba.types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def size(self, array: Any, axis: int) -> Any:
        return self.code.extract_value(array.shape, axis)

    def at(self, array: Any, row: Any, column: Any, kind: Any = _FLOATS) -> Any:
        steps = (self.code.mul(i, self.code.extract_value(array.strides, axis)) for axis, i in enumerate((row, column)))
        return cgutils.pointer_add(self.code, array.data, self.code.add(*steps), kind.as_pointer())

    def access(self, array: Any, row: Any, column: int, kind: Any, stored: Any = None) -> Any:
        """Loads or stores a vector, as far as the row goes."""
        count = self.code.sub(self.size(array, 1), _index(column))
        return masked(self.code, self.at(array, row, _index(column), kind), count, stored)

    def prefetch(self, place: Any, ahead: Any = 0) -> None:
        place = cgutils.pointer_add(self.code, place, ahead, cgutils.voidptr_t)
        call(self.code, "prefetch.p0", ir.VoidType(), place, *map(_WORDS.element, (0, 3, 1)))


@intrinsic
def multiply_panel(typing: Any, a: Any, panel: Any, start: Any, slope: Any, out: Any) -> Any:
    """out = activate(start + a·panel) for up to COLUMNS columns, summed in float32. `start` may be one row for all."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        v = _Matrices(context, code, signature, values)
        a, panel, start, slope, out = v.arguments
        has_rows = code.zext(code.icmp_signed(">", v.size(start, 0), _index(1)), _index)

        def tile(rows: list[Any]) -> None:
            sums = {}
            for row, j in itertools.product(rows, range(0, COLUMNS, LANES)):
                sums[row, j] = cgutils.alloca_once_value(code, v.access(start, code.mul(row, has_rows), j, _FLOATS))
                v.prefetch(v.at(out, row, _index(j)))
            with cgutils.for_range(code, v.size(a, 1)) as loop:
                v.prefetch(v.at(a, code.add(rows[0], _index(ROWS)), _index(0)), code.mul(loop.index, _index(4 * ROWS)))
                for (row, j), total in sums.items():
                    left = spread(code, code.load(v.at(a, row, loop.index, _FLOATS.element), align=4), LANES)
                    right = code.load(v.at(panel, loop.index, _index(j)), align=4)
                    if signature.args[1].dtype == numba.float32:
                        code.store(call(code, "fma.v16f32", _FLOATS, left, right, code.load(total)), total)
                    else:
                        pairs = code.bitcast(left, _WORDS), code.bitcast(right, _WORDS)
                        code.store(call(code, "x86.avx512bf16.dpbf16ps.512", _FLOATS, code.load(total), *pairs), total)
            for (row, j), total in sums.items():
                value = code.load(total)
                leaked = code.fmul(value, spread(code, slope, LANES))
                value = code.select(code.fcmp_ordered(">", value, leaked), value, leaked)
                if signature.args[4].dtype != numba.float32:
                    value = call(code, "x86.avx512bf16.cvtneps2bf16.512", _HALVES, value)
                v.access(out, row, j, value.type, value)

        done = _index(0)
        for height in (ROWS, 4, 1):
            count = code.sdiv(code.sub(v.size(out, 0), done), _index(height))
            with cgutils.for_range(code, count) as tiles:
                first = code.add(done, code.mul(tiles.index, _index(height)))
                tile([code.add(first, _index(i)) for i in range(height)])
            done = code.add(done, code.mul(count, _index(height)))

    return numba.void(a, panel, start, numba.float32, out), generate


@intrinsic
def pack(typing: Any, matrix: Any, panel: Any) -> Any:
    """Copies a matrix's first COLUMNS columns to a panel of words. Two rows of bfloat16 make one of words."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        v = _Matrices(context, code, signature, values)
        matrix, panel = v.arguments
        with cgutils.for_range(code, v.size(panel, 0)) as loop:
            for j in range(0, COLUMNS, LANES):
                if signature.args[0].dtype == numba.float32:
                    rows, words = [loop.index], v.access(matrix, loop.index, j, _FLOATS)
                else:
                    rows = [code.add(code.add(loop.index, loop.index), _index(i)) for i in range(2)]
                    exists = code.icmp_signed("<", rows[1], v.size(matrix, 0))
                    low, high = (
                        v.access(matrix, row, j, _HALVES) for row in (rows[0], code.select(exists, *rows[::-1]))
                    )
                    low, high = code.zext(low, _WORDS), code.select(exists, code.zext(high, _WORDS), _WORDS(None))
                    words = code.or_(low, code.shl(high, _WORDS([16] * LANES)))
                v.access(panel, loop.index, j, words.type, words)
                for row in rows:
                    v.prefetch(v.at(matrix, code.add(row, _index(16)), _index(j)))

    return numba.void(matrix, panel), generate


@intrinsic
def pack_transposed(typing: Any, matrix: Any, panel: Any) -> Any:
    """Copies a matrix's first COLUMNS rows, as words, to the columns of a panel. The last row repeats."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        v = _Matrices(context, code, signature, values)
        matrix, panel = v.arguments
        last_row, words = code.sub(v.size(matrix, 0), _index(1)), v.size(panel, 0)
        zips = [_WORDS([first + i // 2 + i % 2 * LANES for i in range(LANES)]) for first in (0, LANES // 2)]
        for j in range(0, COLUMNS, LANES):
            with cgutils.for_range_slice(code, _index(0), words, _index(LANES)) as (word, _):
                column, left = code.mul(word, _index(32 // signature.args[0].dtype.bitwidth)), code.sub(words, word)
                rows = (call(code, "smin.i64", _index, _index(j + i), last_row) for i in range(LANES))
                square = [masked(code, v.at(matrix, row, column, _WORDS), left) for row in rows]
                for _ in range(4):  # each round zips the upper half of the rows with the lower
                    square = [code.shuffle_vector(*square[i :: LANES // 2], z) for i in range(LANES // 2) for z in zips]
                for i, row in enumerate(square):
                    count = code.select(code.icmp_signed(">", left, _index(i)), _index(LANES), _index(0))
                    masked(code, v.at(panel, code.add(word, _index(i)), _index(j), _WORDS), count, row)

    return numba.void(matrix, panel), generate


@kernel
def _product(
    x: np.ndarray, weight: np.ndarray, by_row: bool, panels: np.ndarray, bias: np.ndarray, slope: float, out: np.ndarray
) -> None:
    count, blocks = panels.shape[1], -(-x.shape[1] // BLOCK_ROWS)
    for task in prange(len(panels) * count):
        group, panel = divmod(np.int64(task), count)
        if by_row:
            pack_transposed(weight[group, panel * COLUMNS :], panels[group, panel])
        else:
            pack(weight[group, :, panel * COLUMNS :], panels[group, panel])
    for task in prange(len(x) * blocks * count):
        (group, block), panel = divmod(np.int64(task) // count, blocks), np.int64(task) % count
        rows, first = slice(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS), panel * COLUMNS
        start = bias[group % len(bias) :][:1, first:]
        multiply_panel(x[group, rows], panels[group % len(panels), panel], start, slope, out[group, rows, first:])


@kernel
def _outer_sum(first: np.ndarray, second: np.ndarray, same: bool, buffers: np.ndarray, totals: np.ndarray) -> None:
    shares, pieces, pair = len(totals), buffers.shape[1], 4 // first.itemsize
    for task in prange(shares * pieces):
        share, piece = divmod(np.int64(task), pieces)
        end, panels = (share + 1) * len(first) // shares, buffers[share, piece]
        for begin in range(share * len(first) // shares, end, pair * BLOCK_WORDS):
            stop = min(end, begin + pair * BLOCK_WORDS)
            words = -(-(stop - begin) // pair)
            for panel in range(len(panels) - 1):
                pack(second[begin:stop, panel * COLUMNS :], panels[panel, :words])
            for row in range(piece * COLUMNS, first.shape[1], pieces * COLUMNS):
                pack(first[begin:stop, row:], panels[-1, :words])
                for panel in range(same * row // COLUMNS, len(panels) - 1):
                    total = totals[share, row : row + COLUMNS, panel * COLUMNS :]
                    multiply_panel(panels[-1, :words].T, panels[panel], total, 1, total)


def _in_tiles(x: Tensor, other: Tensor, columns: int) -> bool:
    fits = x.dtype == other.dtype and x.dtype in _WORD_TYPES
    return USES_TILES and fits and x.numel() * columns >= LEAST_MULTIPLICATIONS


def _in_pairs(x: Tensor) -> Tensor:
    return F.pad(x, (0, 1)) if x.itemsize == 2 and x.shape[-1] % 2 else x.contiguous()


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, slope: float = 1) -> Tensor:
    """activate(x·weightᵀ + bias), without gradients. For x (groups, rows, inputs), each group may have its own."""
    outputs, inputs = weight.shape[-2:]
    if not _in_tiles(x, weight, outputs) or x.shape[-1] != inputs:
        with full_precision(x):
            if weight.dim() == 2 and (bias is None or bias.dim() == 1):
                return activate(F.linear(x, weight, None if bias is None else bias.to(x.dtype)), slope)
            return activate(x @ weight.mT if bias is None else (x @ weight.mT).add_(bias[..., None, :]), slope)
    bias = x.new_zeros(outputs, dtype=torch.float32) if bias is None else bias.float()
    groups = len(x) if weight.dim() > 2 or bias.dim() > 1 else 1
    words, weight = _in_pairs(x).view(_WORD_TYPES[x.dtype]), weight.reshape(-1, outputs, inputs)
    panels = words.new_empty(len(weight), -(-outputs // COLUMNS), words.shape[-1], COLUMNS)
    by_row, out = weight.stride(1) != 1, x.new_empty(*x.shape[:-1], outputs)
    words, weight = words.view(groups, -1, words.shape[-1]), _in_pairs(weight) if by_row else weight.mT
    _product(words, weight, by_row, panels, bias.reshape(-1, outputs), float(slope), out.view(groups, -1, outputs))
    return out


def outer_sum(first: Tensor, second: Tensor | None = None) -> Tensor:
    """firstᵀ·second over all rows, as in a weight's gradient. Alone, firstᵀ·first, with float32's accuracy."""
    same, first, second = second is None, first.flatten(0, -2), (first if second is None else second).flatten(0, -2)
    if not _in_tiles(first, second, second.shape[1]) or len(first) != len(second):
        if same:
            first = second = at_least_float32(first)
        with full_precision(first):
            return at_least_float32(first.T @ second)
    # Threads split the rows while each has many, and else the result.
    threads = torch.get_num_threads()
    shares = max(1, min(threads, len(first) // (4 * first.shape[1])))
    shape = shares, threads // shares, 1 - (-second.shape[1] // COLUMNS), BLOCK_WORDS, COLUMNS
    buffers = torch.empty(shape, dtype=_WORD_TYPES[first.dtype])
    _outer_sum(
        first,
        second,
        same,
        buffers,
        totals := buffers.new_zeros(shares, first.shape[1], second.shape[1], dtype=torch.float32),
    )
    total = totals.sum(0) if shares > 1 else totals[0]
    return total.triu() + total.triu(1).T if same else total
