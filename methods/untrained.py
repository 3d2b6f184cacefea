"""The control: random weights, with BatchNorm statistics set on the training shapes.

With its initial statistics a random network scores near chance, and any pretraining would look like a large gain.
"""

from collections.abc import Iterator

from pydantic import PositiveInt
from torch import Tensor

from harness import Method, Preset, Settings
from harness.training.features import calibrate


class UntrainedSettings(Settings):
    calibration_shapes: PositiveInt = 1280


class Untrained(Method):
    default_backbone = None
    pretrain_data = None
    pretrained = False

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> UntrainedSettings:
        return UntrainedSettings()

    def before_training(self, clouds: Iterator[Tensor]) -> None:
        calibrate(self.backbone, clouds, self.settings.calibration_shapes)
