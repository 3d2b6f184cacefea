"""The job that the weights of an evaluation come from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.weights import Provenance, Weights
from harness.checkpoints import conversion
from harness.data.dataset import Dataset
from harness.errors import HarnessError
from harness.plugins.discovery import Plugin
from harness.runs.code import code_hash, version_of
from harness.runs.identity import identified
from harness.runs.overrides import Overrides, describe_changes
from harness.runs.records import CHECKPOINT, Job, Outcome
from harness.runs.store import Store
from harness.settings import Preset, Settings, TrainingSettings
from harness.training import loop
from harness.training.engine import Engine
from harness.training.method import Method
from harness.training.pretraining import Pretraining

# The `small` preset's epochs are meant for a set of ModelNet40's size. A larger one gets fewer, and takes as long.
SHAPES_PER_SMALL_EPOCH = 10_000


@dataclass(frozen=True)
class Subject:
    """A method on a backbone."""

    plugin: Plugin
    method: type[Method]
    backbone: type[Backbone]
    network: BackboneSettings | None = None  # in place of the preset's, for the control of a checkpoint

    def settings(
        self, preset: Preset, overrides: Overrides, shapes: int = 1
    ) -> tuple[Settings, BackboneSettings, dict[str, Any]]:
        """The method's, the backbone's, and the user's changes to both."""
        settings = self.method.defaults(preset, self.backbone.name)
        if preset == "small" and isinstance(settings, TrainingSettings) and shapes > SHAPES_PER_SMALL_EPOCH:
            settings = settings.replace(epochs=max(1, round(settings.epochs * SHAPES_PER_SMALL_EPOCH / shapes)))
        settings, changes = overrides.apply(settings, "", self.plugin.name)
        network = self.backbone.defaults(preset).replace(**self.method.backbone_changes(preset, self.backbone.name))
        network, network_changes = overrides.apply(self.network or network, "backbone")
        return settings, network, changes | network_changes


@dataclass(frozen=True)
class Origin:
    job: Job
    backbone: type[Backbone]
    backbone_settings: BackboneSettings
    pretrained: bool
    source: Pretraining | Weights  # the latter are imported
    method: type[Method] | None = None  # whose paper's fine-tuning recipe can be asked for
    is_timing = False

    @property
    def pretraining(self) -> Pretraining | None:
        return self.source if isinstance(self.source, Pretraining) else None

    @property
    def pretrains(self) -> bool:
        return self.pretraining is not None and self.pretraining.trains

    def produce(
        self, engine: Engine, store: Store, watch: Callable[[loop.Curves], None] | None
    ) -> tuple[Outcome, Weights]:
        if isinstance(self.source, Weights):
            return Outcome(), self.source
        outcome, weights = self.source.run(engine, store.resume_path(self.job.id), watch)
        made = Provenance(method=self.job.method, pretrain_data=self.job.pretrain_data, pretrained=self.pretrained)
        return outcome, replace(weights, provenance=made)

    def estimate_seconds(self, engine: Engine) -> float:
        pretraining = self.pretraining
        return pretraining.project(engine, 2, 1)["pretrain_seconds"] if pretraining and pretraining.trains else 0


def preset_differences(preset: Preset) -> list[str]:
    return [] if preset == "paper" else [f"{preset} preset"]


def _code(backbone: type[Backbone], engine: Engine) -> dict[str, str]:
    code = {"backbone": version_of(backbone, backbone.version), "loop": str(loop.VERSION)}
    return code | {"kernel": "deterministic"} if engine.deterministic else code


def _check_spans_ranks(subject: Subject, batch_size: int, ranks: int) -> None:
    name = subject.plugin.name
    if not subject.method.spans_ranks:
        raise HarnessError(
            f"{name} does not say that its loss holds when a batch is split over {ranks} processes. "
            "Set `spans_ranks` as docs/clusters.md describes, or pretrain it on one device."
        )
    if batch_size % ranks:
        raise HarnessError(
            f"{name}'s batch of {batch_size} cannot be split evenly over {ranks} processes. Use a divisor."
        )


def imported_origin(
    name: str,
    weights: Weights,
    layout: str,
    fingerprint: str,
    changes: dict[str, Any],
    differences: list[str],
    preset: Preset,
    engine: Engine,
) -> Origin:
    job = Job(
        id="",
        group="",
        method=name,
        backbone=weights.backbone.name,
        preset=preset,
        pretrain_data=weights.provenance.pretrain_data,
        pretrain_seed=0,
        dataset="",
        seed=0,
        settings={CHECKPOINT: {"layout": layout}, "backbone": weights.settings.model_dump(mode="json")},
        overrides=changes,
        code={"conversion": str(conversion.VERSION), **_code(weights.backbone, engine)},
        precision=engine.precision,
        fingerprints={CHECKPOINT: fingerprint},
        differences=[*preset_differences(preset), *differences, *describe_changes(changes)],
    )
    return Origin(identified(job, None), weights.backbone, weights.settings, weights.provenance.pretrained, weights)


def pretraining_origin(
    subject: Subject, shapes: Dataset, per_point: bool, seed: int, preset: Preset, engine: Engine, overrides: Overrides
) -> Origin:
    count = len(shapes.train)
    if count < 2:
        raise HarnessError(f"Pretraining needs two or more training shapes, and {shapes.name} has {count}.")
    settings, network, changes = subject.settings(preset, overrides, count)
    network = network.for_segmentation() if per_point and subject.network is None else network
    differences = preset_differences(preset)
    if subject.network not in (None, subject.backbone.defaults(preset)):
        differences.append("the backbone settings of an imported checkpoint")
    differences += [*map(str, shapes.differences), *subject.method.departures(settings), *describe_changes(changes)]
    if isinstance(settings, TrainingSettings) and settings.batch_size > count:
        settings = settings.replace(batch_size=count)
        differences.append(f"one batch of all {count} pretraining shapes")
    if isinstance(settings, TrainingSettings) and engine.ranks > 1:
        _check_spans_ranks(subject, settings.batch_size, engine.ranks)
    job = Job(
        id="",
        group="",
        method=subject.plugin.name,
        backbone=subject.backbone.name,
        preset=preset,
        pretrain_data=shapes.name,
        pretrain_seed=seed,
        dataset=shapes.name,
        seed=seed,
        settings={"method": settings.model_dump(mode="json"), "backbone": network.model_dump(mode="json")},
        overrides=changes,
        code={"method": code_hash(subject.method), **_code(subject.backbone, engine)},
        precision=engine.precision,
        fingerprints={shapes.name: shapes.fingerprint},
        differences=differences,
    )
    pretraining = Pretraining(subject.method, settings, subject.backbone, network, shapes)
    return Origin(
        identified(job, None), subject.backbone, network, subject.method.pretrained, pretraining, subject.method
    )
