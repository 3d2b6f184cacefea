"""`torch.compile` that gives way to the eager function, at whichever call it fails."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.sym_node import DynamicInt

from harness.errors import build_failure
from harness.progress import console
from harness.training.engine import Engine


def varying(value: Tensor | int) -> Any:
    """Marks a whole number, or a tensor's last size, as changing from step to step, so that values share a graph."""
    if not isinstance(value, Tensor):
        return DynamicInt(value)
    torch._dynamo.maybe_mark_dynamic(value, value.dim() - 1)
    return value


class Compiled:
    """A function that is compiled at its first call, and again after a change such as the thaw of an encoder."""

    def __init__(
        self,
        eager: Callable[..., Any],
        engine: Engine,
        fixed_shapes: bool = True,
        cuda_graphs: bool = False,
        eager_draws: bool = False,
    ) -> None:
        # Each head size and each freezing of the encoder is one more graph of the same function.
        torch._dynamo.config.recompile_limit = 64
        torch._dynamo.config.fail_on_recompile_limit_hit = True  # or it would run eagerly, and count as compiled
        # Otherwise the backward pass is traced under autocast, and float32 regions get 16-bit gradients.
        torch._functorch.config.backward_pass_autocast = "off"
        # Mixed-order reductions are chosen by size, so varying sizes would need a graph for each range.
        options: dict[str, Any] = {"triton.cudagraphs": cuda_graphs, "fallback_random": eager_draws}
        options |= {} if fixed_shapes else {"triton.mix_order_reduction": False}
        self.function = torch.compile(eager, dynamic=False if fixed_shapes else None, options=options)
        self.eager, self.engine = eager, engine

    @property
    def failed(self) -> bool:
        return self.function is self.eager

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def attempt[T](self, work: Callable[[], T], undo: Callable[[], object] = lambda: None) -> T:
        """Does work that calls this function, backward pass included. If that raises, does it again eagerly."""
        try:
            return work()
        except Exception as error:
            # Ranks fail to compile together. After any other error they would be out of step.
            if self.failed or (self.engine.ranks > 1 and not isinstance(error, torch._dynamo.exc.TorchDynamoException)):
                raise
            cause = build_failure(error)
        undo()
        compiled, self.function = self.function, self.eager
        try:
            result = work()
        except Exception:
            self.function = compiled  # the error is the model's own
            raise
        console.print(f"Going on without torch.compile, which failed ({cause}).")
        return result
