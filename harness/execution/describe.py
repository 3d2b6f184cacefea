"""The settings of a method, backbone or protocol, with their values under a preset."""

from typing import Literal, get_args, get_origin

import numpy as np
import pandas as pd

from harness.backbones.weights import backbone_in
from harness.contracts.protocol import Protocol, Setup
from harness.data.dataset import Dataset, Split
from harness.errors import unknown
from harness.execution.catalogue import catalogue
from harness.plugins import loading
from harness.plugins.discovery import KINDS, discover, find
from harness.settings import Settings, named_preset, spelt
from harness.training.method import Method


def available() -> pd.DataFrame:
    """The methods, backbones, protocols and datasets that can be named here."""
    rows = [(kind, name, summary) for kind, entries in catalogue().items() for name, summary in entries.items()]
    return pd.DataFrame(rows, columns=["kind", "name", "summary"])


@loading.afresh()
def settings_of(name: str, preset: str = "paper", backbone: str | None = None) -> pd.DataFrame:
    """Each `--set` key with its value and meaning. The frame's `attrs["heading"]` says under which conditions."""
    known = {name: plugin for kind in KINDS for name, plugin in discover(kind).items()}
    if name.endswith(".py"):
        known[name] = find("method", name)
    if name not in known:
        raise unknown("method, backbone or protocol", name, known)
    plugin, chosen = known[name], named_preset(preset)
    settings: Settings
    if plugin.kind == "backbone" or (plugin.kind == "method" and not plugin.classes(Method)):
        prefix, conditions, settings = "backbone.", "", backbone_in(plugin).defaults(chosen)
    elif plugin.kind == "method":
        method = plugin.load(Method)
        default = backbone or method.default_backbone or "transformer"
        backbone = find("backbone", default).name if isinstance(default, str) else default.name
        prefix, conditions, settings = "", f", on {backbone}", method.defaults(chosen, backbone)
    else:
        protocol, network = plugin.load(Protocol), backbone_in(find("backbone", backbone or "transformer"))
        benchmark, empty = protocol.datasets[0], Split(np.empty((0, 0, 3), np.float32))
        setup = Setup(
            Dataset(benchmark, empty, empty, "", benchmark=benchmark), network, network.defaults(chosen), chosen, 1
        )
        prefix, conditions, settings = f"{name}.", f", on {network.name} and {benchmark}", protocol(setup).defaults()
    values = settings.model_dump(mode="json")
    rows = []
    for key, field in type(settings).model_fields.items():
        is_choice = get_origin(field.annotation) is Literal
        choices = " or ".join(map(spelt, get_args(field.annotation))) + "." if is_choice else None
        rows.append((prefix + key, spelt(values[key]), " ".join(filter(None, (choices, field.description)))))
    table = pd.DataFrame(rows, columns=["key", "value", "meaning"])
    table.attrs["heading"] = f"{plugin.summary()}\nValues under the {preset} preset{conditions}."
    return table
