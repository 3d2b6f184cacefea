"""A checkpoint of any supported layout, as the weights of one of our backbones."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.recipes import View
from harness.backbones.weights import Weights, is_weights_file
from harness.checkpoints.conversion import checked, shapes_of, translated
from harness.checkpoints.layouts import recognise
from harness.checkpoints.reading import RefusedError, check_file, is_safetensors, read_foreign
from harness.differences import Difference
from harness.errors import HarnessError
from harness.settings import assignments
from harness.words import name_a_few

OWN_LAYOUT = "pointssl-bench"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    layout: str
    found: Weights  # with the settings that it was trained with; `weights` applies a user's changes
    left_out: tuple[str, ...]  # the modules that are no part of the backbone
    reset: tuple[str, ...]  # the BatchNorm statistics that held a NaN

    def weights(self, changes: Mapping[str, Any]) -> Weights:
        """The weights to use, with a user's changes to the settings that their shapes do not fix."""
        backbone, source = self.found.backbone, self.found.settings
        try:
            settings = source.override(changes, "backbone.") if changes else source.replace()
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise HarnessError(
                f"{self.path} has an unusual size: {reason}. Give the value it was trained with: --set backbone.KEY=N."
            ) from None
        shapes = shapes_of(backbone, source)
        changed = {key: value for key, value in settings if value != getattr(source, key)}
        for key, value in changed.items():
            if shapes_of(backbone, source.model_copy(update={key: value})) != shapes:
                raise HarnessError(
                    f"backbone.{key}={changes[key]} would change the shapes of the weights. "
                    f"Leave it out: {self.path} has {key}={getattr(source, key)}."
                )
        return replace(self.found, settings=settings, head={})

    def description(self, settings: BackboneSettings) -> list[str]:
        values = ", ".join(assignments(settings.model_dump(mode="json")))
        lines = [
            f"Checkpoint {self.path} ({self.layout}), at its own size.",
            f"  {self.found.backbone.name}: {values}",
            "  To change a setting that the weights do not fix: --set backbone.KEY=VALUE",
        ]
        if self.left_out:
            lines.append(f"  Left out, as no part of the backbone: {name_a_few(self.left_out)}")
        return lines

    def repairs(self) -> list[str]:
        return [f"BatchNorm statistics with NaN were reset: {name_a_few(self.reset)}"] if self.reset else []

    def differences(self) -> list[Difference]:
        made, found = self.found.provenance, [Difference("imported", self.layout, f"imported weights ({self.layout})")]
        if self.layout == OWN_LAYOUT:
            unknown = Difference("pretraining", "unknown", "the file does not say how it was pretrained")
            found += [unknown] if made.differences is None else made.differences
        if made.labelled:
            found.append(Difference("labelled", text="the weights were already trained on labels"))
        return found + [Difference("repaired", text=repair) for repair in self.repairs()]


def _own(path: Path, network: type[nn.Module] | None) -> Checkpoint:
    stored = Weights.load(path, network)
    weights, reset = checked(stored, lambda key: f"backbone.{key}")
    return Checkpoint(path, OWN_LAYOUT, weights, ("head",) if stored.head else (), tuple(reset))


def _foreign(path: Path) -> Checkpoint:
    tensors, stored = read_foreign(path)
    translation = recognise({key: tensor.shape for key, tensor in tensors.items()})
    weights, reset = checked(translated(tensors, translation, stored), translation.their_key)
    unused = (key.removeprefix(translation.prefix) for key in tensors if not translation.our_key(key))
    left_out = tuple(dict.fromkeys(key.partition(".")[0] for key in unused))
    return Checkpoint(path, translation.layout.name, weights, left_out, tuple(reset))


def read_checkpoint(path: str | Path, network: type[nn.Module] | None = None) -> Checkpoint:
    path = Path(path).expanduser()
    try:
        check_file(path)
        return _own(path, network) if is_safetensors(path) and is_weights_file(path) else _foreign(path)
    except RefusedError as error:
        raise HarnessError(f"{path} {error}.") from error
    except OSError as error:
        raise HarnessError(f"Cannot read {path}: {error.strerror or error}.") from error


def _sample_input(view: View, _: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, Any]:
    """Samples a backbone's input as the probe does. As a hook, it leaves the module's class and keys as they are."""
    points = inputs[0] if inputs else options.pop("pos" if "pos" in options else "points")
    if (batch := inputs[1] if inputs[1:] else options.pop("batch", None)) is None:
        return (view.repeatably(points),), options
    clouds = points[batch.argsort(stable=True)].split(batch.bincount().tolist())
    return (torch.cat([view.repeatably(cloud[None]) for cloud in clouds]),), options


def load_backbone(path: str | Path, network: type[nn.Module] | None = None, **settings: Any) -> Backbone:
    """The backbone in a checkpoint of any supported layout, on the CPU and in evaluation mode.

    It maps clouds (B, N, 3), or torch-geometric's `(pos, batch)`, to features, after sampling them as the probe does.
    `settings` change what weights cannot reveal, such as `k=40`.
    `network` is the class of a backbone of your own, where its file is not in ./backbones.
    """
    checkpoint = read_checkpoint(path, network)
    for repair in checkpoint.repairs():
        warnings.warn(f"{checkpoint.path}: {repair}", stacklevel=2)
    weights = checkpoint.weights(settings)
    repeatable = hasattr(weights.settings, "random_start") and "random_start" not in settings
    backbone = weights.build(**{"random_start": False} if repeatable else {}).eval()
    backbone.register_forward_pre_hook(
        partial(_sample_input, backbone.probe_recipe(backbone.settings)), with_kwargs=True
    )
    return backbone
