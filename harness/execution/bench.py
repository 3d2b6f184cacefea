"""Times the very step that `run` uses, augmentation included, on random clouds."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from harness.backbones.base import Backbone
from harness.data.dataset import Split
from harness.errors import HarnessError, unknown
from harness.execution.catalogue import BENCH_JOBS
from harness.execution.overrides import Overrides
from harness.execution.pairings import Pairing
from harness.plugins import loading
from harness.plugins.discovery import find
from harness.settings import TrainingSettings
from harness.training.engine import Engine
from harness.training.features import extract_features
from harness.training.loop import Objective, Trainer
from harness.training.method import Method
from harness.training.supervised import Classification, Segmentation

CLASSES, CATEGORIES, PARTS = 40, 16, 50
MOST_CLOUDS = 16_384


def _random_shapes(count: int, size: int, classes: int) -> Split:
    random = np.random.default_rng(0)
    points = random.standard_normal((count, size, 3), np.float32)
    points /= np.linalg.norm(points, axis=2).max(1)[:, None, None]
    return Split(
        points, random.integers(classes, size=count), random.integers(PARTS, size=(count, size), dtype=np.uint8)
    )


@loading.afresh()
def trainer_or_step(
    name: str, batch: int, engine: Engine, changes: Mapping[str, Any]
) -> Trainer | Callable[[], object]:
    """A training job's trainer, or the function that extracts one batch's features."""
    job, plugin = BENCH_JOBS[name], find("method", BENCH_JOBS[name].method)
    pairing = Pairing(plugin, find("backbone", job.backbone).load(Backbone), None)
    overrides = Overrides(changes, [plugin.name])
    (settings, _), (network, _) = pairing.settings("paper", overrides), pairing.network("paper", overrides)
    overrides.check_all_known()
    segments = job.work == "segmentation"
    stored = job.stored_points * network.points // pairing.backbone.defaults("paper").points
    shapes = _random_shapes(batch, stored, CATEGORIES if segments else CLASSES)
    objective: Objective
    if job.work == "features":
        backbone, view = pairing.backbone(network), pairing.backbone.probe_recipe(network)
        return lambda: extract_features(backbone, view, shapes, engine)
    if job.work == "pretraining":
        objective = plugin.load(Method)(pairing.backbone(network), settings)
    else:
        network = network.for_segmentation() if segments else network
        settings = recipe = pairing.backbone.recipe(network, job.work, None, "paper").replace(frozen=0)
        backbone = pairing.backbone(network.replace(**recipe.backbone))
        objective = (
            Segmentation(backbone, recipe, CATEGORIES, PARTS) if segments else Classification(backbone, recipe, CLASSES)
        )
    assert isinstance(settings, TrainingSettings)
    # As long as a paper's run, so that it compiles where that would and no schedule runs out.
    return Trainer(objective, settings.replace(batch_size=batch, epochs=10**6), shapes, engine)


def make_step(name: str, batch: int, engine: Engine, changes: Mapping[str, Any]) -> Callable[[], object]:
    """One step of a job, warmed up."""
    engine.start_job(0)
    built = trainer_or_step(name, batch, engine, changes)
    if isinstance(built, Trainer):
        trainer, batches = built, built.endless_batches()
        trainer.warm_up()
        built = lambda: trainer.step(next(batches))  # noqa: E731
    built()
    return built


def bench(
    job: str,
    batch: int | None = None,
    steps: int = 5,
    *,
    device: str | None = None,
    precision: str | None = None,
    compile: str = "auto",
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Clouds a second and peak memory of one job at paper size. A cloud seen in two views counts once."""
    if job not in BENCH_JOBS:
        raise unknown("job", job, BENCH_JOBS)
    batch = BENCH_JOBS[job].batch if batch is None else batch
    least = 1 if BENCH_JOBS[job].work == "features" else 2  # BatchNorm cannot train on one cloud
    if not least <= batch <= MOST_CLOUDS or steps < 1:
        raise HarnessError(f"--batch must be between {least} and {MOST_CLOUDS:,}, and --steps at least 1.")
    engine = Engine.choose(device, precision, compile)
    with engine.configured():
        step = make_step(job, batch, engine, settings or {})
        started = engine.now()
        for _ in range(steps):
            step()
        seconds = engine.now() - started
    return {
        "job": job,
        "batch": batch,
        "device": str(engine.device),
        "threads": torch.get_num_threads(),
        "hardware": engine.hardware(),
        "clouds_per_second": round(batch * steps / seconds, 3),
        "peak_memory_mb": round(engine.peak_memory_mb()),
    }
