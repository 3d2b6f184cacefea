"""Optimiser settings and the learning-rate schedule, for pretraining and fine-tuning alike."""

import math
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from harness.settings import Fraction, Settings

# The papers change the rate once an epoch, and none runs fewer epochs than this. A shorter run changes it
# this many times, so that it keeps the schedule's shape and spends no whole epoch at a rate near zero.
LEAST_RATE_CHANGES = 100


class TrainingSettings(Settings):
    epochs: PositiveInt = 100
    batch_size: int = Field(default=32, ge=2)
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    """SGD has momentum 0.9."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    start_lr: NonNegativeFloat = 1e-6
    final_lr: NonNegativeFloat = 1e-6
    warmup: Fraction = 0.0
    """The share of the epochs over which the rate rises."""
    cosine: Literal["after-warmup", "whole-run"] = "after-warmup"
    """The span of the cosine. timm's is the whole run, with the warm-up in place of its start."""
    schedule_offset: int = 0
    """Epochs by which the schedule runs ahead."""
    weight_decay: NonNegativeFloat = 0.05
    decay_vectors: bool = True
    """Whether biases, norms and tokens decay too."""
    clip: NonNegativeFloat = 0.0
    """The largest global gradient norm; 0 is no limit."""

    def rate_at_stage(self, stage: int, stages: int) -> float:
        warmup = round(self.warmup * stages)
        rise, start, span = (
            (warmup, 0, stages - 1) if self.cosine == "whole-run" else (warmup - 1, warmup, stages - warmup)
        )
        if stage < warmup:
            return self.start_lr + (self.lr - self.start_lr) * stage / max(1, rise)
        cosine = math.cos(math.pi * (stage - start) / max(1, span))
        return self.final_lr + (self.lr - self.final_lr) * (1 + cosine) / 2

    def learning_rate(self, step: int, steps: int) -> float:
        stages = max(self.epochs, LEAST_RATE_CHANGES)
        return self.rate_at_stage(max(0, step * stages // steps + self.schedule_offset), stages)
