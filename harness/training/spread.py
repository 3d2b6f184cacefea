"""Trains on several ranks what one process would train.

Every rank shuffles, augments and masks the whole batch from the same seed, and then computes its share. So the draws
do not depend on the number of ranks, and a run can resume on another number. Only dropout is drawn per rank.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves

from harness import ranks
from harness.data.batches import Batch
from harness.data.dataset import Split
from harness.errors import HarnessError
from harness.layers.batch_norm import fold
from harness.precision import at_least_float32
from harness.settings import TrainingSettings
from harness.training.engine import Engine
from harness.training.loop import Objective, Terms, Trainer

BatchNorm = nn.modules.batchnorm._BatchNorm


def _normalise_over_ranks(norm: Any, x: Tensor) -> Tensor:
    """BatchNorm with the statistics of all ranks. torch's SyncBatchNorm would need a GPU."""
    if not norm.training or ranks.shares() == 1:
        return type(norm).forward(norm, x)
    rows = at_least_float32(x).movedim(1, -1)
    flat = rows.flatten(0, -2)
    scale, shift = fold(norm, len(flat), lambda: (flat.mean(0), flat.var(0, correction=0)))
    return torch.addcmul(shift, rows, scale).movedim(-1, 1).to(x.dtype)


class SpreadTrainer(Trainer):
    def __init__(self, objective: Objective, settings: TrainingSettings, shapes: Split, engine: Engine) -> None:
        super().__init__(objective, settings, shapes, engine)
        for name, norm in objective.named_modules():
            if isinstance(norm, BatchNorm):
                if norm.momentum is None or not norm.track_running_stats:
                    raise HarnessError(f"To span ranks, the BatchNorm {name} needs a momentum and running statistics.")
                norm.forward = partial(_normalise_over_ranks, norm)  # type: ignore[method-assign]
        self.per_cloud = self._find_per_cloud_inputs()
        self.seed = torch.initial_seed()
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch 2.11 has only this keyword
            self.compute = nn.parallel.DistributedDataParallel(objective, broadcast_buffers=False)

    def _find_per_cloud_inputs(self) -> list[bool]:
        """Which inputs grow with the batch, and so are split among the ranks."""
        with self.without_trace():
            two, three = (tree_leaves(Trainer.inputs(self, self.batches.take(torch.arange(n)))) for n in (2, 3))
        sizes = [(*a.shape[:1], *b.shape[:1]) if isinstance(a, Tensor) else () for a, b in zip(two, three, strict=True)]
        if (2, 3) not in sizes or (4, 6) in sizes:
            raise HarnessError("To span ranks, `inputs` must give each view as its own tensor, with a row a cloud.")
        return [size == (2, 3) for size in sizes]

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        whole = super().inputs(batch)
        if ranks.shares() == 1:
            return whole
        leaves, structure = tree_flatten(whole)
        pairs = zip(leaves, self.per_cloud, strict=True)
        return structure.unflatten(x.chunk(ranks.shares())[dist.get_rank()] if split else x for x, split in pairs)

    @contextmanager
    def _own_draws(self) -> Iterator[None]:
        with self.engine.forked_randomness():
            torch.manual_seed(hash((self.seed, self.step_count, dist.get_rank())))
            yield

    def terms(self, inputs: tuple[Any, ...]) -> Terms:
        with self._own_draws():
            return super().terms(inputs)

    def backward(self, batch: Batch) -> Terms:
        """Both passes on this rank's share.

        The terms are means over the ranks, so that all see a divergence at once.
        """
        with ranks.splitting_batch():
            terms = super().backward(batch)
            row = torch.cat([at_least_float32(term).reshape(1).to(self.engine.device) for term in terms.values()])
            return dict(zip(terms, ranks.whole_batch(row[None]).mean(0), strict=True))

    def check_memory(self) -> None:
        spread, self.compute = self.compute, self.objective  # DDP expects a backward pass after each forward pass
        super().check_memory()
        self.compute = spread
