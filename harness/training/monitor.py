"""The health of a backbone during pretraining, from training shapes alone."""

import numpy as np

from harness.backbones.base import Backbone
from harness.data.dataset import Split
from harness.progress import console
from harness.training.engine import Engine
from harness.training.features import extract_features, extraction_seconds
from harness.training.loop import Curves
from harness.training.svm import fit_seconds, held_out, held_out_accuracies

MOST_SHAPES = 2_500
CHECKS_PER_RUN = 5


def is_due(epoch: int, epochs: int) -> bool:
    return (epoch + 1) * CHECKS_PER_RUN // epochs > epoch * CHECKS_PER_RUN // epochs


def effective_rank(features: np.ndarray) -> float:
    """The exponential of the entropy of the singular values: 1 for features on a line, their number at most."""
    singular = np.linalg.svd(features - features.mean(0), compute_uv=False)
    shares = singular[singular > 0] / singular.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def spread_and_rank(features: np.ndarray) -> dict[str, float]:
    return {"feature_spread": float(features.std(0).mean()), "effective_rank": effective_rank(features)}


def health(backbone: Backbone, shapes: Split, engine: Engine) -> dict[str, float]:
    """Feature spread, effective rank and, with labels, a standardised SVM's accuracy on shapes held out of its fit."""
    sample = shapes[np.sort(np.random.default_rng(0).permutation(len(shapes))[:MOST_SHAPES])]
    with engine.forked_randomness():
        features = extract_features(backbone, backbone.probe_recipe(backbone.settings), sample, engine)
    readings = spread_and_rank(features)
    if sample.labels is not None and len(np.unique(sample.labels)) > 1 and held_out(sample.labels, 0).any():
        readings["probe_accuracy"] = held_out_accuracies(features, sample.labels, [10 / features.shape[1]], 0).item()
    return readings


def health_seconds(backbone: Backbone, shapes: Split, engine: Engine) -> float:
    """An estimate for one reading."""
    count, classes = min(len(shapes), MOST_SHAPES), 0 if shapes.labels is None else len(np.unique(shapes.labels))
    seconds = count * extraction_seconds(backbone, backbone.probe_recipe(backbone.settings), shapes, engine)
    started = engine.now()
    effective_rank(np.random.default_rng(0).random((count, backbone.feature_width), np.float32))
    seconds += engine.now() - started
    return seconds + (0.8**2 * fit_seconds(count, backbone.feature_width, classes) if classes > 1 else 0)


def record_health(backbone: Backbone, shapes: Split, engine: Engine, curves: Curves) -> None:
    """Prints the readings, and adds them to `curves` under `monitor/`."""
    started, epoch = engine.now(), len(curves["loss"])
    readings = health(backbone, shapes, engine)
    for name, value in {"epoch": epoch, **readings, "seconds": engine.now() - started}.items():
        curves[f"monitor/{name}"].append(value)
    shown = (
        f"{name.replace('_', ' ')} {value:.4g}" for name, value in {"loss": curves["loss"][-1], **readings}.items()
    )
    console.print(f"  epoch {epoch}: {', '.join(shown)}")
