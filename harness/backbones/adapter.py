"""Makes a backbone of any torch module, torch-geometric's `(pos, batch)` encoders included."""

import copy
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import torch
from pydantic import Field, create_model
from torch import Tensor, nn

from harness.backbones.base import Backbone, BackboneSettings, shortened
from harness.backbones.recipes import Purpose, Recipe
from harness.errors import HarnessError
from harness.settings import Preset

Encoder = nn.Module | Callable[..., nn.Module]
SCALARS = {bool, int, float, str}


def _setting_type(default: Any, annotation: Any = inspect.Parameter.empty) -> Any:
    """An argument's type as a setting. None where `--set` could not spell it, as for a layer's class."""
    if isinstance(default, tuple | list):
        kinds = {_setting_type(item) for item in default}
        kinds -= {int} if float in kinds else set()
        return tuple[kinds.pop(), ...] if len(kinds) == 1 and None not in kinds else None  # type: ignore[misc]
    if type(default) not in {*SCALARS, NoneType}:
        return None
    if get_origin(annotation) is Literal or set(get_args(annotation) or [annotation]) <= {*SCALARS, NoneType}:
        return annotation if default is not None else annotation | None
    return None if default is None else type(default)


def _arguments(encoder: Encoder, name: str) -> dict[str, tuple[Any, Any]]:
    """The type and the default of each of the constructor's arguments that can be a setting."""
    if isinstance(encoder, nn.Module):
        return {}
    found = {}
    for key, argument in inspect.signature(encoder).parameters.items():
        if argument.default is argument.empty and argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL):
            raise HarnessError(f"The encoder {name} needs a default for its argument `{key}`.")
        kind = _setting_type(argument.default, argument.annotation)
        if kind and not (key.startswith("_") or hasattr(BackboneSettings, key)):
            found[key] = kind, argument.default
    return found


def _call(function: Callable[..., Any], points: Tensor, takes_batch: bool) -> Any:
    if not takes_batch:
        return function(points)
    clouds = torch.arange(points.shape[0], device=points.device)[:, None].expand(points.shape[:2])
    return function(points.flatten(0, 1), batch=clouds.flatten())


def _takes_batch(module: nn.Module) -> bool:
    return "batch" in inspect.signature(module.forward).parameters


def _measured_width(module: nn.Module, name: str, points: int) -> int:
    clouds = torch.rand(2, points, 3)
    try:
        features = _call(module.eval(), clouds, _takes_batch(module))
    except (RuntimeError, TypeError, AssertionError) as error:
        raise HarnessError(
            f"The encoder {name} failed on the CPU on clouds of shape {tuple(clouds.shape)}: {error}\n"
            "Channels come last, so transpose them for Conv1d. If it needs a fixed size, give it or as_backbone "
            "an argument `points`. If it runs only on a GPU, set `self.feature_width`, which spares it this pass."
        ) from error
    if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise HarnessError(f"The encoder {name} must return one row of features a cloud. For 2 clouds it gave {found}.")
    return features.shape[1]


def _as_written(value: Any, default: Any) -> Any:
    """The value in its default's containers. Settings hold tuples, but a constructor may count on its lists."""
    return type(default)(_as_written(item, default[0]) for item in value) if isinstance(value, tuple) else value


class _TunedWithAdamW(Backbone):
    """Holds a plain module's fine-tuning recipe. It is not inside `adapted`, so a pretraining's id can leave it out."""

    @classmethod
    def recipe(cls, settings: Any, purpose: Purpose, benchmark: str | None, preset: Preset) -> Recipe:
        """DGCNN's data and loss, but AdamW with warm-up and clipping: DGCNN's SGD would wreck a transformer."""
        adamw = {"optimiser": "adamw", "lr": 1e-3, "final_lr": 1e-6, "weight_decay": 0.05, "decay_vectors": False}
        recipe = super().recipe(settings, purpose, benchmark, "paper")
        return shortened(recipe.replace(**adamw, warmup=0.05, clip=10), purpose, preset)


def adapted(encoder: Encoder, name: str, module: str, points: int | None = None) -> type[Backbone]:
    """The backbone class of an encoder. It will belong to the Python `module`, whose code then identifies its jobs."""
    arguments = _arguments(encoder, name)
    fields: dict[str, Any] = {
        key: (kind, Field(usual, validate_default=True)) for key, (kind, usual) in arguments.items() if key != "points"
    }
    settings_class = create_model("EncoderSettings", __base__=BackboneSettings, **fields)
    points = points or arguments.get("points", (int, None))[1]

    def build(settings: BackboneSettings) -> nn.Module:
        if isinstance(encoder, nn.Module):
            return copy.deepcopy(encoder).cpu()
        return encoder(**{key: _as_written(getattr(settings, key), usual) for key, (_, usual) in arguments.items()})

    @cache
    def feature_width(settings: BackboneSettings) -> int:
        with torch.random.fork_rng([]), torch.device("cpu"), torch.no_grad():
            built = build(settings)
            return getattr(built, "feature_width", None) or _measured_width(built, name, settings.points)

    class Adapted(_TunedWithAdamW):
        def __init__(self, settings: BackboneSettings) -> None:
            super().__init__(settings)
            self.encoder, self.feature_width = build(settings), feature_width(settings)
            self.takes_batch, self.local_width = _takes_batch(self.encoder), getattr(self.encoder, "local_width", None)

        @classmethod
        def defaults(cls, preset: Preset) -> BackboneSettings:
            return settings_class(points=points or super().defaults(preset).points)

        def forward(self, points: Tensor, **options: Any) -> Tensor:
            return _call(partial(self.encoder, **options), points, self.takes_batch)

        def features(self, points: Tensor) -> tuple[Tensor, Tensor]:
            whole, local = _call(self.encoder.features, points, self.takes_batch)  # type: ignore[arg-type]
            return whole, local.unflatten(0, points.shape[:2]) if self.takes_batch else local

    Adapted.name, Adapted.__module__ = name, module
    feature_width(Adapted.defaults("demo"))  # a module that cannot work is refused before any job
    return Adapted


def as_backbone(encoder: Encoder, name: str, points: int | None = None) -> type[Backbone]:
    """Makes a backbone of a module, whose weights are kept, or of a class or function, whose arguments become settings.

    Its `forward` takes clouds (B, N, 3), or `(pos, batch)`, and returns (B, features). `points` is N under every
    preset; without it N follows the preset.
    """
    return adapted(encoder, name, sys._getframe(1).f_globals.get("__name__", "__main__"), points)
