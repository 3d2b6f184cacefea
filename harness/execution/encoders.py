"""The job that brings an encoder with no pretraining code into a run, with the weights that it builds itself with."""

import hashlib

import torch

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.weights import Weights
from harness.errors import UnsupportedError
from harness.runs.origins import Origin, imported_origin
from harness.runs.overrides import Overrides
from harness.runs.records import CHECKPOINT
from harness.settings import Preset
from harness.training.engine import Engine


def _fingerprint(encoder: Backbone, weights: Weights) -> str:
    """Its outputs in both modes count too, as code typed into a notebook has no file to hash."""
    digest, clouds = hashlib.sha256(repr(encoder).encode()), torch.rand(4, encoder.settings.points, 3)
    with torch.no_grad():
        outputs = [encoder.train(training)(clouds).half() for training in (False, True)]
    for tensor in (*weights.state.values(), *outputs):
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def encoder_origin(name: str, backbone: type[Backbone], preset: Preset, engine: Engine, overrides: Overrides) -> Origin:
    settings, changes = overrides.apply(backbone.defaults(preset), "backbone")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        encoder = backbone(settings)
        weights = Weights.of(encoder)
        fingerprint = _fingerprint(encoder, weights)
    return imported_origin(name, weights, "encoder", fingerprint, changes, ["an encoder's own weights"], preset, engine)


def randomised(origin: Origin) -> type[Backbone]:
    """The encoder's network for a control: its constructor may load trained weights, so each layer is reset."""

    class Randomised(origin.backbone):  # type: ignore[name-defined]
        version = int(origin.job.fingerprints[CHECKPOINT][:8], 16)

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
