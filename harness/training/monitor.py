"""The health of a backbone during pretraining, from training shapes alone."""

import numpy as np

from harness.backbones.base import Backbone
from harness.backbones.weights import Weights
from harness.data.batches import Batches
from harness.data.dataset import Split
from harness.progress import console
from harness.training.engine import Engine
from harness.training.features import calibrate, extract_features, extraction_seconds
from harness.training.loop import Curves, Log
from harness.training.svm import fit_seconds, held_out, held_out_accuracies

MOST_SHAPES = 2_500
CHECKS_PER_RUN = 5
SETTLING_STEPS = 70  # until then BatchNorm's running statistics lag, and readings mean little
LEAST_SHARES = {"feature_spread": 0.1, "effective_rank": 0.2}  # less of the initial reading counts as collapse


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
    """An estimate of the time that `health` takes."""
    count, classes = min(len(shapes), MOST_SHAPES), 0 if shapes.labels is None else len(np.unique(shapes.labels))
    seconds = count * extraction_seconds(backbone, backbone.probe_recipe(backbone.settings), shapes, engine)
    started = engine.now()
    effective_rank(np.random.default_rng(0).random((count, backbone.feature_width), np.float32))
    seconds += engine.now() - started
    return seconds + (0.8**2 * fit_seconds(count, backbone.feature_width, classes) if classes > 1 else 0)


def _show(readings: dict[str, float], epoch: int, log: Log | None, **more: float) -> None:
    shown = (f"{name.replace('_', ' ')} {value:.4g}" for name, value in (more | readings).items())
    console.print(f"  epoch {epoch}: {', '.join(shown)} (on training shapes)")
    if log:
        log({f"monitor/{name}": value for name, value in readings.items()}, epoch)


def first_reading(backbone: Backbone, shapes: Split, engine: Engine, log: Log | None) -> dict[str, float]:
    """The health of the initial weights, with BatchNorm's statistics set as the control's are. It changes no draw."""
    with engine.forked_randomness():
        untrained = Weights.of(backbone).build().to(engine.device)
        view, batches = untrained.probe_recipe(untrained.settings), Batches(shapes, engine.device)
        calibrate(untrained, (view.for_testing(batch.points) for batch in batches.shuffled(min(64, len(shapes)))), 512)
    _show(readings := health(untrained, shapes, engine), 0, log)
    return readings


def record_health(backbone: Backbone, shapes: Split, engine: Engine, curves: Curves, log: Log | None = None) -> None:
    """Prints the readings, and adds them to `curves` under `monitor/`."""
    started, epoch = engine.now(), len(curves["loss"])
    readings = health(backbone, shapes, engine)
    for name, value in {"epoch": epoch, **readings, "seconds": engine.now() - started}.items():
        curves[f"monitor/{name}"].append(value)
    _show(readings, epoch, log, loss=curves["loss"][-1])


def has_collapsed(start: dict[str, float], now: dict[str, float]) -> bool:
    return any(now[name] < share * start[name] for name, share in LEAST_SHARES.items())


def warn(start: dict[str, float], curves: Curves, steps: int, at_end: bool) -> None:
    """Warns of collapse, or of a low probe at the end. Before that, features often get worse for a while."""
    if steps < SETTLING_STEPS:
        return
    now = {name: curves[f"monitor/{name}"][-1] for name in start}
    if has_collapsed(start, now):
        console.print("  Warning: the features have collapsed. Their spread or effective rank is far below epoch 0's.")
    elif at_end and now.get("probe_accuracy", 0) < start.get("probe_accuracy", 0):
        console.print("  Warning: the features probe worse than they did before training.")
