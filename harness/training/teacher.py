"""A teacher whose weights are an exponential moving average of its student's."""

import copy
from typing import Generic, Self, TypeVar

import torch
from pydantic import Field, NonNegativeInt
from torch import nn

from harness.settings import FractionRange, TrainingSettings

Student = TypeVar("Student", bound=nn.Module)


class TeacherSettings(TrainingSettings):
    ema_decay: FractionRange = (0.9995, 0.99999)
    """The share of the teacher kept after a step, at the start and at the end of its ramp."""
    ema_ramp: float = Field(default=1.0, gt=0, le=1)
    """The share of the run that the ramp takes."""
    ema_steps: NonNegativeInt = 40_500
    """The run that `ema_decay` is meant for. A shorter run shortens the teacher's memory in proportion."""

    def decay(self, step: int, steps: int) -> float:
        if step < 2:  # the released code copies the student twice before it averages
            return 0.0
        first, last = self.ema_decay
        decay = first + (last - first) * min(1, step / (self.ema_ramp * steps))
        return max(0, 1 - (1 - decay) * max(1, self.ema_steps / steps))


class Teacher(nn.Module, Generic[Student]):
    def __init__(self, student: Student) -> None:
        super().__init__()
        self.model = copy.deepcopy(student).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def follow(self, student: Student, decay: float) -> None:
        torch._foreach_lerp_(list(self.model.parameters()), list(student.parameters()), 1 - decay)
