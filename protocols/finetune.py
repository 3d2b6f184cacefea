"""Fine-tuning for classification, and voting on ModelNet40."""

from functools import partial

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt

from harness.backbones.recipes import Recipe
from harness.backbones.weights import Weights
from harness.contracts.finetuning import Finetuning
from harness.contracts.protocol import Task, Trial, accuracies, scores
from harness.data.batches import Batches
from harness.errors import HarnessError
from harness.progress import progress
from harness.runs.records import Outcome
from harness.training.features import evaluation_batch_size
from harness.training.resume import ResumePoint, resumable
from harness.training.supervised import Classification
from harness.training.voting import MOST_ROUNDS, expected_passes, pooled_rounds

VOTING_ROUNDS = {"paper": 300, "small": 3, "demo": 3}


class FinetuneSettings(Recipe):
    voting_rounds: NonNegativeInt
    """`best` is the best epoch's best round on the test set, and `last` the last epoch's mean. 0 turns voting off."""
    votes: PositiveInt = 10
    """Forward passes that one round averages."""


class Finetune(Finetuning):
    datasets = ("modelnet40", "scanobjectnn-obj-bg", "scanobjectnn-obj-only", "scanobjectnn-pb-t50-rs")
    keeps_model = True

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

    def keeps_best_epoch(self, trial: Trial) -> bool:
        return trial.seed == 0

    def evaluate(self, trial: Trial) -> Outcome | tuple[Outcome, Weights]:
        return self._vote(trial) if trial.task.after else super().evaluate(trial)

    def _voter(self, trial: Trial) -> Classification:
        model = self.model(trial.weights, trial.task.settings, self.dataset)
        assert isinstance(model, Classification)
        return model.to(trial.engine.device).eval()

    @torch.no_grad()
    def _round(
        self, model: Classification, test: Batches, trial: Trial, shapes: torch.Tensor, count: int
    ) -> torch.Tensor:
        """The mean of `count` votes, in float32. Unless augmented, they differ only in the backbone's draws."""
        means, recipe = [], model.recipe
        for batch in map(test.take, shapes.split(evaluation_batch_size(recipe, trial.engine))):
            if recipe.augmented_votes:
                votes = [model.logits(recipe.for_training(batch.points, voting=True)) for _ in range(count)]
            else:
                points = recipe.for_testing(batch.points)
                votes = [model.logits(points).softmax(1) for _ in range(count)]
            means.append(torch.stack(votes).mean(0))
        return torch.cat(means).cpu()

    def _rounds(self, model: Classification, trial: Trial, selection: str, resume: ResumePoint) -> np.ndarray:
        """Each round's predictions. A resumed job replays its saved votes, in order, before it casts more."""
        settings, test = trial.task.settings, Batches(self.dataset.test, trial.engine.device)
        cast = resume.notes.setdefault(selection, [])
        earlier = iter(list(cast))
        expected = expected_passes(settings.voting_rounds, settings.votes, MOST_ROUNDS[selection])
        with progress(f"voting, {selection} epoch", round(expected * len(test))) as advance:

            def vote(shapes: torch.Tensor, count: int) -> torch.Tensor:
                if (outputs := next(earlier, None)) is None:
                    resume.reached()
                    cast.append(outputs := self._round(model, test, trial, shapes, count))
                resume.notes["passes"] += len(shapes) * count
                advance(len(shapes) * count)
                return outputs

            labels, sizes = torch.tensor(test.split.labels), (settings.voting_rounds, settings.votes)
            return pooled_rounds(vote, labels, *sizes, MOST_ROUNDS[selection], trial.seed).numpy()

    def _vote(self, trial: Trial) -> Outcome:
        """Votes with the first seed's model. No choice on the test set enters `last`."""
        model, labels = self._voter(trial), self.dataset.test.labels
        assert labels is not None
        if not trial.weights.best_epoch:
            raise HarnessError("Its model was kept from version 0.1.0, without the best epoch. `rm` it and run again.")
        model.head.load_state_dict(trial.weights.head)
        with resumable(trial.resume_file, trial.engine) as resume:
            resume.notes["passes"] = 0
            last = self._rounds(model, trial, "last", resume)
            model.load_state_dict(trial.weights.best_epoch)
            best = self._rounds(model, trial, "best", resume)
        readings = [accuracies(predicted, labels) for predicted in last]
        mean = {name: float(np.mean([reading[name] for reading in readings])) for name in readings[0]}
        best_curve = 100 * (best == labels).mean(1)
        winner = best[best_curve.argmax()]
        return Outcome(
            scores=scores("voting", accuracies(winner, labels), "best") + scores("voting", mean, "last"),
            curves={
                "test/voting": [each["accuracy"] for each in readings],
                "test/voting/best-epoch": best_curve.tolist(),
            },
            class_names=list(self.dataset.class_names),
            per_shape={"labels": labels.tolist(), "voting/best": winner.tolist(), "voting/last": last[-1].tolist()},
            details={"passes": resume.notes["passes"]},
        )

    def estimate_seconds(self, trial: Trial) -> float | None:
        if not trial.task.after:
            return super().estimate_seconds(trial)
        model, engine, settings = self._voter(trial), trial.engine, trial.task.settings
        sample = Batches(self.dataset.test[: evaluation_batch_size(model.recipe, engine)], engine.device)
        vote = partial(self._round, model, sample, trial, torch.arange(len(sample)))
        vote(1)  # loads the kernels
        started = engine.now()
        vote(2)
        passes = sum(expected_passes(settings.voting_rounds, settings.votes, most) for most in MOST_ROUNDS.values())
        return (engine.now() - started) / 2 / len(sample) * passes * len(self.dataset.test)
