"""What an evaluation protocol provides, and what it is given."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from harness.backbones.base import Backbone, BackboneSettings, shortened
from harness.backbones.recipes import Purpose, Recipe, View
from harness.backbones.weights import Weights
from harness.data.dataset import Dataset
from harness.differences import Difference
from harness.errors import UnsupportedError
from harness.runs.metrics import Metric, usual_metric
from harness.runs.records import Outcome, Score, Selection
from harness.settings import Preset, Settings
from harness.training.engine import Engine
from harness.training.method import Method
from harness.training.pretraining import Pretraining


@dataclass(frozen=True)
class Setup:
    """What a protocol is told of a run before any job starts."""

    dataset: Dataset
    backbone: type[Backbone]
    backbone_settings: BackboneSettings
    preset: Preset
    seeds: int
    data_folder: Path | None = None
    pretrained: bool = True
    pretraining: Pretraining | None = None  # None for imported weights
    pretrained_here: bool = False  # whether the pretraining has run, or is about to, on this hardware
    recipe_of: type[Method] | None = None  # the method whose paper's recipe was asked for
    validating: bool = False  # whether the dataset's `test` holds its validation shapes

    def recipe(self, purpose: Purpose) -> Recipe:
        benchmark = self.dataset.benchmark
        recipe = self.backbone.recipe(self.backbone_settings, purpose, benchmark, self.preset)
        if self.recipe_of:
            published = self.backbone.recipe(self.backbone_settings, purpose, benchmark, "paper")
            if (own := self.recipe_of.recipe(published, purpose, benchmark)) != published:
                recipe = shortened(own, purpose, self.preset)
        return recipe if self.pretrained else recipe.replace(frozen=0)

    def probe_view(self) -> View:
        """How the backbone's frozen features are taken."""
        return View(**self.backbone.probe_recipe(self.backbone_settings).model_dump(include=set(View.model_fields)))

    def features_vary(self, view: View) -> bool:
        """Whether the seed can change frozen features. A control has a network for each seed."""
        sampled = any(view.is_random(split.points.shape[1]) for split in (self.dataset.train, self.dataset.test))
        return sampled or not self.pretrained or self.backbone_settings.is_random()

    def require_classes(self) -> None:
        dataset = self.dataset
        if dataset.train.labels is None or len(np.unique(dataset.train.labels)) < 2:
            raise UnsupportedError(f"{dataset.name} does not have labelled shapes of two or more classes")
        if not len(dataset.test):
            raise UnsupportedError(f"{dataset.name} has no test shapes")


@dataclass(frozen=True)
class Task:
    """One setting of a protocol. Each of its seeds is a job."""

    setting: str
    settings: Any  # a `Settings` with all that can change the result, and no more
    seeds: int
    spread: str = "seeds"
    after: "Task | None" = None  # start from the weights which that task's first seed returned
    fingerprints: dict[str, str] = field(default_factory=dict)  # of any data besides the dataset
    differences: tuple[Difference | str, ...] = ()


@dataclass(frozen=True)
class Trial:
    """One job. torch is already seeded; splits that methods must share come from `seed` alone."""

    task: Task
    seed: int
    engine: Engine
    starting_weights: Weights | None = None
    parent: Outcome | None = None  # what the pretraining, or the task before, measured
    resume_file: Path | None = None  # for `harness.training.resume.resumable`

    @property
    def weights(self) -> Weights:
        assert self.starting_weights is not None, "this protocol declares that it needs no weights"
        return self.starting_weights


class Protocol:
    """A way to score: data, split, metric and seeds.

    `tasks` raises `UnsupportedError` for a pairing that cannot work.
    """

    datasets: ClassVar[tuple[str, ...]] = ("modelnet40",)
    per_point: ClassVar[bool] = False  # needs the backbone's segmentation variant
    measures_pretraining: ClassVar[bool] = False  # takes no weights or dataset, and depends on the hardware
    keeps_model: ClassVar[bool] = False  # stores the weights that the first seed returns, for `predict`
    metrics: ClassVar[dict[str, Metric]] = {}  # those whose names are not the field's usual ones

    def __init__(self, setup: Setup) -> None:
        self.setup, self.dataset = setup, setup.dataset
        self.left_out: list[str] = []  # `tasks` gives a reason here for each setting that it cannot run

    @classmethod
    def metric(cls, name: str) -> Metric:
        """A metric's unit and direction. A breakdown, such as `miou/car`, has those of what comes before its slash."""
        return cls.metrics.get(name) or cls.metrics.get(name.partition("/")[0]) or usual_metric(name)

    def defaults(self) -> Settings:
        """What `--set PROTOCOL.key=value` can change."""
        return Settings()

    def tasks(self, settings: Any) -> list[Task]:
        self.setup.require_classes()
        return [Task("default", settings, self.setup.seeds)]

    def evaluate(self, trial: Trial) -> Outcome | tuple[Outcome, Weights]:
        """Does one job. Weights that it returns are stored if another task starts from them."""
        raise NotImplementedError

    def estimate_seconds(self, trial: Trial) -> float | None:
        """How long `evaluate` would take, from a short measurement on random weights."""
        return None


def accuracies(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Accuracy in percent: overall, and as the mean over the classes that have test shapes."""
    correct = predictions == labels
    by_class = [correct[labels == label].mean() for label in np.unique(labels)]
    return {"accuracy": 100 * float(correct.mean()), "class_accuracy": 100 * float(np.mean(by_class))}


def scores(setting: str, metrics: dict[str, float], selection: Selection = "last") -> list[Score]:
    return [Score(setting=setting, metric=name, value=value, selection=selection) for name, value in metrics.items()]


def classified(setting: str, predictions: np.ndarray, dataset: Dataset) -> Outcome:
    """The accuracies of predictions for the test shapes, with what tests of significance and figures need."""
    assert dataset.test.labels is not None
    return Outcome(
        scores=scores(setting, accuracies(predictions, dataset.test.labels)),
        per_shape={"labels": dataset.test.labels.tolist(), f"{setting}/last": predictions.tolist()},
        class_names=list(dataset.class_names),
    )
