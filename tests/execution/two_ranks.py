"""Run by torchrun: each rank holds the split step to the whole one, in float64."""

import sys
from dataclasses import replace

import numpy as np
import torch
import torch.distributed as dist

from harness import Backbone, Method, kernels
from harness.data.dataset import Split
from harness.execution.overrides import Overrides
from harness.execution.pairings import Pairing
from harness.execution.torchrun import joined_ranks
from harness.plugins.discovery import find
from harness.training.engine import Engine
from harness.training.loop import Trainer
from harness.training.spread import SpreadTrainer

# The batch is as large as Point-JEPA's number of targets, which must not be mistaken for clouds.
BATCH = 4
CASES = [
    ("point-jem", "dgcnn", {}),
    ("point-jem", "dgcnn", {"backbone.trunk": "segmentation"}),
    ("point-jem", "pointnet", {}),
    ("point-jem", "transformer", {"backbone.random_start": False}),
    ("point-jepa", "transformer", {}),
    ("point-mae", "transformer", {}),
    ("point2vec", "transformer", {}),
    ("strl", "pointnet", {}),
    ("pcp-mae", "transformer", {}),
    ("point-gpt", "causal-transformer", {}),
    ("asym-dsd", "rms-transformer", {}),
]


def trainer(kind, engine, name, backbone, changes):
    plugin = find("method", name)
    pairing = Pairing(plugin, find("backbone", backbone).load(Backbone), None)
    overrides = Overrides(changes | {"batch_size": BATCH}, [name])
    (settings, _), (network, _) = pairing.settings("demo", overrides), pairing.network("demo", overrides)
    torch.manual_seed(0)
    shapes = Split(np.random.default_rng(0).normal(size=(8, 256, 3)))
    return kind(plugin.load(Method)(pairing.backbone(network), settings).double(), settings, shapes, engine)


def one_pass(trainer):
    trainer.warm_up()
    terms, model = trainer.backward(next(trainer.endless_batches())), trainer.objective
    gradients = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}
    return terms | gradients | {name: buffer for name, buffer in model.named_buffers() if buffer.is_floating_point()}


def main(compile):
    alone = Engine.choose("cpu")
    spread = replace(alone, ranks=2, compile=compile)
    for kernels.ENABLED in (True, False) if compile == "never" else (False,):
        for case in CASES if compile == "never" else CASES[2:5:2]:
            whole, split = one_pass(trainer(Trainer, alone, *case)), one_pass(trainer(SpreadTrainer, spread, *case))
            torch.testing.assert_close(split, whole, rtol=1e-6, atol=1e-8, msg=lambda text: f"{case}: {text}")  # noqa: B023
            print(f"equal: {case}\n", end="")

    dropping = trainer(SpreadTrainer, replace(spread, compile="never"), "point-jepa", "transformer", {})
    with dropping._own_draws():
        own = torch.rand(()).item()
    draws = [None, None]
    dist.all_gather_object(draws, (own, torch.rand(()).item()))
    assert draws[0][0] != draws[1][0] and draws[0][1] == draws[1][1], "only dropout differs between ranks"


if __name__ == "__main__":
    with joined_ranks(Engine.choose("cpu")):
        main(sys.argv[1])
