"""A backbone's weights with its settings, in memory and as a safetensors file."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from harness.backbones.base import Backbone, BackboneSettings
from harness.differences import Difference
from harness.errors import HarnessError
from harness.files import write_atomically
from harness.plugins.discovery import Plugin, PluginError, discover

FORMAT_VERSION = 1
DAMAGE = (safetensors.SafetensorError, KeyError, ValueError, TypeError)


class Provenance(BaseModel, frozen=True):
    """What a weights file says of itself once it has left its results folder."""

    method: str = ""
    pretrain_data: str = "unknown"
    pretrained: bool = True
    labelled: bool = False  # whether labels have trained the backbone
    differences: list[Difference] | None = None  # of its pretraining from the paper's; None where they are unknown


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {key: value.detach().cpu().contiguous().clone() for key, value in model.state_dict().items()}


def checksum(tensors: dict[str, Tensor]) -> str:
    total = 0
    for key in sorted(tensors):
        total = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def backbone_in(plugin: Plugin) -> type[Backbone]:
    """The backbone that a file defines, or that the method in it brings."""
    brought = (getattr(cls, "default_backbone", None) for cls in plugin.classes(nn.Module))
    return next((each for each in brought if isinstance(each, type)), None) or plugin.load(Backbone)


def backbone_plugin(name: str, method: str) -> Plugin:
    """Only among the plug-ins that are already here: a file never decides which code runs."""
    if plugin := discover("backbone").get(name):
        return plugin
    if (plugin := discover("method").get(method)) and plugin.module():
        with suppress(PluginError):
            if backbone_in(plugin).name == name:
                return plugin
    raise HarnessError(
        f"These weights need the backbone {name}. It must be defined by a method's file under ./methods."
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
    head: dict[str, Tensor] = field(default_factory=dict)  # of a fine-tuned classifier
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def of(cls, backbone: Backbone, head: nn.Module | None = None) -> "Weights":
        head_state, provenance = {} if head is None else snapshot(head), Provenance(labelled=head is not None)
        return cls(type(backbone), backbone.settings, snapshot(backbone), head_state, provenance)

    def build(self, **changes: Any) -> Backbone:
        """A fresh copy. `changes` are to settings that keep the weights, such as dropout, or that add some."""
        backbone = self.backbone(self.settings.replace(**changes))
        backbone.load_state_dict(backbone.state_dict() | self.state if changes else self.state)
        return backbone

    def save(self, path: Path) -> None:
        tensors = {f"backbone.{key}": value for key, value in self.state.items()}
        tensors |= {f"head.{key}": value for key, value in self.head.items()}
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "backbone": self.backbone.name,
            "settings": self.settings.model_dump_json(),
            "provenance": self.provenance.model_dump_json(),
            "crc32": checksum(tensors),
        }
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path, backbone: type[Backbone] | None = None) -> "Weights":
        """`backbone` is needed only where no plug-in here defines it."""
        try:
            metadata, tensors = _read(path)
            provenance = Provenance.model_validate_json(metadata["provenance"])
            backbone = backbone or backbone_in(backbone_plugin(metadata["backbone"], provenance.method))
            settings = backbone.defaults("paper").replace(**json.loads(metadata["settings"]))
        except DAMAGE as error:
            raise HarnessError(
                f"{path} is damaged. Copy it again, or repeat the `run` that made it, which redoes the job."
            ) from error

        def under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        return cls(backbone, settings, under("backbone."), under("head."), provenance)
