"""A linear SVM on the frozen features of the few-shot folds. Each seed is a fold."""

from pydantic import PositiveFloat

from harness.backbones.recipes import View
from harness.contracts.folds import Folds, FoldSettings
from harness.contracts.protocol import Task, Trial, classified
from harness.runs.records import Outcome
from harness.training.features import extract_features, extraction_seconds
from harness.training.svm import standardise, svm_predictions


class FewShotProbeSettings(FoldSettings, View):
    svm_c: PositiveFloat = 1.0
    """The SVM's C, as in CrossPoint, for features that are standardised by the fold's training shapes."""


class FewShotProbe(Folds):
    def defaults(self) -> FewShotProbeSettings:
        return FewShotProbeSettings(**self.setup.probe_view().model_dump(), queries=self.queries())

    def tasks(self, settings: FoldSettings) -> list[Task]:
        assert isinstance(settings, View)
        self.setup.backbone_settings.override({"points": settings.points}, "few-shot-probe.")
        return super().tasks(settings)

    def evaluate(self, trial: Trial) -> Outcome:
        backbone, settings, fold = trial.weights.build(), trial.task.settings, self.problem(trial)
        features = (extract_features(backbone, settings, split, trial.engine) for split in (fold.train, fold.test))
        train, test = standardise(*features)
        assert fold.train.labels is not None
        predicted = svm_predictions(train, fold.train.labels, test, [settings.svm_c])[0]
        return classified(trial.task.setting, predicted, fold)

    def estimate_seconds(self, trial: Trial) -> float:
        fold = self.problem(trial)
        each = extraction_seconds(trial.weights.build(), trial.task.settings, fold.test, trial.engine)
        return each * (len(fold.train) + len(fold.test))
