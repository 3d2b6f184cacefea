"""Turns a file's tensors into a backbone's. Each is used, or known to be no part of it, or the load is refused."""

import fnmatch
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.weights import Provenance, Weights
from harness.checkpoints.layouts import STORED_SETTINGS, UNSUPPORTED_SETTINGS, Translation
from harness.checkpoints.reading import MOST_GIGABYTES, RefusedError
from harness.plugins.discovery import find
from harness.words import name_a_few

# BatchNorm's count of batches changes no result, and old files lack it.
COUNTER = "num_batches_tracked"
# Point-JEPA's loader resets statistics that hold a NaN, as 16-bit training can leave them.
INITIAL_STATISTICS = {"running_mean": 0.0, "running_var": 1.0}


def _last_name(key: str) -> str:
    return key.rpartition(".")[2]


def _refuse_any(faults: Mapping[str, list[str]]) -> None:
    if found := [f"{fault}: {name_a_few(keys)}" for fault, keys in faults.items() if keys]:
        raise RefusedError(f"does not hold the backbone that its keys suggest. {'. '.join(found)}")


def shapes_of(backbone: type[Backbone], settings: BackboneSettings) -> dict[str, torch.Size]:
    with torch.device("meta"):
        return {key: tensor.shape for key, tensor in backbone(settings).state_dict().items()}


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_meta
    return is_dense and tensor.is_floating_point() and tensor.dim() > 0 and tensor.numel() > 0


def _agree(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first.float(), second.float(), 0, 0, equal_nan=True)


def _from_stored(stored: dict[str, Any]) -> dict[str, int]:
    """Our settings, from those that a script stored in the file."""
    unsupported = [
        f"{fact['means']} ({name})"
        for name, fact in UNSUPPORTED_SETTINGS.items()
        if name in stored and bool(stored[name]) == fact["when"]
    ]
    if unsupported:
        raise RefusedError(f"was trained with {' and '.join(unsupported)}, which the backbone here cannot reproduce")
    values = {setting: stored.get(name) for name, setting in STORED_SETTINGS.items()}
    return {setting: value for setting, value in values.items() if type(value) is int and value > 0}


def translated(tensors: dict[str, Tensor], translation: Translation, stored: dict[str, Any]) -> Weights:
    """A file's tensors under our keys, with the settings that their sizes imply. `checked` must then reshape them."""
    network = translation.network
    ours = {key: our_key for key in tensors if (our_key := translation.our_key(key))}
    used = [key for key in ours if _last_name(key) != COUNTER]
    if sum(tensors[key].numel() for key in used) > MOST_GIGABYTES * 10**9 // 4:  # a view may be larger than its file
        raise RefusedError(f"holds a backbone over the limit of {MOST_GIGABYTES} GB")
    _refuse_any({"Not arrays of real numbers": [key for key in used if not _is_plain(tensors[key])]})
    sources = {ours[key]: key for key in reversed(used)}
    state = {our_key: tensors[key] for our_key, key in sources.items()}
    copies = {key: sources[ours[key]] for key in used if key != sources[ours[key]]}
    _refuse_any(
        {
            "Missing": [translation.their_key(key) for key in network.sizes.values() if key not in state],
            "Unknown": [key for key in tensors if key not in ours and not translation.leaves_out(key)],
            "Copies that differ": [f"{a} and {b}" for a, b in copies.items() if not _agree(tensors[a], tensors[b])],
        }
    )
    values: dict[str, Any] = {
        setting: len(state[key]) // network.size_units.get(setting, 1) for setting, key in network.sizes.items()
    }
    values |= {setting: key in state for setting, key in network.switches.items()}
    values |= {setting: len(fnmatch.filter(state, wildcard)) for setting, wildcard in network.repeats.items()}
    backbone = find("backbone", network.backbone).load(Backbone)
    source = translation.layout.settings | _from_stored(stored)
    if network.fixed.get("trunk") == "segmentation" or fnmatch.filter(tensors, "seg_head.*"):
        doubled = source.keys() & {"k", "groups", "points"}  # by part segmentation, which will double them again
        source |= {setting: max(1, source[setting] // 2) for setting in doubled}
    defaults = backbone.defaults("paper")
    source = {setting: value for setting, value in source.items() if hasattr(defaults, setting)}
    # Not validated yet: the user's changes may be what makes them agree, as heads must with an unusual width.
    settings = defaults.model_copy(update=source | network.fixed | values)
    provenance = Provenance(method=translation.layout.method, labelled=translation.layout.labelled)
    return Weights(backbone, settings, state, provenance=provenance)


def checked(weights: Weights, their_key: Callable[[str], str]) -> tuple[Weights, list[str]]:
    """The weights in the backbone's own shapes and type, and the file's keys of any statistics that were reset."""
    shapes = shapes_of(weights.backbone, weights.settings)
    state = {key: torch.tensor(0) for key in shapes if _last_name(key) == COUNTER} | weights.state
    misshapen = [
        f"{their_key(key)} is {tuple(state[key].shape)} for {tuple(shape)}"
        for key, shape in shapes.items()
        # A pointwise convolution is a linear layer with trailing axes of length one.
        if key in state and (state[key].shape[: len(shape)] != shape or state[key].numel() != shape.numel())
    ]
    _refuse_any(
        {
            "Missing": [their_key(key) for key in shapes if key not in state],
            "Unknown": [their_key(key) for key in state if key not in shapes],
            "Wrong shapes": misshapen,
        }
    )
    state = {key: state[key].detach().reshape(shape) for key, shape in shapes.items()}
    state = {key: (each.float() if each.is_floating_point() else each).contiguous() for key, each in state.items()}
    reset = [key for key, tensor in state.items() if _last_name(key) in INITIAL_STATISTICS and tensor.isnan().any()]
    state |= {key: torch.full_like(state[key], INITIAL_STATISTICS[_last_name(key)]) for key in reset}
    if diverged := [their_key(key) for key, tensor in state.items() if not tensor.isfinite().all()]:
        raise RefusedError(f"holds NaN or infinite values, so try an earlier epoch's file: {name_a_few(diverged)}")
    # Tensors of one file may share storage, which safetensors will not write.
    return replace(weights, state={key: each.clone() for key, each in state.items()}), list(map(their_key, reset))
