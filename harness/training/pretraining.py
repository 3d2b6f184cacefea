"""One method on one backbone and one set of shapes."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from harness.contracts.backbone import Backbone, BackboneSettings
from harness.contracts.method import Method
from harness.data.batches import Batches
from harness.data.dataset import Dataset
from harness.progress import console
from harness.runs.records import Outcome
from harness.settings import Settings
from harness.training import monitor
from harness.training.engine import Engine
from harness.training.loop import Trainer
from harness.training.settings import TrainingSettings
from harness.training.weights import Weights

PREVIEW_BATCH = 64


@dataclass(frozen=True)
class Pretraining:
    method: type[Method]
    settings: Settings
    backbone: type[Backbone]
    backbone_settings: BackboneSettings
    dataset: Dataset

    @property
    def trains(self) -> bool:
        return isinstance(self.settings, TrainingSettings)

    def build(self, engine: Engine) -> Method:
        method = self.method(self.backbone(self.backbone_settings), self.settings).to(engine.device)
        view, shapes = self.backbone.probe_recipe(self.backbone_settings), self.dataset.train

        def clouds() -> Iterator[Tensor]:
            for batch in Batches(shapes, engine.device).shuffled(min(PREVIEW_BATCH, len(shapes))):
                yield view.for_testing(batch.points)

        method.before_training(clouds())
        return method

    def trainer(self, method: Method, engine: Engine) -> Trainer:
        assert isinstance(self.settings, TrainingSettings)
        return Trainer(method, self.settings, self.dataset.train, engine)

    def run(self, engine: Engine) -> tuple[Outcome, Weights]:
        """The last epoch's weights, never the best."""
        method = self.build(engine)
        if not self.trains:
            return Outcome(), Weights.of(method.backbone)
        trainer = self.trainer(method, engine)
        times = trainer.warm_up() | {"probe_seconds": 0.0}
        peak_memory = None
        for epoch in trainer.epochs("pretraining"):
            peak_memory = peak_memory or engine.peak_memory_mb()  # before any probe can raise it
            if monitor.is_due(epoch, trainer.settings.epochs):
                started = engine.now()
                readings = monitor.health(method.backbone, self.dataset.train, engine)
                for name, value in {"epoch": epoch + 1, **readings}.items():
                    trainer.curves[f"monitor/{name}"].append(value)
                times["probe_seconds"] += engine.now() - started
                shown = {"loss": trainer.curves["loss"][-1], **readings}
                console.print(
                    f"  epoch {epoch + 1}: " + ", ".join(f"{k.replace('_', ' ')} {v:.4g}" for k, v in shown.items())
                )
        details = _timing(trainer, sum(trainer.curves["seconds"]), peak_memory or 0) | times
        return Outcome(curves=trainer.curves, details=dict(details)), Weights.of(method.backbone)

    def project(self, engine: Engine, least_steps: int, least_seconds: float) -> dict[str, float]:
        """The timing of a whole run, from a few of its steps."""
        trainer = self.trainer(self.build(engine), engine)
        times = trainer.warm_up()
        seconds = trainer.seconds_per_step(least_steps, least_seconds) * trainer.steps
        return _timing(trainer, seconds, engine.peak_memory_mb()) | times


def _timing(trainer: Trainer, seconds: float, peak_memory_mb: float) -> dict[str, float]:
    rate = trainer.steps * trainer.settings.batch_size / seconds
    return {"pretrain_seconds": seconds, "clouds_per_second": rate, "peak_memory_mb": peak_memory_mb}
