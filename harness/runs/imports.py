"""The job that brings a `--checkpoint` into a run, in the place of a pretraining."""

import hashlib
from dataclasses import dataclass

from harness.checkpoints import conversion
from harness.checkpoints.checkpoint import Checkpoint, read_checkpoint
from harness.contracts.backbone import Backbone
from harness.discovery import discover
from harness.errors import HarnessError
from harness.report.published import CLAIM_SIGN, claimed_method, figure_files
from harness.runs.identity import identified
from harness.runs.origins import CHECKPOINT, Origin, preset_differences
from harness.runs.overrides import Overrides, describe_changes
from harness.runs.records import Job
from harness.runs.request import Request, plugins
from harness.settings import Preset
from harness.training import loop
from harness.training.engine import Engine

LONGEST_NAME = 100


def _checked_name(name: str, checkpoint: Checkpoint) -> str:
    """Scores of imported weights never pass for those of a pretraining that was run here."""
    if not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise HarnessError(f"--name must be 1 to {LONGEST_NAME} printable characters, not {name!r}.")
    source, claimed = checkpoint.found.provenance.method, claimed_method(name)
    if (method := name.strip().lower().replace("_", "-")) in discover("method") | figure_files():
        raise HarnessError(
            f"The name {name} is kept for pretrainings run here. Pass another --name: "
            f"{method}{CLAIM_SIGN}released also puts that method's published figures beside the scores."
        )
    if source and claimed != source and claimed in figure_files():
        raise HarnessError(f"--name {name} claims the figures of {claimed}, but {checkpoint.path} is from {source}.")
    return name


@dataclass(frozen=True)
class Import:
    checkpoint: Checkpoint
    origin: Origin

    @property
    def backbone(self) -> type[Backbone]:
        return self.origin.backbone

    def description(self) -> list[str]:
        checkpoint, name = self.checkpoint, self.origin.job.method
        lines = checkpoint.description(self.origin.backbone_settings)
        if (source := checkpoint.found.provenance.method) in figure_files() and claimed_method(name) != source:
            lines.append(f"  For the published figures of {source} beside the scores: --name {source}{CLAIM_SIGN}LABEL")
        return lines


def import_checkpoint(request: Request, preset: Preset, engine: Engine, overrides: Overrides) -> Import:
    assert request.checkpoint is not None
    checkpoint = read_checkpoint(request.checkpoint)
    name = _checked_name(checkpoint.path.stem if request.name is None else request.name, checkpoint)
    backbone, source = checkpoint.found.backbone, checkpoint.found.settings
    if request.backbone and backbone.name not in [plugin.name for plugin in plugins("backbone", request.backbone)]:
        raise HarnessError(f"{checkpoint.path} holds a {backbone.name} backbone. Leave out --backbone, or include it.")
    fields = type(source).model_fields
    weights = checkpoint.weights({key: value for key, value in overrides.values["backbone"].items() if key in fields})
    _, changes = overrides.apply(source, "backbone")
    provenance = weights.provenance
    with checkpoint.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    job = Job(
        id="",
        group="",
        method=name,
        backbone=backbone.name,
        preset=preset,
        pretrain_data=provenance.pretrain_data,
        pretrain_seed=0,
        dataset="",
        seed=0,
        settings={CHECKPOINT: {"layout": checkpoint.layout}, "backbone": weights.settings.model_dump(mode="json")},
        overrides=changes,
        code={"conversion": str(conversion.VERSION), "backbone": str(backbone.version), "loop": str(loop.VERSION)},
        precision=engine.precision,
        fingerprints={CHECKPOINT: digest},
        differences=[*preset_differences(preset), *checkpoint.differences(), *describe_changes(changes)],
    )
    return Import(checkpoint, Origin(identified(job, None), backbone, weights.settings, provenance.pretrained, weights))
