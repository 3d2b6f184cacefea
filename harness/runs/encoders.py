"""The job that brings an encoder with no pretraining code into a run, with the weights that it builds itself with."""

import hashlib

import torch

from harness.contracts.backbone import Backbone
from harness.runs.origins import Origin, imported_origin
from harness.runs.overrides import Overrides
from harness.settings import Preset
from harness.training.engine import Engine
from harness.training.weights import Weights


def _fingerprint(encoder: Backbone, weights: Weights) -> str:
    """Its output counts too, as code typed into a notebook has no file to hash."""
    digest = hashlib.sha256(repr(encoder).encode())
    with torch.no_grad():
        output = encoder.eval()(torch.rand(2, encoder.settings.points, 3)).half()
    for tensor in (*weights.state.values(), output):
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
