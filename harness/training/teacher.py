"""A teacher whose weights are an exponential moving average of its student's."""

import copy
import math
from typing import Any, Self

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from harness.settings import FractionRange, TrainingSettings


class TeacherSettings(TrainingSettings):
    ema_decay: FractionRange = (0.9995, 0.99999)
    """The share of the teacher kept after a step, at the start and at the end of its ramp."""
    ema_ramp: float = Field(default=1.0, gt=0, le=1)
    """The share of the run that the ramp takes."""
    ema_steps: NonNegativeInt = 40_500
    """The length of run that `ema_decay` is meant for. A shorter run shortens the teacher's memory in proportion."""

    def decay(self, step: int, steps: int) -> float:
        if step < 2:  # the released code copies the student twice before it averages
            return 0.0
        first, last = self.ema_decay
        decay = first + (last - first) * min(1, step / (self.ema_ramp * steps))
        return max(0, 1 - (1 - decay) * max(1, self.ema_steps / steps))


def cosine_decay(first: float, step: int, steps: int) -> float:
    """BYOL's and DINO's share of the teacher that is kept: from `first` to 1 along a cosine."""
    return 1 - (1 - first) * (1 + math.cos(math.pi * step / steps)) / 2


class Teacher[Student: nn.Module](nn.Module):
    """A moving average of a student. `model` starts as its copy, and runs in evaluation mode.

    With `training_mode` it runs as its student does: with dropout, and with each batch's own BatchNorm statistics.
    """

    def __init__(self, student: Student, training_mode: bool = False) -> None:
        super().__init__()
        self.model, self.training_mode = copy.deepcopy(student).requires_grad_(False), training_mode
        self.train(student.training)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.training_mode)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        with torch.no_grad():
            return self.model(*inputs, **options)

    @torch.no_grad()
    def follow(self, student: Student, decay: float) -> None:
        """Averages parameters and running statistics. Other buffers, such as counters and masks, are copied."""
        ours: list[Tensor] = list(self.model.parameters())
        theirs: list[Tensor] = list(student.parameters())
        for (name, own), followed in zip(self.model.named_buffers(), student.buffers(), strict=True):
            if name.endswith(("running_mean", "running_var")):
                ours.append(own)
                theirs.append(followed)
            else:
                own.copy_(followed)
        torch._foreach_lerp_(ours, theirs, 1 - decay)
