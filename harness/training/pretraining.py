"""One method on one backbone and one set of shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.weights import Weights
from harness.data.batches import Batches
from harness.data.dataset import Dataset
from harness.exhibits import Exhibit
from harness.plugins.discovery import own_traceback
from harness.progress import console
from harness.runs.records import ON_BUSY_CORES, Outcome
from harness.settings import Settings, TrainingSettings
from harness.training import monitor
from harness.training.engine import Engine, watch_for_crowding
from harness.training.loop import Log, Trainer
from harness.training.method import Method
from harness.training.resume import resumable
from harness.training.spread import SpreadTrainer

PREVIEW_BATCH = 64


@dataclass(frozen=True)
class Pretraining:
    """A method, a backbone and the shapes to train them on."""

    method: type[Method]
    settings: Settings
    backbone: type[Backbone]
    backbone_settings: BackboneSettings
    dataset: Dataset
    start: tuple[type[Method], Settings] | None = None  # for a control, the method whose initialisation it copies

    @property
    def trains(self) -> bool:
        return isinstance(self.settings, TrainingSettings)

    def _probe_batches(self, engine: Engine) -> Iterator[Tensor]:
        view, shapes = self.backbone.probe_recipe(self.backbone_settings), self.dataset.train
        for batch in Batches(shapes, engine.device).shuffled(min(PREVIEW_BATCH, len(shapes))):
            yield view.for_testing(batch.points)

    def build(self, engine: Engine) -> Method:
        backbone = self.backbone(self.backbone_settings)
        if self.start:
            self.start[0](backbone, self.start[1])
        method = self.method(backbone, self.settings).to(engine.device)
        method.shape_count = len(self.dataset.train)
        method.before_training(self._probe_batches(engine))
        return method

    @torch.no_grad()
    def exhibits(self, method: Method, engine: Engine) -> dict[str, Exhibit]:
        return Outcome(exhibits=method.eval().exhibits(self._probe_batches(engine))).exhibits

    def trainer(self, method: Method, engine: Engine) -> Trainer:
        assert isinstance(self.settings, TrainingSettings)
        return (SpreadTrainer if engine.ranks > 1 else Trainer)(method, self.settings, self.dataset.train, engine)

    @contextmanager
    def _training(self, method: Method, engine: Engine) -> Iterator[Trainer]:
        trainer = self.trainer(method, engine)
        try:
            yield trainer
        finally:
            if trainer.recorded_mb and engine.works():
                torch.compiler.reset()  # its CUDA graphs would keep a step's memory from all later jobs

    def run(self, engine: Engine, resume_file: Path | None = None, log: Log | None = None) -> tuple[Outcome, Weights]:
        """Pretrains, and gives the last epoch's weights, never the best."""
        method = self.build(engine)
        if not self.trains:
            return Outcome(), Weights.of(method.scored_backbone())
        with self._training(method, engine) as trainer:
            start = monitor.first_reading(method.scored_backbone(), self.dataset.train, engine, log)
            times, curves, trainer.log = trainer.warm_up(), trainer.curves, log
            with resumable(resume_file, engine, trainer) as resume:
                was_crowded, is_crowded = resume.notes.get("crowded"), watch_for_crowding()
                for epoch in trainer.epochs("pretraining", resume.reached):
                    resume.notes.setdefault("peak_memory_mb", trainer.peak_memory_mb())  # before a probe can raise it
                    resume.notes["crowded"] = was_crowded or is_crowded()
                    if log:
                        latest = {name: curve[-1] for name, curve in curves.items() if not name.startswith("monitor/")}
                        log(latest, epoch + 1)
                    if monitor.is_due(epoch, trainer.settings.epochs):
                        monitor.record_health(method.scored_backbone(), self.dataset.train, engine, curves, log)
                        monitor.warn(start, curves, trainer.step_count, at_end=epoch + 1 == trainer.settings.epochs)
        if resume.notes.get("crowded"):
            trainer.timed_on = ""
        times["probe_seconds"] = sum(curves["monitor/seconds"])
        outcome = _timing(trainer, sum(curves["seconds"]), resume.notes["peak_memory_mb"], times)
        outcome.curves = dict(curves)
        weights = Weights.of(method.scored_backbone())
        try:
            outcome.exhibits = self.exhibits(method, engine)
        except Exception as error:  # a picture is not worth a pretraining
            console.print(f"  The method's figures are left out, as `exhibits` failed:\n{own_traceback(error)}")
        return outcome, weights

    def project(self, engine: Engine, least_steps: int, least_seconds: float) -> Outcome:
        """The timing of a whole run, from a few of its steps."""
        with self._training(self.build(engine), engine) as trainer:
            times, is_crowded = trainer.warm_up(), watch_for_crowding()
            seconds = trainer.seconds_per_step(least_steps, least_seconds) * trainer.steps
            if trainer.timed_on and is_crowded():
                trainer.timed_on += ON_BUSY_CORES
                console.print("  Other work kept the cores busy. Repeat the command on an idle machine to time again.")
            return _timing(trainer, seconds, trainer.peak_memory_mb(), times)

    def estimate_seconds(self, engine: Engine) -> float:
        """How long `run` would take. A control's time is all in `before_training`."""
        started = engine.now()
        method = self.build(engine)
        seconds = engine.now() - started
        if not self.trains:
            return seconds
        with self._training(method, engine) as trainer:
            seconds += sum(trainer.warm_up().values()) + trainer.seconds_per_step(2, 1) * trainer.steps
        checks = 1.5 + min(monitor.CHECKS_PER_RUN, trainer.settings.epochs)  # the first reading also calibrates
        return seconds + checks * monitor.health_seconds(method.scored_backbone(), self.dataset.train, engine)


def _timing(trainer: Trainer, seconds: float, peak_memory_mb: float, times: dict[str, float]) -> Outcome:
    rate = trainer.steps * trainer.settings.batch_size / seconds
    costs = {"pretrain_seconds": seconds, "clouds_per_second": rate, "peak_memory_mb": peak_memory_mb}
    return Outcome(details={**costs, **times, **trainer.acceleration}, timed_on=trainer.timed_on)
