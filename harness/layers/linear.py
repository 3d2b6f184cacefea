"""The linear layer. On the CPU all three of its products take the fastest route, and its input need not be kept."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness import kernels, products
from harness.kernels import activate, runs_on_cpu_kernels
from harness.precision import autocast_type
from harness.products import outer_sum, product

Step = Callable[[Tensor], Tensor]


def redoable(result: Tensor, step: Step, source: Tensor) -> Tensor:
    """Notes that `result` is step(source), where the step is cheap and keeps `source` for its own backward pass.

    A linear layer then does the step again instead of keeping a large `result`. On a GPU the compiler decides.
    """
    if runs_on_cpu_kernels(result) and result.requires_grad and result.numel() >= kernels.CHUNK_ELEMENTS // 4:
        vars(result)["origin"] = result._version, step, source
    return result


def origin(x: Tensor) -> tuple[Step | None, Tensor]:
    """The step and the source noted for `x`, unless it has been changed in place since; else None and `x`."""
    version, step, source = vars(x).get("origin", (None, None, x))
    return (step, source) if step and version == x._version else (None, x)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, slope: float) -> Tensor:
        dtype, (ctx.step, source), ctx.slope = autocast_type(x), origin(x), slope
        x, weight = x.to(dtype), weight.to(dtype)
        out = product(x, weight, bias, slope).detach()  # a view could not be changed
        kept = (source if ctx.step else x) if ctx.needs_input_grad[1] else None
        ctx.save_for_backward(kept, weight, None if slope == 1 else out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, out), (to_x, to_weight, to_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        if out is not None:
            gradient = torch.ops.aten.leaky_relu_backward(gradient, out, ctx.slope, True)
        gradient = gradient.contiguous()
        for_weight = outer_sum(gradient, ctx.step(x).to(weight.dtype) if ctx.step else x) if to_weight else None
        for_bias = gradient.flatten(0, -2).sum(0) if to_bias else None
        return product(gradient, weight.T) if to_x else None, for_weight, for_bias, None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, slope: float = 1) -> Tensor:
    """`F.linear`, and with a slope other than 1, ReLU or LeakyReLU after it."""
    if runs_on_cpu_kernels(x) and x.numel() * len(weight) >= products.LEAST_MULTIPLICATIONS and x.dim() > 1:
        return _Linear.apply(x, weight, bias, slope)
    return activate(F.linear(x, weight, bias), slope)


class Linear(nn.Linear):
    """`nn.Linear`, with the same weights from the same seed."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
