"""A backbone's weights with its settings, in memory and as a safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from harness.contracts.backbone import Backbone, BackboneSettings
from harness.discovery import find
from harness.errors import HarnessError
from harness.files import write_atomically

FORMAT_VERSION = 1


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {key: value.detach().cpu().contiguous().clone() for key, value in model.state_dict().items()}


@dataclass(frozen=True)
class Weights:
    backbone: type[Backbone]
    settings: BackboneSettings
    state: dict[str, Tensor]
    head: dict[str, Tensor] = field(default_factory=dict)  # of a fine-tuned classifier

    @classmethod
    def of(cls, backbone: Backbone, head: nn.Module | None = None) -> "Weights":
        return cls(type(backbone), backbone.settings, snapshot(backbone), {} if head is None else snapshot(head))

    def build(self, **changes: Any) -> Backbone:
        """A fresh copy. `changes` are to settings that keep the weights' shapes, such as dropout."""
        backbone = self.backbone(self.settings.replace(**changes))
        backbone.load_state_dict(self.state)
        return backbone

    def save(self, path: Path) -> None:
        tensors = {f"backbone.{key}": value for key, value in self.state.items()}
        tensors |= {f"head.{key}": value for key, value in self.head.items()}
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "backbone": self.backbone.name,
            "settings": self.settings.model_dump_json(),
        }
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path, backbone: type[Backbone] | None = None) -> "Weights":
        """`backbone` is needed only where it is not a built-in one."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  it is not a dict
            version, name, settings = int(metadata["format_version"]), metadata["backbone"], metadata["settings"]
        except (safetensors.SafetensorError, KeyError) as error:
            raise HarnessError(f"{path} is damaged or is not a weights file of this harness ({error}).") from error
        if version > FORMAT_VERSION:
            raise HarnessError(f"{path} was written by a newer pointssl-bench. Upgrade to read it.")
        backbone = backbone or find("backbone", name).load(Backbone)

        def under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        return cls(
            backbone, backbone.defaults("paper").replace(**json.loads(settings)), under("backbone."), under("head.")
        )
