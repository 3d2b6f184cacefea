"""A backbone's weights with its settings, in memory and as a safetensors file."""

import ast
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from harness.backbones.adapter import adapted
from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.recipes import Recipe
from harness.differences import Difference
from harness.errors import HarnessError
from harness.files import write_atomically
from harness.plugins.discovery import Plugin, PluginError, discover, is_named_like, own_traceback
from harness.plugins.loading import source

FORMAT_VERSION = 1
DAMAGE = (safetensors.SafetensorError, KeyError, ValueError, TypeError)


class Labels(BaseModel, frozen=True):
    """What a fine-tuned model predicts, and how it is fed."""

    recipe: Recipe
    class_names: tuple[str, ...]
    category_parts: tuple[tuple[int, ...], ...] = ()  # empty for a classifier
    part_labels: tuple[int, ...] = ()
    up_axis: str | None = None  # of the user's files that it was trained on


class Provenance(BaseModel, frozen=True):
    """What a weights file says of itself once it has left its results folder."""

    method: str = ""
    pretrain_data: str = "unknown"
    pretrained: bool = True
    labelled: bool = False  # whether labels have trained the backbone
    differences: list[Difference] | None = None  # of its pretraining from the paper's; None where they are unknown
    labels: Labels | None = None


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {key: value.detach().cpu().contiguous().clone() for key, value in model.state_dict().items()}


def checksum(tensors: dict[str, Tensor]) -> str:
    total = 0
    for key in sorted(tensors):
        total = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def _plain_network(plugin: Plugin) -> type:
    """The file's class that is named like it, or else the only one that the others do not use."""
    members = vars(module := plugin.module()).values()
    classes = {cls for cls in members if isinstance(cls, type) and issubclass(cls, nn.Module)}
    classes = {cls for cls in classes if cls.__module__ == module.__name__}
    nodes = [node for node in ast.parse(source(plugin.path)).body if isinstance(node, ast.ClassDef)]
    used = {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name) and each.id != node.name}
    found = [cls for cls in classes if is_named_like(plugin.path, cls.__name__)]
    if len(found := found or [cls for cls in classes if cls.__name__ not in used]) != 1:
        wanted = plugin.name.title().replace("-", "")
        raise PluginError(f"{plugin.path} does not have just one network. Name the backbone's class {wanted}.")
    return found[0]


@lru_cache(64)
def _adapted_once(network: Any, name: str) -> type[Backbone]:
    try:
        return adapted(network, name, network.__module__)
    except Exception as error:
        reason = str(error) if isinstance(error, HarnessError) else own_traceback(error)
        raise PluginError(f"The backbone {name} cannot be built:\n{reason}") from error


def backbone_in(plugin: Plugin) -> type[Backbone]:
    """The backbone that a file defines, adapted if it is a plain module, or the one that its method brings."""
    if plugin.kind == "method":
        brought = (getattr(cls, "default_backbone", None) for cls in plugin.classes(nn.Module))
        return next((each for each in brought if isinstance(each, type)), None) or plugin.load(Backbone)
    if not plugin.classes(Backbone):
        return _adapted_once(_plain_network(plugin), plugin.name)
    backbone = plugin.load(Backbone)
    backbone.name = plugin.name  # a subclass must not pass for its base
    return backbone


def backbone_plugin(name: str, method: str) -> Plugin:
    """The plug-in that defines a stored backbone, from those already here: a file never decides which code runs."""
    if plugin := discover("backbone").get(name):
        return plugin
    if (plugin := discover("method").get(method)) and plugin.module():
        with suppress(PluginError):
            if backbone_in(plugin).name == name:
                return plugin
    raise HarnessError(
        f"These weights need the backbone {name}. Copy its file to ./backbones, or its method's to ./methods, "
        "or pass its class: harness.load_backbone(path, Network)."
    )


def _read(path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  it is not a dict
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise HarnessError(f"{path} was written by a newer pointssl-bench. Upgrade to read it.")
    if metadata["crc32"] != checksum(tensors):
        raise ValueError("the checksum differs")
    return metadata, tensors


def is_damaged(path: Path) -> bool:
    try:
        return path.exists() and not _read(path)
    except DAMAGE:
        return True


def is_weights_file(path: Path) -> bool:
    """Whether a safetensors file is ours, going by its header."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {"format_version", "backbone", "settings"} <= set(file.metadata() or {})
    except safetensors.SafetensorError:
        return False


@dataclass(frozen=True)
class Weights:
    backbone: type[Backbone]
    settings: BackboneSettings
    state: dict[str, Tensor]
    head: dict[str, Tensor] = field(default_factory=dict)  # of a fine-tuned classifier or segmenter
    provenance: Provenance = field(default_factory=Provenance)
    best_epoch: dict[str, Tensor] = field(default_factory=dict)  # the best epoch's whole classifier, for voting

    @classmethod
    def of(cls, backbone: Backbone) -> "Weights":
        return cls(type(backbone), backbone.settings, snapshot(backbone))

    def build(self, **changes: Any) -> Backbone:
        """A fresh copy. `changes` are settings that keep the weights, such as dropout, or add new ones."""
        backbone = self.backbone(self.settings.replace(**changes))
        backbone.load_state_dict(backbone.state_dict() | self.state if changes else self.state)
        return backbone

    def save(self, path: Path) -> None:
        tensors = {f"backbone.{key}": value for key, value in self.state.items()}
        tensors |= {f"head.{key}": value for key, value in self.head.items()}
        tensors |= {f"best_epoch.{key}": value for key, value in self.best_epoch.items()}
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "backbone": self.backbone.name,
            "settings": self.settings.model_dump_json(),
            "provenance": self.provenance.model_dump_json(),
            "crc32": checksum(tensors),
        }
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path, backbone: type[nn.Module] | None = None) -> "Weights":
        """Reads a weights file.

        `backbone`, which may be a plain module's class, is needed where no plug-in defines it.
        """
        try:
            metadata, tensors = _read(path)
            provenance = Provenance.model_validate_json(metadata["provenance"])
            backbone = backbone or backbone_in(backbone_plugin(metadata["backbone"], provenance.method))
            if not issubclass(backbone, Backbone):
                backbone = _adapted_once(cast(type, backbone), metadata["backbone"])
            stored = json.loads(metadata["settings"])
            if unknown := stored.keys() - type(backbone.defaults("paper")).model_fields.keys():
                raise HarnessError(f"{path} has the setting {min(unknown)}, which this {backbone.name} does not take.")
            settings = backbone.defaults("paper").replace(**stored)
        except DAMAGE as error:
            raise HarnessError(
                f"{path} is damaged. Copy it again, or repeat the `run` that made it, which redoes the job."
            ) from error

        def under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        return cls(backbone, settings, under("backbone."), under("head."), provenance, under("best_epoch."))
