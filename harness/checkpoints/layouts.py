"""Recognises a checkpoint from its keys, and says which of our keys each one is. The facts are in layouts.toml."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from harness.checkpoints.reading import RefusedError
from harness.words import name_a_few

BLOCK_NUMBER = "#"


class _Recognisable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    marks: list[str] = []  # wildcards, each of which some key must match
    refusal: str = ""  # why it cannot be loaded; follows the file's name
    unused: list[str] = []  # wildcards of the keys that are no part of the backbone

    def fits(self, keys: Collection[str]) -> bool:
        return all(any(fnmatchcase(key, mark) for key in keys) for mark in self.marks)

    def leaves_out(self, key: str) -> bool:
        return any(fnmatchcase(key, wildcard) for wildcard in self.unused)


class Network(_Recognisable):
    """How other repositories name the tensors of one of our backbones, after the layout's prefix."""

    backbone: str = ""
    modules: dict[str, list[str]] = {}  # our name, and all those under which the same module is stored
    sizes: dict[str, str] = {}  # settings that are the length of one of our tensors
    switches: dict[str, str] = {}  # settings that are on where one of our tensors is present
    size_units: dict[str, int] = {}  # where that length is a multiple of the setting
    repeats: dict[str, str] = {}  # settings that count our keys which match a wildcard
    fixed: dict[str, Any] = {}  # settings that the names reveal


class Layout(_Recognisable):
    """What one training script saves."""

    name: str
    method: str = ""  # whose published figures these weights may be compared with
    labelled: bool = False  # whether the script trains on labels
    square: str = ""  # a key whose tensor must be a square matrix, where names alone cannot tell two layouts apart
    prefixes: list[str] = [""]
    networks: list[str] = []
    places: dict[str, list[str]] = {}  # what each {place} in the network's names stands for
    settings: dict[str, Any] = {}  # the script's values, where weights cannot reveal them and our defaults differ


_FACTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
NETWORKS = {name: Network(**facts) for name, facts in _FACTS["networks"].items()}
STORED_SETTINGS: dict[str, str] = _FACTS["stored_settings"]
UNSUPPORTED_SETTINGS: dict[str, dict[str, Any]] = _FACTS["unsupported_settings"]
LAYOUTS = [Layout(**facts) for facts in _FACTS["layouts"]]


def _numbered(key: str) -> tuple[str, str]:
    """The key with its first number replaced by `BLOCK_NUMBER`, and that number."""
    found = re.search(r"(?<=\.)\d+(?=\.)", key)
    return (key[: found.start()] + BLOCK_NUMBER + key[found.end() :], found[0]) if found else (key, "")


def _rename(key: str, modules: dict[str, list[str]]) -> list[str]:
    """The names that `modules` gives a key. Empty if it is not listed."""
    for general, number in ((key, ""), _numbered(key)):
        if general in modules:  # a tensor that belongs to no layer, or has another name within it
            return [name.replace(BLOCK_NUMBER, number) for name in modules[general]]
        module, _, tensor = general.rpartition(".")
        if module in modules:
            return [f"{name.replace(BLOCK_NUMBER, number)}.{tensor}" for name in modules[module]]
    return []


@dataclass(frozen=True)
class Translation:
    """Renames keys between a recognised file and our backbone."""

    layout: Layout
    network: Network
    prefix: str

    @cached_property
    def _theirs(self) -> dict[str, list[str]]:
        def placed(name: str) -> list[str]:
            place, _, rest = name.removeprefix("{").partition("}")
            return [start + rest for start in self.layout.places[place]] if name.startswith("{") else [name]

        return {
            ours: [self.prefix + full for name in names for full in placed(name)]
            for ours, names in self.network.modules.items()
        }

    @cached_property
    def _ours(self) -> dict[str, list[str]]:
        return {name: [ours] for ours, names in self._theirs.items() for name in names}

    def our_key(self, key: str) -> str | None:
        """Our name for one of the file's keys, or None if it is no part of the backbone."""
        return next(iter(_rename(key, self._ours)), None)

    def their_key(self, key: str) -> str:
        return _rename(key, self._theirs)[0]

    def leaves_out(self, key: str) -> bool:
        return self.layout.leaves_out(key) or self.network.leaves_out(key.removeprefix(self.prefix))


def recognise(shapes: Mapping[str, Sequence[int]]) -> Translation:
    keys, squares = shapes.keys(), {key for key, shape in shapes.items() if len(shape) == 2 and shape[0] == shape[1]}
    layout = next(each for each in LAYOUTS if each.fits(keys) and each.square in {"", *squares})  # the last fits all
    if layout.refusal:
        raise RefusedError(layout.refusal)
    for prefix in layout.prefixes:
        inner = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        for network in (NETWORKS[name] for name in layout.networks):
            if network.fits(inner):
                if network.refusal:
                    raise RefusedError(network.refusal)
                return Translation(layout, network, prefix)
    raise RefusedError(f"is in none of the layouts that docs/checkpoints.md lists. Its keys are {name_a_few(keys)}")
