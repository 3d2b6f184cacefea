"""Weights that were not pretrained here: a checkpoint file, or an encoder with its own weights."""

import hashlib
import marshal
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import nn

from harness.backbones.adapter import as_backbone
from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.weights import Weights
from harness.checkpoints.checkpoint import Checkpoint, read_checkpoint
from harness.errors import HarnessError, UnsupportedError
from harness.plugins.discovery import discover
from harness.plugins.loading import is_own, once_a_command
from harness.plugins.published import CLAIM_SIGN, claimed_method, figure_files
from harness.training.method import Method

LONGEST_NAME = 100


def checked_name(name: str, source: str | None = None) -> str:
    """The name to score imported weights under. It must not be mistaken for a method that was pretrained here.

    `source` is a checkpoint's method, or empty if its layout does not tell.
    """
    if not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise HarnessError(f"--name must be 1 to {LONGEST_NAME} printable characters, not {name!r}.")
    claimed = claimed_method(name)
    if (method := name.strip().lower().replace("_", "-")) in discover("method"):
        if source in ("", method) and discover("method")[method].load(Method).pretrained:
            return f"{method}{CLAIM_SIGN}imported"
        raise HarnessError(
            f"The name {name} is kept for pretrainings run here. Pass another --name: "
            f"{method}{CLAIM_SIGN}released also puts that method's published figures beside the scores."
        )
    if source and claimed != source and claimed in figure_files():
        raise HarnessError(f"--name {name} claims the figures of {claimed}, but the weights are from {source}.")
    return name


def checkpoint_at(path: Path) -> Checkpoint:
    return once_a_command(("checkpoint", path), lambda: read_checkpoint(path))


def encoder_class(encoder: nn.Module | type[nn.Module]) -> type[Backbone]:
    if isinstance(encoder, type) and issubclass(encoder, Backbone):
        return encoder
    return as_backbone(encoder, getattr(encoder, "__name__", type(encoder).__name__))


def encoder_weights(backbone: type[Backbone], settings: BackboneSettings) -> tuple[Weights, str]:
    """An encoder's weights and fingerprint. Its outputs are hashed too, as an object has state that no file shows."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        encoder = backbone(settings)
        weights, clouds = Weights.of(encoder), torch.rand(4, settings.points, 3)
        outputs = [encoder.train(training)(clouds).half() for training in (False, True)]
    digest = hashlib.sha256(repr(encoder).encode())
    for tensor in (*weights.state.values(), *outputs):
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return weights, digest.hexdigest()


def _instructions(value: Any) -> Any:
    if not isinstance(value, CodeType):
        return sorted(map(repr, value)) if isinstance(value, frozenset) else value
    return value.co_code, value.co_names, [_instructions(constant) for constant in value.co_consts]


def bytecode_digest(backbone: type[Backbone]) -> str:
    """A digest of the loaded code of a network that was passed as an object, whose file may have changed since."""
    with torch.random.fork_rng([]):
        classes = {cls for layer in backbone(backbone.defaults("demo")).modules() for cls in type(layer).__mro__}
    members = (getattr(member, "__func__", member) for cls in classes for member in vars(cls).values())
    codes = (member.__code__ for member in members if hasattr(member, "__code__"))
    own = sorted(marshal.dumps(_instructions(code), 2) for code in codes if is_own(Path(code.co_filename).resolve()))
    return hashlib.sha256(b"".join(own)).hexdigest()[:16]


def randomised(backbone: type[Backbone]) -> type[Backbone]:
    """An encoder's network for its control. The constructor may load trained weights, so each layer is reset."""

    class Randomised(backbone):  # type: ignore[valid-type, misc]
        def __init__(self, settings: BackboneSettings) -> None:
            super().__init__(settings)
            for name, layer in self.named_modules():
                if reset := getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None):
                    reset()
                elif list(layer.parameters(recurse=False)):
                    raise UnsupportedError(
                        f"{name or self.name} has parameters but no `reset_parameters` to redraw them"
                    )

    return Randomised
