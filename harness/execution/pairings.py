"""Pairs each method of a request with its backbones, and each control with the network that it copies."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.weights import backbone_in, snapshot
from harness.errors import HarnessError, unknown
from harness.execution.overrides import Overrides
from harness.execution.request import Request, listed
from harness.plugins.code import files_of
from harness.plugins.discovery import Plugin, PluginError, discover, find
from harness.runs.job import Job
from harness.settings import Preset, Settings, TrainingSettings
from harness.training.method import Method

# The `small` preset's epochs are meant for a set of ModelNet40's size. A larger one gets fewer, and takes as long.
SHAPES_PER_SMALL_EPOCH = 10_000


@dataclass(frozen=True)
class Pairing:
    """A method on a backbone. A control may copy the network of another method, or of imported weights."""

    method: Plugin
    backbone: type[Backbone]
    backbone_plugin: Plugin | None  # None where the backbone is a Python object
    control_of: "Pairing | Job | None" = None

    def settings(self, preset: Preset, overrides: Overrides, shapes: int = 1) -> tuple[Settings, dict[str, Any]]:
        """The method's settings, and the user's changes to them."""
        settings = self.method.load(Method).defaults(preset, self.backbone.name)
        if preset == "small" and isinstance(settings, TrainingSettings) and shapes > SHAPES_PER_SMALL_EPOCH:
            settings = settings.replace(epochs=max(1, round(settings.epochs * SHAPES_PER_SMALL_EPOCH / shapes)))
        return overrides.apply(settings, "", self.method.name)

    def network(self, preset: Preset, overrides: Overrides) -> tuple[BackboneSettings, dict[str, Any]]:
        """The backbone's settings, and the user's changes to them."""
        defaults = self.backbone.defaults(preset)
        if isinstance(self.control_of, Job):
            return defaults.replace(**self.control_of.settings["backbone"]), self.control_of.overrides
        changes = (self.control_of or self).method.load(Method).backbone_changes(preset, self.backbone.name)
        return overrides.apply(defaults.replace(**changes), "backbone")


def _needs_own_control(pairing: Pairing, request: Request, preset: Preset, overrides: Overrides) -> bool:
    """Whether a method starts from other weights than the backbone's own, or is tuned in another way."""
    method = pairing.method.load(Method)
    defaults, changes = pairing.backbone.defaults(preset), method.backbone_changes(preset, pairing.backbone.name)
    if any(not isinstance(value, float) and value != getattr(defaults, key) for key, value in changes.items()):
        return True  # floats are rates such as dropout, which leave the initial network as it is
    if request.recipe == "method" and method.has_own_recipe():
        return True
    with suppress(Exception), torch.random.fork_rng([]):  # a method that cannot be built will say so in its own job
        backbone = pairing.backbone(pairing.network(preset, overrides)[0])
        before = snapshot(backbone)
        method(backbone, pairing.settings(preset, overrides)[0])
        return not all(map(torch.equal, before.values(), snapshot(backbone).values()))
    return False


def _backbones(methods: dict[Plugin, type[Method]]) -> dict[str, Plugin]:
    """The backbones that can be named in this run, with the files that define them."""
    known = discover("backbone")
    for plugin, method in methods.items():
        if isinstance(own := method.default_backbone, type):
            if not issubclass(own, Backbone):
                raise HarnessError(
                    f"In {plugin.path}, wrap {own.__name__} with as_backbone, or move it to ./backbones."
                )
            first = known.setdefault(own.name, plugin)
            if files_of(backbone_in(first)) != files_of(own):
                raise HarnessError(f"Two backbones are named {own.name}. Give a method's own another `name`.")
    for plugin, method in methods.items():
        if isinstance(method.default_backbone, str) and method.default_backbone not in known:
            raise unknown(f"default_backbone in {plugin.path}:", method.default_backbone, known)
    return known


def pair(
    methods: dict[Plugin, type[Method]],
    request: Request,
    preset: Preset,
    overrides: Overrides,
    imports: Sequence[Job] = (),
) -> Iterator[Pairing | str | PluginError]:
    """Yields the pairings, and for each one that cannot work its reason."""
    known, asked = _backbones(methods), listed(request.backbone)
    asked = list(known) if asked == ["all"] else asked
    for name in asked:
        known[name] = known.get(name) or find("backbone", name, known)
    defaults = {plugin: getattr(m.default_backbone, "name", m.default_backbone) for plugin, m in methods.items()}
    followed = sorted({str(name) for name in defaults.values() if name})
    trained: list[Pairing] = []
    for plugin, method in sorted(methods.items(), key=lambda item: not item[1].pretrained):
        names = asked or ([str(defaults[plugin])] if defaults[plugin] else followed) or list(known)
        if imports and not method.pretrained:
            for job in imports:
                file = job.inputs.plugins.get("backbone")
                yield Pairing(plugin, backbone_in(file) if file else job.inputs.encoder, file, job)
            names = names if followed else [name for name in asked if all(name != job.backbone for job in imports)]
        for name in names:
            try:
                network = backbone_in(known[name]), known[name]
            except PluginError as error:
                yield error
                continue
            ancestors = {getattr(base, "name", "") for base in network[0].__mro__}
            if method.backbones and ancestors.isdisjoint(method.backbones):
                yield f"{plugin.name} on {name}: it needs {' or '.join(method.backbones)}"
                continue
            if method.pretrained:
                trained.append(Pairing(plugin, *network))
                yield trained[-1]
                continue
            rivals = [each for each in trained if each.backbone.name == network[0].name]
            copied = [each if _needs_own_control(each, request, preset, overrides) else None for each in rivals]
            yield from (Pairing(plugin, *network, each) for each in dict.fromkeys(copied or [None]))
