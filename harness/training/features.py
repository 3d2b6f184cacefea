"""Frozen features of a split."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from harness.backbones.base import Backbone
from harness.backbones.recipes import Recipe, View
from harness.backbones.weights import Weights
from harness.data.batches import Batches
from harness.data.dataset import Dataset, Split
from harness.errors import DivergedError
from harness.plugins.loading import once_a_command
from harness.progress import progress
from harness.training.engine import Engine

# Evaluation gives the same result at any batch size. The CPU is fastest while a batch stays in cache.
POINTS_PER_BATCH = {"cpu": 2**15, "cuda": 2**18}
# Five times the 26 KiB a point that the hungriest network, DGCNN's segmenter, takes.
CARD_BYTES_PER_POINT = 2**17
MOST_BYTES_KEPT = 2**30  # ten seeds of ModelNet40 in 2,048 channels


def evaluation_batch_size(view: View, engine: Engine) -> int:
    """Clouds in a test batch. On a card it needs less memory than training, so `batch_size` governs both."""
    size = POINTS_PER_BATCH.get(engine.device.type, 2**15) // view.points
    if engine.device.type == "cuda":
        memory = torch.cuda.get_device_properties(engine.device).total_memory
        size = min(size, memory // CARD_BYTES_PER_POINT // view.points)
        size = min(size, 2 * view.batch_size) if isinstance(view, Recipe) else size
    return max(1, size)


@torch.inference_mode()
def embed_batch(backbone: Backbone, view: View, clouds: Tensor) -> Tensor:
    """One batch's features, in float32 on every device, as in the papers."""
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


def kept_features() -> dict[object, tuple[Dataset, list[np.ndarray]]]:
    """What `dataset_features` has extracted in this command and process, oldest first."""
    return once_a_command("features", dict)


def dataset_features(
    weights: Weights, view: View, dataset: Dataset, engine: Engine, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The features of the training and the test shapes. Probes that ask for the same ones extract them once.

    They follow from the arguments alone, and the caller's random streams stay as they were, so no result depends on
    which probe came first.
    """
    state = hashlib.sha256()
    for tensor in weights.state.values():
        state.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    network = weights.backbone, weights.settings.model_dump_json(), state.digest()
    shapes = id(dataset.train), id(dataset.test), view.model_dump_json(include=set(View.model_fields)), seed
    key, kept = (network, shapes, engine.device, engine.threads, engine.deterministic), kept_features()
    if key not in kept:
        with engine.forked_randomness():
            torch.manual_seed(seed)
            backbone = weights.build()
            both = [extract_features(backbone, view, split, engine) for split in (dataset.train, dataset.test)]
        kept[key] = dataset, both  # the dataset is held, so that no other takes the ids of its splits
    train, test = kept[key][1]
    while sum(array.nbytes for _, arrays in kept.values() for array in arrays) > MOST_BYTES_KEPT:
        del kept[next(iter(kept))]
    return train.copy(), test.copy()


def extraction_seconds(backbone: Backbone, view: View, shapes: Split, engine: Engine) -> float:
    """The time to extract one shape's features, measured on a batch once the kernels are loaded."""
    sample = shapes[: evaluation_batch_size(view, engine)]
    extract_features(backbone, view, sample, engine)
    started = engine.now()
    extract_features(backbone, view, sample, engine)
    return (engine.now() - started) / len(sample)


@torch.no_grad()
def calibrate(backbone: Backbone, clouds: Iterable[Tensor], shapes: int) -> None:
    """Sets BatchNorm's statistics from about `shapes` clouds. With its initial ones a network scores near chance."""
    norms = [module for module in backbone.train().modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    seen = 0
    for batch in clouds:
        seen += len(batch)
        for norm in norms:
            norm.momentum = len(batch) / seen  # a running mean that forgets the initial values
        backbone(batch)
        if seen >= shapes:
            break
