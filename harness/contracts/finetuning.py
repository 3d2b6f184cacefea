"""The base of protocols that fine-tune, test after every epoch, and read both the best epoch and the last."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from harness.backbones.recipes import Recipe
from harness.backbones.weights import Labels, Provenance, Weights, snapshot
from harness.contracts.protocol import Protocol, Task, Trial, accuracies, scores
from harness.data.batches import Batches
from harness.data.dataset import Dataset, Split
from harness.differences import Difference
from harness.errors import DivergedError
from harness.exhibits import Exhibit
from harness.runs.records import Outcome
from harness.training.compiling import Compiled
from harness.training.engine import Engine
from harness.training.features import evaluation_batch_size
from harness.training.loop import Trainer
from harness.training.resume import resumable
from harness.training.supervised import Classification, Segmentation, Supervised

Percent = Annotated[float, Field(gt=0, le=100)]


@dataclass(frozen=True)
class Reading:
    """One test pass. The first metric is the one by which the best epoch is chosen."""

    metrics: dict[str, float]
    per_shape: np.ndarray

    @property
    def headline(self) -> float:
        return float(next(iter(self.metrics.values())))


def labelled_subset(labels: np.ndarray, percent: float, seed: int) -> np.ndarray:
    """One shape of each class, then any others. A seed's subsets are nested, and the same for every method."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    firsts = np.unique(labels[shuffled], return_index=True)[1]
    ranked = np.concatenate([shuffled[firsts], np.delete(shuffled, firsts)])
    return np.sort(ranked[: max(len(firsts), round(percent / 100 * len(labels)))])


def labelled_count(dataset: Dataset, percent: float) -> int:
    assert dataset.train.labels is not None
    return len(labelled_subset(dataset.train.labels, percent, seed=0))


def with_few_labels(dataset: Dataset, percent: float, seed: int) -> Dataset:
    assert dataset.train.labels is not None
    if percent == 100:
        return dataset
    return replace(dataset, train=dataset.train[labelled_subset(dataset.train.labels, percent, seed)])


def test_logits(model: Supervised, batches: Batches, engine: Engine) -> Iterator[tuple[Tensor, Tensor]]:
    """Logits and targets, batch by batch."""
    model.eval()
    finite = torch.ones((), dtype=torch.bool, device=engine.device)
    batch_size = evaluation_batch_size(model.recipe, engine)
    for batch in batches.in_order(batch_size):
        with torch.no_grad():
            *inputs, targets = model.prepare(batch)
            with engine.autocast():
                compiled = model.compiled_logits if len(targets) == batch_size else None  # one size, so one graph
                logits = compiled.attempt(partial(compiled, *inputs)) if compiled else model.logits(*inputs)
        finite &= logits.sum(dtype=torch.float32).isfinite()
        yield logits, targets
    if not finite:
        raise DivergedError("Training diverged: the model's test outputs are not finite. Try a lower lr.")


def _tuned_weights(model: Supervised, data: Dataset) -> Weights:
    recipe = Recipe(**model.recipe.model_dump(include=set(Recipe.model_fields)))
    fields: dict[str, Any] = {"recipe": recipe, "class_names": data.class_names, "up_axis": data.up_axis}
    if isinstance(model, Segmentation):
        fields |= {"category_parts": data.category_parts, "part_labels": data.part_labels}
    labels = Labels.model_validate(fields)
    head = {key: value for key, value in snapshot(model.head_module).items() if not key.startswith("backbone.")}
    return replace(Weights.of(model.tuned_backbone), head=head, provenance=Provenance(labelled=True, labels=labels))


class Finetuning(Protocol):
    """A protocol that fine-tunes. It classifies, unless a subclass replaces `model` and `read`."""

    def task(self, setting: str, recipe: Recipe, shapes: int, **more: Any) -> Task:
        """A task that trains on `shapes` shapes, all in one batch if they are fewer than the recipe's."""
        self.setup.backbone_settings.override(recipe.backbone, "backbone.")  # fails now, not after pretraining
        if shapes < recipe.batch_size:
            more["differences"] = (
                *more.get("differences", ()),
                Difference("batch", str(shapes), f"one batch of all {shapes} training shapes"),
            )
        return Task(setting, recipe.replace(batch_size=min(recipe.batch_size, shapes)), self.setup.seeds, **more)

    def problem(self, trial: Trial) -> Dataset:
        """The shapes that this job trains and tests on."""
        return self.dataset

    def model(self, weights: Weights, recipe: Recipe, problem: Dataset) -> Supervised:
        return Classification(weights.build(**recipe.backbone), recipe, len(problem.class_names))

    def read(self, model: Supervised, batches: Batches, trial: Trial) -> dict[str, Reading]:
        """The readings of one test pass, by the setting that each is reported under."""
        predictions = torch.cat([logits.argmax(1) for logits, _ in test_logits(model, batches, trial.engine)])
        assert batches.split.labels is not None
        predicted = predictions.cpu().numpy()
        return {trial.task.setting: Reading(accuracies(predicted, batches.split.labels), predicted)}

    def test_sets(self, trial: Trial) -> Iterator[tuple[str, Split]]:
        """Further test sets, each with the setting to report it under. Only the last epoch meets them."""
        yield from ()

    def finish(self, model: Supervised, trial: Trial, outcome: Outcome) -> None:
        """Adds what is measured once, after the last epoch."""
        for name, shapes in self.test_sets(trial):
            renamed = replace(trial, task=replace(trial.task, setting=name))
            for setting, reading in self.read(model, Batches(shapes, trial.engine.device), renamed).items():
                outcome.scores += scores(setting, reading.metrics)
                # Tests of significance would compare classes with the first test set's labels, so store right or wrong.
                classes = reading.per_shape.dtype.kind != "f"
                shares = (reading.per_shape == shapes.labels).astype(float) if classes else reading.per_shape
                outcome.per_shape[f"{setting}/last"] = shares.tolist()

    def exhibits(self, model: Supervised, trial: Trial) -> dict[str, Exhibit]:
        """Figures of the first seed's last epoch."""
        return {}

    def keeps_best_epoch(self, trial: Trial) -> bool:
        """Whether the returned weights are to hold the best epoch's beside the last's."""
        return False

    def _start(self, trial: Trial) -> tuple[Supervised, Trainer, Dataset]:
        problem, recipe = self.problem(trial), trial.task.settings
        model = self.model(trial.weights, recipe, problem)
        return model, Trainer(model, recipe, problem.train, trial.engine, trial.task.seeds), problem

    def evaluate(self, trial: Trial) -> Outcome | tuple[Outcome, Weights]:
        model, trainer, problem = self._start(trial)
        if trainer.compiles:
            trainer.warm_up()
            model.compiled_logits = Compiled(model.logits, trial.engine) if trainer.compiled == "yes" else None
        else:
            trainer.check_memory()
        test = Batches(problem.test, trial.engine.device)
        with resumable(trial.resume_file, trial.engine, trainer) as resume:
            chosen = resume.notes.setdefault("chosen", {})  # by setting and selection: metrics, and each shape's result
            for _ in trainer.epochs(trial.task.setting or "fine-tuning", resume.reached):
                for setting, reading in self.read(model, test, trial).items():
                    curve, metrics = trainer.curves[f"test/{setting}"], reading.metrics
                    # NumPy's scalars could be restored only by unpickling code.
                    kept = {name: float(value) for name, value in metrics.items()}, reading.per_shape.tolist()
                    sign = {"higher": 1, "lower": -1, None: 0}[self.metric(next(iter(metrics))).better]
                    if sign and all(sign * reading.headline > sign * earlier for earlier in curve):
                        chosen[setting] = {"best": kept}
                        resume.notes["best_epoch"] = snapshot(model) if self.keeps_best_epoch(trial) else {}
                    chosen.setdefault(setting, {})["last"] = kept
                    curve.append(reading.headline)
                    for name in list(metrics)[1:] if model.recipe.best_epoch == "each-metric" else ():
                        trainer.curves[f"{setting}/{name}"].append(float(metrics[name]))
        assert problem.test.labels is not None
        outcome = Outcome(curves=trainer.curves, per_shape={"labels": problem.test.labels.tolist()})
        outcome.details |= trainer.acceleration
        outcome.class_names = list(problem.class_names)
        outcome.exhibits = self.exhibits(model, trial) if trial.seed == 0 else {}
        self.finish(model, trial, outcome)
        for setting, readings in chosen.items():
            for selection, (metrics, per_shape) in readings.items():
                if selection == "best":
                    curves = {name: trainer.curves.get(f"{setting}/{name}") for name in metrics}
                    peak = {name: min if self.metric(name).better == "lower" else max for name in metrics}
                    # A new dict, as `last` holds the same one when the last epoch is the best.
                    metrics = metrics | {name: peak[name](curve) for name, curve in curves.items() if curve}
                outcome.scores += scores(setting, metrics, selection)
                outcome.per_shape[f"{setting}/{selection}"] = per_shape
        if not isinstance(model, Classification | Segmentation):
            return outcome
        return outcome, replace(_tuned_weights(model, problem), best_epoch=resume.notes.get("best_epoch", {}))

    def estimate_seconds(self, trial: Trial) -> float | None:
        model, trainer, problem = self._start(trial)
        recipe, engine = model.recipe, trial.engine
        frozen_epochs = round(recipe.frozen * recipe.epochs)
        seconds = 0.0
        for first_epoch, epochs in ((0, frozen_epochs), (frozen_epochs, recipe.epochs - frozen_epochs)):
            if epochs:
                model.before_epoch(first_epoch)
                seconds += epochs * trainer.steps_per_epoch * trainer.seconds_per_step(2, 0.3)
        sample = Batches(problem.test[: evaluation_batch_size(recipe, engine)], engine.device)
        self.read(model, sample, trial)  # loads the kernels
        started = engine.now()
        self.read(model, sample, trial)
        return seconds + (engine.now() - started) * len(problem.test) / len(sample) * recipe.epochs
