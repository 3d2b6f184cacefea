"""Fine-tuning for classification, and voting on ModelNet40."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt

from harness.backbones.recipes import Recipe
from harness.backbones.weights import Weights
from harness.contracts.finetuning import Finetuning
from harness.contracts.protocol import Task, Trial, accuracies, scores
from harness.data.batches import Batches
from harness.progress import progress
from harness.runs.records import Outcome
from harness.training.features import evaluation_batch_size
from harness.training.resume import resumable
from harness.training.supervised import Classification

VOTING_ROUNDS = {"paper": 300, "small": 3, "demo": 3}


class FinetuneSettings(Recipe):
    voting_rounds: NonNegativeInt
    """The `best` reading is the best of these on the test set; `last` is their mean. 0 turns voting off."""
    votes: PositiveInt = 10
    """Forward passes that one round averages."""


class Finetune(Finetuning):
    datasets = ("modelnet40", "scanobjectnn-obj-bg", "scanobjectnn-obj-only", "scanobjectnn-pb-t50-rs")

    def defaults(self) -> FinetuneSettings:
        rounds = VOTING_ROUNDS[self.setup.preset] if self.dataset.benchmark == "modelnet40" else 0
        return FinetuneSettings(**self.setup.recipe("classification").model_dump(), voting_rounds=rounds)

    def tasks(self, settings: FinetuneSettings) -> list[Task]:
        self.setup.require_classes()
        recipe = Recipe(**settings.model_dump(include=set(Recipe.model_fields)))
        tuning = self.task("no-voting", recipe, len(self.dataset.train))
        if not settings.voting_rounds:
            return [tuning]
        if not (settings.augmented_votes or self.setup.backbone_settings.replace(**settings.backbone).is_random()):
            self.left_out.append("voting changes nothing, as this backbone's forward pass is not random")
            return [tuning]
        return [tuning, Task("voting", settings, self.setup.seeds, spread="voting seeds", after=tuning)]

    def evaluate(self, trial: Trial) -> Outcome | tuple[Outcome, Weights]:
        return self._vote(trial) if trial.task.after else super().evaluate(trial)

    def _voter(self, trial: Trial) -> Classification:
        model = self.model(trial.weights, trial.task.settings, self.dataset)
        assert isinstance(model, Classification)
        return model.to(trial.engine.device).eval()

    @torch.no_grad()
    def _round(self, model: Classification, test: Batches, trial: Trial) -> torch.Tensor:
        """In float32. Unless votes are augmented, they differ only in the backbone's own draws."""
        predictions, recipe, count = [], model.recipe, trial.task.settings.votes
        for batch in test.in_order(evaluation_batch_size(recipe, trial.engine)):
            if recipe.augmented_votes:
                votes = [model.logits(recipe.for_training(batch.points, voting=True)) for _ in range(count)]
            else:
                points = recipe.for_testing(batch.points)
                votes = [model.logits(points).softmax(1) for _ in range(count)]
            predictions.append(torch.stack(votes).mean(0).argmax(1))
        return torch.cat(predictions).cpu()

    def _vote(self, trial: Trial) -> Outcome:
        """Votes with the last epoch of the first seed, so that no choice on the test set enters the mean round."""
        model, labels = self._voter(trial), self.dataset.test.labels
        assert labels is not None
        model.head.load_state_dict(trial.weights.head)
        test, planned = Batches(self.dataset.test, trial.engine.device), trial.task.settings.voting_rounds
        with resumable(trial.resume_file, trial.engine) as resume:
            done = resume.notes.setdefault("rounds", [])
            with progress("voting", planned - len(done)) as advance:
                while len(done) < planned:
                    resume.reached()
                    done.append(self._round(model, test, trial))
                    advance()
        rounds = [predicted.numpy() for predicted in done]
        metrics = [accuracies(predicted, labels) for predicted in rounds]
        curve = [reading["accuracy"] for reading in metrics]
        best = int(np.argmax(curve))
        mean = {name: float(np.mean([reading[name] for reading in metrics])) for name in metrics[0]}
        return Outcome(
            scores=scores("voting", metrics[best], "best") + scores("voting", mean, "last"),
            curves={"test/voting": curve},
            class_names=list(self.dataset.class_names),
            per_shape={
                "labels": labels.tolist(),
                "voting/best": rounds[best].tolist(),
                "voting/last": rounds[-1].tolist(),
            },
        )

    def estimate_seconds(self, trial: Trial) -> float | None:
        if not trial.task.after:
            return super().estimate_seconds(trial)
        model, engine = self._voter(trial), trial.engine
        sample = Batches(self.dataset.test[: evaluation_batch_size(model.recipe, engine)], engine.device)
        started = engine.now()
        self._round(model, sample, trial)
        return (engine.now() - started) * len(self.dataset.test) / len(sample) * trial.task.settings.voting_rounds
