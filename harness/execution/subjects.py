"""Pairs each method of a request with the backbones that it is to run on."""

from collections.abc import Iterator, Sequence

from harness.backbones.base import Backbone, BackboneSettings
from harness.errors import HarnessError, unknown
from harness.plugins.discovery import Plugin, discover
from harness.runs.origins import Subject
from harness.runs.request import Names, listed
from harness.training.method import Method

Imported = tuple[type[Backbone], BackboneSettings | None]  # None takes the preset's settings


def _backbone_names(asked: Names | None, known: dict[str, type[Backbone] | Plugin]) -> list[str]:
    names = list(known) if listed(asked) == ["all"] else listed(asked)
    for name in set(names) - known.keys():
        raise unknown("backbone", name, known)
    return names


def pair(
    methods: dict[Plugin, type[Method]], asked: Names | None, imported: Sequence[Imported] = ()
) -> Iterator[Subject | str]:
    """Yields subjects, and for each pairing that cannot work its reason."""
    defaults = [method.default_backbone for method in methods.values() if method.default_backbone]
    brought = {default.name: default for default in defaults if not isinstance(default, str)}
    known: dict[str, type[Backbone] | Plugin] = {**discover("backbone"), **brought}
    for own_backbone in (default for default in defaults if not isinstance(default, str)):
        if own_backbone.name in discover("backbone") or brought[own_backbone.name] is not own_backbone:
            raise HarnessError(f"Two backbones are named {own_backbone.name}. Give a method's own another `name`.")

    for plugin, method in methods.items():
        if isinstance(method.default_backbone, str) and method.default_backbone not in known:
            raise unknown(f"default_backbone in {plugin.path}:", method.default_backbone, known)

    def names(backbones: list[str | type[Backbone]]) -> list[str]:
        return sorted({backbone if isinstance(backbone, str) else backbone.name for backbone in backbones})

    for plugin, method in methods.items():
        own = [method.default_backbone] if method.default_backbone else defaults
        chosen = _backbone_names(asked or names(own) or "all", known)
        if imported and not method.pretrained:  # a control matches each thing that it is compared with
            yield from (Subject(plugin, method, *network) for network in imported)
            if not defaults:
                chosen = [name for name in chosen if asked and all(name != each.name for each, _ in imported)]
        for name in chosen:
            if method.backbones and name not in method.backbones:
                yield f"{plugin.name} on {name}: it needs {' or '.join(method.backbones)}"
            else:
                source = known[name]
                yield Subject(plugin, method, source.load(Backbone) if isinstance(source, Plugin) else source)
