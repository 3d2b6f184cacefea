"""Plans the jobs that weights come from: pretrainings, and imports of a checkpoint or an encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.backbones.base import Backbone
from harness.backbones.weights import backbone_plugin, checksum
from harness.differences import Difference
from harness.errors import HarnessError
from harness.execution import datasets, imports
from harness.execution.compute import backbone_of, imported_weights
from harness.execution.overrides import Overrides
from harness.execution.pairings import Pairing
from harness.execution.plan import Plan
from harness.execution.request import Request, listed
from harness.plugins.discovery import Plugin, discover
from harness.plugins.published import CLAIM_SIGN, claimed_method, figure_files
from harness.runs.job import CHECKPOINT, Job
from harness.settings import TrainingSettings, spelt
from harness.training.method import Method


def as_differences(changes: Mapping[str, Any]) -> list[Difference]:
    return [Difference(key, spelt(value)) for key, value in changes.items()]


def _check_ranks(method: Plugin, batch_size: int, ranks: int) -> None:
    if ranks > 1 and not method.load(Method).spans_ranks:
        raise HarnessError(
            f"{method.name} does not say that its loss holds when a batch is split over {ranks} processes. "
            "Set `spans_ranks` as docs/clusters.md describes, or pretrain it on one device."
        )
    if batch_size % ranks:
        raise HarnessError(
            f"{method.name}'s batch of {batch_size} cannot be split evenly over {ranks} processes. Use a divisor."
        )


@dataclass(frozen=True)
class Starts:
    """Makes the pretraining and import jobs of one request."""

    plan: Plan
    request: Request  # the plan's own, or one row of its sweep
    overrides: Overrides

    def imported(self, job: Job, source: dict[str, Any], network: Any, differences: list[Difference]) -> Job:
        network, changes = self.overrides.apply(network, "backbone")
        settings = {CHECKPOINT: source, "backbone": network.model_dump(mode="json")}
        differences = [*job.differences, *differences, *as_differences(changes)]
        job = job.replace(kind="import", settings=settings, overrides=changes, differences=differences)
        weights, fingerprint = imported_weights(job)
        made = {"pretrain_data": weights.provenance.pretrain_data, "control": not weights.provenance.pretrained}
        return self.plan.identified(job.replace(fingerprints={CHECKPOINT: fingerprint}, **made))

    def encoder(self, name: str, backbone: type[Backbone], start: Job) -> Job:
        job = start.replace(method=name, backbone=backbone.name)
        own = Difference("encoder", text="an encoder's own weights")
        return self.imported(job, {"layout": "encoder"}, backbone.defaults(self.plan.preset), [own])

    def checkpoint(self, path: Path, template: Job) -> Job:
        checkpoint, request = imports.checkpoint_at(path), self.request
        found, source = checkpoint.found, checkpoint.found.provenance.method
        name = imports.checked_name(path.stem if request.name is None else request.name, source)
        if request.backbone and not {found.backbone.name, "all"} & set(listed(request.backbone)):
            raise HarnessError(f"{path} holds a {found.backbone.name} backbone. Leave out --backbone, or include it.")
        fields = type(found.settings).model_fields
        changes = {key: value for key, value in self.overrides.values["backbone"].items() if key in fields}
        weights = checkpoint.weights(changes)
        self.plan.notes |= dict.fromkeys(checkpoint.description(weights.settings))
        if source in figure_files() and claimed_method(name) != source:
            hint = f"  For the published figures of {source} beside the scores: --name {source}{CLAIM_SIGN}LABEL"
            self.plan.notes[hint] = None
        files = {"backbone": backbone_plugin(found.backbone.name, source)}
        if request.recipe == "method" and source in discover("method"):
            files["method"] = discover("method")[source]
        job = template.replace(method=name, backbone=found.backbone.name).with_inputs(plugins=files, checkpoint=path)
        converted = {"layout": checkpoint.layout, "tensors": checksum(found.state)}  # so its reader need not be hashed
        return self.imported(job, converted, found.settings, checkpoint.differences())

    def pretraining(self, pairing: Pairing, job: Job, per_point: bool) -> Job:
        """The pretraining job of a pairing's first seed, made from a `job` that already has its datasets."""
        preset, method, copied = self.plan.preset, pairing.method.load(Method), pairing.control_of
        shapes = datasets.pretraining_set(job.inputs)
        if (count := len(shapes.train)) < 2:
            raise HarnessError(f"Pretraining needs two or more training shapes, and {shapes.name} has {count}.")
        if method.pretrained:
            self.plan.notes |= dict.fromkeys(datasets.not_pretrained_on(shapes))
        settings, changes = pairing.settings(preset, self.overrides, count)
        plain, network_changes = pairing.network(preset, self.overrides)
        network = plain.for_segmentation() if per_point and not isinstance(copied, Job) else plain
        usual = pairing.backbone.defaults(preset)
        departures = [
            each if isinstance(each, Difference) else Difference(each) for each in method.departures(settings)
        ]
        differences = [*job.differences, *shapes.differences, *departures]
        if isinstance(settings, TrainingSettings):
            if settings.batch_size > count:
                settings = settings.replace(batch_size=count)
                differences.append(Difference("batch", str(count), f"one batch of all {count} pretraining shapes"))
            _check_ranks(pairing.method, settings.batch_size, self.plan.placement.engine.ranks)
        parts = {"method": settings.model_dump(mode="json"), "backbone": network.model_dump(mode="json")}
        files = {"method": pairing.method, "backbone": pairing.backbone_plugin}
        if isinstance(copied, Pairing):
            theirs, their_changes = copied.settings(preset, self.overrides)
            parts["control_of"] = theirs.model_dump(mode="json", exclude=set(TrainingSettings.model_fields))
            changes |= {key: value for key, value in their_changes.items() if key in parts["control_of"]}
            job, files["control_of"] = job.replace(control_of=copied.method.name), copied.method
        elif copied and copied.inputs.checkpoint:
            job = job.replace(control_of=CHECKPOINT)
            differences.append(Difference("control_of", CHECKPOINT, "the backbone settings of an imported checkpoint"))
        elif copied:
            job, parts["encoder"] = job.with_inputs(encoder=copied.inputs.encoder), dict(copied.fingerprints)
        job = job.with_inputs(plugins={role: file for role, file in files.items() if file}).replace(
            method=pairing.method.name,
            control=not method.pretrained,
            backbone=pairing.backbone.name,
            per_point=network == network.for_segmentation() and usual != usual.for_segmentation(),
            pretrain_data=shapes.name,
            dataset=shapes.name,
            settings=parts,
            overrides=changes | network_changes,
            fingerprints={"pretraining": shapes.fingerprint},
            differences=differences + as_differences(changes | network_changes),
        )
        if "encoder" in parts:
            randomised, network = backbone_of(job)
            randomised(network)  # raises where a layer cannot be redrawn
        return self.plan.identified(job)
