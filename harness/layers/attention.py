"""Pre-norm transformer blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness import products
from harness.kernels import runs_on_cpu_kernels
from harness.layers.attention_kernels import Attention, Gelu
from harness.layers.dropout import Dropout
from harness.layers.linear import Linear, redoable

Rows = Tensor | slice | None


def position_mlp(width: int) -> nn.Sequential:
    return nn.Sequential(Linear(3, 128), nn.GELU(), Linear(128, width))


def standardise(tokens: Tensor) -> Tensor:
    """LayerNorm without scale or shift."""
    return F.layer_norm(tokens, tokens.shape[-1:])


class _AddToRows(torch.autograd.Function):
    """`index_add`, which in torch keeps the added rows for its backward pass without reading them."""

    @staticmethod
    def forward(ctx: Any, stream: Tensor, rows: Tensor, added: Tensor, gain: float) -> Tensor:
        ctx.rows, ctx.gain = rows, gain
        return stream.index_add(0, rows, added.to(stream.dtype), alpha=gain)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None]:
        return gradient, None, gradient.index_select(0, ctx.rows).mul_(ctx.gain), None


class Block(nn.Module):
    def __init__(
        self, width: int, heads: int, drop_path: float, dropout: float, attention_dropout: float, qkv_bias: bool
    ) -> None:
        super().__init__()
        self.heads, self.drop_path = heads, drop_path
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = Linear(width, 3 * width, qkv_bias), Linear(width, width)
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, width)
        self.dropout, self.attention_dropout = Dropout(dropout), Dropout(attention_dropout)

    def mix(self, qkv: Tensor, rows: Rows, mask: Tensor | None = None) -> Tensor:
        """Attention: (B, tokens, 3, heads, width) to (B, rows, heads · width)."""
        rate = self.attention_dropout.p if self.training else 0.0
        if mask is None and runs_on_cpu_kernels(qkv) and products.USES_TILES and qkv.dtype != torch.float64:
            asking = torch.arange(qkv.shape[1])[slice(None) if rows is None else rows]
            kept = torch.ones(len(qkv) if rate else 0, self.heads, len(asking), qkv.shape[1], dtype=torch.float32)
            return Attention.apply(qkv, asking, self.attention_dropout(kept)).flatten(2)
        q, k, v = (t.transpose(1, 2) for t in qkv.unbind(2))
        q = q[:, :, rows] if isinstance(rows, (Tensor, slice)) else q
        if mask is not None:
            mask = (mask[:, rows] if isinstance(rows, (Tensor, slice)) else mask)[:, None]
        if mask is None and rate and runs_on_cpu_kernels(qkv):  # the CPU's fused attention has no dropout
            mixed = self.attention_dropout((q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1)) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, rate)
        return mixed.transpose(1, 2).flatten(2)

    def attend(self, x: Tensor, rows: Rows, mask: Tensor | None = None) -> Tensor:
        qkv = self.qkv(redoable(self.norm1(x), self.norm1, x))
        return self.dropout(self.proj(self.mix(qkv.unflatten(2, (3, self.heads, -1)), rows, mask)))

    def mlp(self, x: Tensor) -> Tensor:
        hidden = self.fc1(redoable(self.norm2(x), self.norm2, x))
        gelu = Gelu.apply if runs_on_cpu_kernels(x) and x.dtype != torch.float64 else F.gelu
        return self.dropout(self.fc2(self.dropout(redoable(gelu(hidden), gelu, hidden))))

    def add_branch(self, stream: Tensor, branch: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """stream + branch(*inputs), under drop path. The CPU does not compute the dropped clouds."""
        if not self.training or self.drop_path == 0:
            return stream + branch(*inputs)
        survives, gain = torch.rand(stream.shape[0], device=stream.device) >= self.drop_path, 1 / (1 - self.drop_path)
        if not runs_on_cpu_kernels(stream):
            return stream + branch(*inputs) * (survives * gain)[:, None, None]
        survivors = survives.nonzero()[:, 0]
        return _AddToRows.apply(stream, survivors, branch(*(x.index_select(0, survivors) for x in inputs)), gain)

    def forward(self, x: Tensor, rows: Rows = None, mask: Tensor | None = None) -> Tensor:
        """The block's output for all tokens, or only for `rows`.

        `mask`, (tokens, tokens) or (B, tokens, tokens), is true where a row may attend to a column.
        """
        inputs = (x,) if mask is None else (x, mask.expand(x.shape[0], -1, -1))  # drop path picks clouds from each
        # Not `rows is None`, which makes torch.compile build a graph for each value of a slice's bounds.
        stream = x[:, rows] if isinstance(rows, (Tensor, slice)) else x
        x = self.add_branch(stream, lambda x, mask=None: self.attend(x, rows, mask), *inputs)
        return self.add_branch(x, self.mlp, x)


def rising(rate: float, depth: int) -> list[float]:
    """Drop-path rates that rise from 0 to `rate`."""
    return [rate * i / max(1, depth - 1) for i in range(depth)]


class Encoder(nn.Module):
    """One block for each drop-path rate, then a LayerNorm. Positions, if given, are added before every block."""

    def __init__(
        self,
        width: int,
        heads: int,
        drop_paths: Sequence[float],
        dropout: float = 0,
        attention_dropout: float = 0,
        qkv_bias: bool = True,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, heads, p, dropout, attention_dropout, qkv_bias) for p in drop_paths)
        self.norm = nn.LayerNorm(width)

    def hidden_states(
        self, x: Tensor, positions: Tensor | None = None, rows: Rows = None, mask: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Each block's output. The last holds only `rows`."""
        for i, block in enumerate(self.blocks):
            x = block(x if positions is None else x + positions, rows if i == len(self.blocks) - 1 else None, mask)
            yield x

    def last_state(
        self, x: Tensor, positions: Tensor | None = None, rows: Rows = None, mask: Tensor | None = None
    ) -> Tensor:
        """The last block's output, before the final LayerNorm."""
        for state in self.hidden_states(x, positions, rows, mask):
            x = state
        return x

    def forward(
        self, x: Tensor, positions: Tensor | None = None, rows: Rows = None, mask: Tensor | None = None
    ) -> Tensor:
        return self.norm(self.last_state(x, positions, rows, mask))
