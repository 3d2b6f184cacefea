"""Holds a method to the contract, at demo size. Each check returns what it saw, or raises with what to fix."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from harness.backbones.base import Backbone
from harness.backbones.weights import Weights, snapshot
from harness.data.catalog import DEMO_PRETRAINING
from harness.data.dataset import Split
from harness.data.demo import demo_dataset
from harness.errors import HarnessError
from harness.execution.overrides import Overrides
from harness.execution.pairings import Pairing
from harness.settings import Preset, TrainingSettings
from harness.training import monitor
from harness.training.engine import Engine
from harness.training.features import extract_features
from harness.training.loop import Trainer
from harness.training.method import Method
from harness.training.pretraining import Pretraining
from harness.training.resume import ResumePoint
from harness.words import name_a_few

GPU_TOLERANCE = 1e-2  # relative
STEPS_TO_SHOW_COLLAPSE = 250
MOST_SECONDS_TO_SHOW_COLLAPSE = 20


def evenly_spaced(split: Split, count: int) -> Split:
    return split[np.linspace(0, len(split) - 1, min(count, len(split))).astype(int)]


class Checks:
    """The checks of one method on one backbone."""

    def __init__(self, pairing: Pairing, folder: Path, engine: Engine) -> None:
        self.pairing, self.folder, self.engine = pairing, folder, engine
        self.method, self.no_changes = pairing.method.load(Method), Overrides({}, [pairing.method.name])
        self.shapes = demo_dataset(DEMO_PRETRAINING)

    def same_weights(self, first: dict[str, torch.Tensor], second: dict[str, torch.Tensor]) -> bool:
        """Whether two sets of weights agree: exactly on the CPU, and roughly on a GPU, whose order of adding varies."""
        a, b = (torch.cat([tensor.flatten().double() for tensor in state.values()]) for state in (first, second))
        return bool((a - b).norm() <= (0 if self.engine.device.type == "cpu" else GPU_TOLERANCE) * a.norm())

    def pretraining(self, batches: int, epochs: int) -> Pretraining:
        settings, _ = self.pairing.settings("demo", self.no_changes)
        network, _ = self.pairing.network("demo", self.no_changes)
        shapes = self.shapes
        if isinstance(settings, TrainingSettings):
            shapes = replace(shapes, train=evenly_spaced(shapes.train, batches * settings.batch_size))
            settings = settings.replace(epochs=epochs, batch_size=min(settings.batch_size, len(shapes.train)))
        return Pretraining(self.method, settings, self.pairing.backbone, network, shapes)

    def start(self, batches: int = 3, epochs: int = 2) -> tuple[Method, Trainer]:
        self.engine.start_job(0)
        pretraining = self.pretraining(batches, epochs)
        method = pretraining.build(self.engine)
        return method, pretraining.trainer(method, self.engine)

    def short_run(self) -> Backbone:
        if not self.pretraining(1, 1).trains:
            self.engine.start_job(0)
            return self.pretraining(1, 1).build(self.engine).scored_backbone()
        method, trainer = self.start()
        list(trainer.epochs("check"))
        return method.scored_backbone()

    @cached_property
    def trained(self) -> Backbone:
        return self.short_run()

    def settings(self) -> str:
        for preset in get_args(Preset):
            self.pairing.settings(preset, self.no_changes)
            self.pairing.network(preset, self.no_changes)
        return "valid under every preset"

    def finite_loss(self) -> str:
        method, trainer = self.start()
        terms = trainer.forward(next(trainer.endless_batches()))
        if bad := [name for name, term in terms.items() if not term.isfinite()]:
            raise HarnessError(f"{', '.join(bad)} is not finite. Look for a log, root or division at zero.")
        if not terms["loss"].requires_grad:
            raise HarnessError("The loss has no gradient. Compute it in `forward`, as `inputs` runs without gradients.")
        terms["loss"].backward()
        if bad := [name for name, p in method.named_parameters() if p.grad is not None and not p.grad.isfinite().all()]:
            raise HarnessError(f"The gradient of {bad[0]} is not finite. Add an epsilon to roots and norms near zero.")
        return f"{terms['loss'].item():.4g} at the first step"

    def gradients(self) -> str:
        method, trainer = self.start()
        for batch in islice(trainer.endless_batches(), 2):
            trainer.backward(batch)
        gradients = {name: parameter.grad for name, parameter in method.backbone.named_parameters()}
        missed = [name for name, gradient in gradients.items() if gradient is None]
        if missed or not any(gradient is not None and gradient.any() for gradient in gradients.values()):
            raise HarnessError(
                f"No gradient reaches {name_a_few(missed or gradients, 4)}, so they would be "
                "scored untrained. Use all of `self.backbone` in `forward`, and look for a `detach` or `no_grad`."
            )
        return f"all {len(gradients)} of the backbone's tensors get one"

    def same_seed(self) -> str:
        if not self.same_weights(snapshot(self.trained), snapshot(self.short_run())):
            raise HarnessError("Two runs of one seed differ. Draw with torch, not with `random` or NumPy.")
        return "two runs give the same weights"

    def save_and_load(self) -> str:
        path, backbone = self.folder / "weights.safetensors", self.pairing.backbone
        Weights.of(self.trained).save(path)
        view, shapes, features = backbone.probe_recipe(self.trained.settings), evenly_spaced(self.shapes.train, 8), []
        for network in (self.trained, Weights.load(path, backbone).build()):
            torch.manual_seed(0)
            features.append(extract_features(network, view, shapes, self.engine))
        if not np.allclose(features[0], features[1], atol=1e-5):
            raise HarnessError(
                "Loaded weights give other features. Keep the backbone's state in parameters or buffers."
            )
        return "loaded weights give the same features"

    def resume(self) -> str:
        expected, path = snapshot(self.trained), self.folder / "resume.pt"
        _, interrupted = self.start()
        halfway = interrupted.steps_per_epoch + 1

        def save_once() -> bool:
            if due := interrupted.step_count == halfway:
                ResumePoint(path, self.engine, interrupted).save()
            return due

        list(interrupted.epochs("check", save_once))
        method, trainer = self.start()
        ResumePoint(path, self.engine, trainer).restore()
        list(trainer.epochs("check"))
        if not self.same_weights(expected, snapshot(method.scored_backbone())):
            raise HarnessError("A resumed run differs. Keep counters and queues in buffers, with `register_buffer`.")
        return "a resumed run equals an unbroken one"

    def no_collapse(self) -> str:
        method, trainer = self.start(batches=STEPS_TO_SHOW_COLLAPSE // 10, epochs=10)
        view = method.backbone.probe_recipe(method.backbone.settings)
        points = view.for_testing(torch.from_numpy(evenly_spaced(self.shapes.train, 200).points).to(self.engine.device))

        def health() -> dict[str, float]:
            # With batch statistics, as a new network's running ones mean nothing yet.
            with trainer.without_trace(), torch.no_grad():
                return monitor.spread_and_rank(method.backbone(points).cpu().numpy())

        before, started = health(), self.engine.now()
        for _ in trainer.epochs("check"):
            if self.engine.now() - started > MOST_SECONDS_TO_SHOW_COLLAPSE:
                break
        after = health()
        spread, rank = (after[name] / max(before[name], 1e-12) for name in ("feature_spread", "effective_rank"))
        seen = f"after {trainer.step_count} steps, spread is {spread:.0%} and effective rank {rank:.0%} of the start's"
        if monitor.has_collapsed(before, after):
            raise HarnessError(
                f"Features collapse: {seen}. Add negatives, a variance term, or a teacher without gradient."
            )
        return seen

    def exhibits(self) -> str:
        self.engine.start_job(0)
        pretraining = self.pretraining(3, 1)
        return ", ".join(pretraining.exhibits(pretraining.build(self.engine), self.engine))

    def all(self) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "settings", self.settings
        checks = [self.same_seed, self.save_and_load]
        if self.pretraining(1, 1).trains:
            checks = [self.finite_loss, self.gradients, *checks, self.resume, self.no_collapse]
        if self.method.exhibits is not Method.exhibits:
            checks.append(self.exhibits)
        yield from ((check.__name__.replace("_", " "), check) for check in checks)
