"""Makes a backbone of any torch module, torch-geometric's `(pos, batch)` encoders included."""

import copy
import inspect
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn

from harness.backbones.base import Backbone, BackboneSettings
from harness.errors import HarnessError
from harness.settings import Preset


def _encode(encoder: nn.Module, points: Tensor) -> Tensor:
    parameters = inspect.signature(encoder.forward).parameters
    if "batch" not in parameters:
        return encoder(points)
    clouds = torch.arange(points.shape[0], device=points.device)[:, None].expand(points.shape[:2])
    return encoder(points.flatten(0, 1), batch=clouds.flatten())


def as_backbone(encoder: nn.Module | Callable[[], nn.Module], name: str, points: int | None = None) -> type[Backbone]:
    """`encoder` is a module, whose weights are kept, or a function that builds one afresh for each pretraining.

    Its `forward` takes clouds (B, N, 3), or `(pos, batch)`, and returns (B, features). `points` is N under every
    preset; without it N follows the preset.
    """

    def build() -> nn.Module:
        return copy.deepcopy(encoder).cpu() if isinstance(encoder, nn.Module) else encoder()

    with torch.random.fork_rng([]), torch.no_grad():
        built, clouds = build().eval(), torch.rand(2, points or 128, 3)
        try:
            features = _encode(built, clouds)
        except (RuntimeError, TypeError) as error:
            raise HarnessError(
                f"The encoder {name} failed on clouds of shape {tuple(clouds.shape)}: {error}\n"
                "Channels come last, so transpose them for Conv1d. If it needs a fixed size, give as_backbone `points`."
            ) from error
    if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise HarnessError(f"The encoder {name} must return one row of features a cloud. For 2 clouds it gave {found}.")

    class Adapted(Backbone):
        feature_width = features.shape[1]

        def __init__(self, settings: BackboneSettings) -> None:
            super().__init__(settings)
            self.encoder = build()

        @classmethod
        def defaults(cls, preset: Preset) -> BackboneSettings:
            return BackboneSettings(points=points) if points else super().defaults(preset)

        def forward(self, clouds: Tensor) -> Tensor:
            return _encode(self.encoder, clouds)

    # As `namedtuple` does: the class belongs to the caller's file, whose code then identifies its jobs.
    Adapted.name, Adapted.__module__ = name, sys._getframe(1).f_globals.get("__name__", "__main__")
    return Adapted
