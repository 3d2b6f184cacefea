"""Frozen features of a split."""

import numpy as np
import torch
from torch import Tensor

from harness.backbones.base import Backbone
from harness.backbones.recipes import View
from harness.data.batches import Batches
from harness.data.dataset import Split
from harness.errors import DivergedError
from harness.progress import progress
from harness.training.engine import Engine

# Evaluation gives the same result at any batch size. The CPU is fastest while a batch stays in cache.
POINTS_PER_BATCH = {"cpu": 2**15, "cuda": 2**18}


def evaluation_batch_size(view: View, engine: Engine) -> int:
    return max(1, POINTS_PER_BATCH.get(engine.device.type, 2**15) // view.points)


@torch.inference_mode()
def embed_batch(backbone: Backbone, view: View, clouds: Tensor) -> Tensor:
    """In float32 on every device, as in the papers."""
    return backbone(view.for_testing(clouds))


def extract_features(backbone: Backbone, view: View, shapes: Split, engine: Engine) -> np.ndarray:
    backbone.to(engine.device).eval()
    features = torch.empty(len(shapes), backbone.feature_width, device=engine.device)
    batch_size = evaluation_batch_size(view, engine)
    with progress("features", len(shapes)) as advance:
        for rows, batch in zip(
            features.split(batch_size), Batches(shapes, engine.device).in_order(batch_size), strict=False
        ):
            rows.copy_(embed_batch(backbone, view, batch.points))
            advance(len(rows))
    if not features.isfinite().all():
        raise DivergedError("The backbone's features are not finite: its weights have diverged.")
    return features.cpu().numpy()
