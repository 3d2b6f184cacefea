"""Typed, immutable settings, the `--set key=value` changes to them, and those that all training shares."""

import contextlib
import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, cast, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from harness.errors import HarnessError, unknown

Preset = Literal["demo", "small", "paper"]


def named_preset(name: str) -> Preset:
    if name not in get_args(Preset):
        raise unknown("preset", name, get_args(Preset))
    return cast(Preset, name)


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound must come first")
    return bounds


Fraction = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]
FractionRange = Annotated[tuple[Fraction, Fraction], AfterValidator(_ascending)]
ScaleRange = Annotated[tuple[Annotated[float, Field(gt=0)], float], AfterValidator(_ascending)]


def spelt(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(spelt, value))
    return value if isinstance(value, str) else json.dumps(value, default=str)


def assignments(changes: Mapping[str, Any]) -> list[str]:
    return [f"{key}={spelt(value)}" for key, value in changes.items()]


class Settings(BaseModel):
    """The base of all settings. A field's docstring is its help text in `list`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_validate(self.model_dump() | changes)

    def override(self, changes: Mapping[str, Any], prefix: str = "") -> Self:
        """Applies a user's changes, whose values may be text from the command line."""
        fields = type(self).model_fields
        values = {}
        for key, value in changes.items():
            if key not in fields:
                raise unknown("setting", prefix + key, (prefix + name for name in fields))
            if isinstance(value, str) and get_origin(fields[key].annotation) is tuple:
                value = [item.strip() for item in value.strip("[]()").split(",") if item.strip()]
            elif isinstance(value, str) and get_origin(fields[key].annotation) is Literal:
                value = {spelt(choice): choice for choice in get_args(fields[key].annotation)}.get(value, value)
            elif isinstance(value, str) and value.startswith("{"):
                with contextlib.suppress(ValueError):  # validation names the fault
                    value = json.loads(value)
            values[key] = value
        try:
            return self.replace(**values)
        except ValidationError as error:
            first = error.errors()[0]
            keys = [str(first["loc"][0])] if first["loc"] and first["loc"][0] in changes else list(changes)
            culprit = ", ".join(f"{prefix}{key}={changes[key]}" for key in keys)
            too_few = "it takes more values, separated by commas and, in a --grid, inside [brackets]"
            reason = too_few if first["type"] == "missing" else first["msg"]
            raise HarnessError(f"Bad setting {culprit}: {reason.removeprefix('Value error, ')}.") from None


# The papers change the rate once an epoch, and none runs fewer epochs than this. A shorter run changes it
# this many times, so that it keeps the schedule's shape and spends no whole epoch at a rate near zero.
LEAST_RATE_CHANGES = 100


class TrainingSettings(Settings):
    """The optimiser and its learning-rate schedule, for pretraining and fine-tuning alike."""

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
    cosine: Literal["after-warmup", "whole-run", "one-epoch-more"] = "after-warmup"
    """The span of the cosine. In timm it is the whole run or one epoch more, and the warm-up replaces its start."""
    schedule_offset: int = 0
    """Epochs by which the schedule runs ahead."""
    weight_decay: NonNegativeFloat = 0.05
    decay_vectors: bool = True
    """Whether biases, norms and tokens decay too."""
    clip: NonNegativeFloat = 0.0
    """The largest global gradient norm; 0 is no limit."""

    def steps_per_epoch(self, shapes: int) -> int:
        return shapes // self.batch_size

    def rate_at_stage(self, stage: int, stages: int) -> float:
        warmup = round(self.warmup * stages)
        rise, start, span = {
            "after-warmup": (warmup - 1, warmup, stages - warmup),
            "whole-run": (warmup, 0, stages - 1),
            "one-epoch-more": (warmup, 0, stages),
        }[self.cosine]
        if stage < warmup:
            return self.start_lr + (self.lr - self.start_lr) * stage / max(1, rise)
        cosine = math.cos(math.pi * (stage - start) / max(1, span))
        return self.final_lr + (self.lr - self.final_lr) * (1 + cosine) / 2

    def learning_rate(self, step: int, steps: int) -> float:
        stages = max(self.epochs, LEAST_RATE_CHANGES)
        return self.rate_at_stage(max(0, step * stages // steps + self.schedule_offset), stages)
