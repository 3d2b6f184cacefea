"""A training pass as one CUDA graph: sampling, augmentation, forward and backward, launched by a single call.

The optimiser stays outside, as in PyTorch's own recipe for mixed precision, so its rate and loss scaling work as ever.
"""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from harness.data.batches import Batch
from harness.errors import build_failure
from harness.progress import console

# Atomic additions come in any order, which 16 bits show. A stale input or a lost kernel changes far more.
TOLERANCE = 0.02


def _host_randomness() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


@contextmanager
def _on_device_alone() -> Iterator[None]:
    """Refuses what a graph cannot hold. Finding that out during a capture can leave CUDA's generator unusable."""
    before, mode = _host_randomness(), torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    if _host_randomness() != before:
        raise RuntimeError("the pass draws random numbers on the host")


class Replay:
    """Stands in for `backward`, which fills the model's gradients from a batch and returns the loss terms.

    It captures at the first call and whenever parameters freeze or thaw. A graph is used only once it has given the
    result of `backward` on another batch than it was captured on.
    """

    def __init__(
        self,
        backward: Callable[[Batch], dict[str, Tensor]],
        model: nn.Module,
        batches: Iterator[Batch],
        without_trace: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.backward, self.batches, self.without_trace = backward, batches, without_trace
        self.parameters = list(model.parameters())
        self.trained: list[bool] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.failed = False

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        if not self.failed and self.trained != (trained := [p.requires_grad for p in self.parameters]):
            self.trained = trained
            self._forget()
            try:
                self._capture(batch)
            except Exception as error:
                console.print(f"Going on without a CUDA graph, which failed ({build_failure(error)}).")
                self.failed = True
                self._forget()
        return self.backward(batch) if self.failed else self._replay(batch)

    def _forget(self) -> None:
        self.graph = None
        self.terms: dict[str, Tensor] = {}
        self.gradients: list[Tensor | None] = []

    def _replay(self, batch: Batch) -> dict[str, Tensor]:
        """Runs the graph on a batch. The next call overwrites the terms that it returns."""
        assert self.graph
        for held, new in zip(self.batch, batch, strict=True):
            if held is not None and new is not None:
                held.copy_(new)
        self.graph.replay()
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
        return self.terms

    def _result(self, run: Callable[[Batch], dict[str, Tensor]], batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss and the gradient. Under loss scaling, entries that overflowed are zero."""
        with self.without_trace():
            loss = run(batch)["loss"].clone()
            gradient = torch.cat([p.grad.flatten() for p in self.parameters if p.grad is not None])
            return loss.nan_to_num(0, 0, 0), gradient.nan_to_num(0, 0, 0)

    def _capture(self, batch: Batch) -> None:
        with self.without_trace():
            self.batch = next(self.batches)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(stream):  # also puts the stream back, which a failed capture does not
                expected = self._result(self.backward, batch)  # compiles, and loads and checks kernels
                with self.without_trace(), _on_device_alone():
                    self.backward(self.batch)
                with self.without_trace(), torch.cuda.graph(graph, stream=stream):
                    self.terms = self.backward(self.batch)
                    self.gradients = [parameter.grad for parameter in self.parameters]
        finally:
            torch.cuda.synchronize()
        self.graph = graph
        for found, wanted in zip(self._result(self._replay, batch), expected, strict=True):
            if not (found - wanted).norm() <= TOLERANCE * wanted.norm():
                raise RuntimeError("its result differs from the ordinary pass")
