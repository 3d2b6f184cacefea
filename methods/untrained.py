"""The control: random weights, with BatchNorm statistics set on the training shapes.

With its initial statistics a random network scores near chance, and any pretraining would look like a large gain.
"""

from collections.abc import Iterator

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from harness import Method, Preset, Settings


class UntrainedSettings(Settings):
    calibration_shapes: PositiveInt = 1280


class Untrained(Method):
    default_backbone = None
    pretrain_data = None
    pretrained = False

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> UntrainedSettings:
        return UntrainedSettings()

    @torch.no_grad()
    def before_training(self, clouds: Iterator[Tensor]) -> None:
        norms = [
            module for module in self.backbone.train().modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)
        ]
        seen = 0
        for batch in clouds:
            seen += len(batch)
            for norm in norms:
                norm.momentum = len(batch) / seen  # a running mean that forgets the initial values
            self.backbone(batch)
            if seen >= self.settings.calibration_shapes:
                break
