"""Fine-tuning on a few shapes of a few classes: 5 and 10 ways by 10 and 20 shots. Each seed is a fold."""

from harness.backbones.recipes import Recipe
from harness.contracts.finetuning import Finetuning
from harness.contracts.folds import Folds, FoldSettings
from harness.contracts.protocol import Task


class FewShotSettings(FoldSettings, Recipe):
    pass


class FewShot(Folds, Finetuning):
    def defaults(self) -> FewShotSettings:
        return FewShotSettings(**self.setup.recipe("few-shot").model_dump(), queries=self.queries())

    def tasks(self, settings: FoldSettings) -> list[Task]:
        return [
            self.task(
                each.setting,
                each.settings,
                each.settings.ways[0] * each.settings.shots[0],
                spread=each.spread,
                fingerprints=each.fingerprints,
                differences=each.differences,
            )
            for each in super().tasks(settings)
        ]
