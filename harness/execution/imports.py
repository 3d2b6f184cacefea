"""The job that brings a `--checkpoint` into a run, in the place of a pretraining."""

import hashlib
from dataclasses import dataclass, replace

from harness.checkpoints.checkpoint import Checkpoint, read_checkpoint
from harness.errors import HarnessError
from harness.plugins.discovery import discover
from harness.report.published import CLAIM_SIGN, claimed_method, figure_files
from harness.runs.origins import Origin, imported_origin
from harness.runs.overrides import Overrides
from harness.runs.request import Request, listed
from harness.settings import Preset
from harness.training.engine import Engine
from harness.training.method import Method

LONGEST_NAME = 100


def checked_name(name: str, source: str = "") -> str:
    """Scores of imported weights never pass for those of a pretraining run here. `source` is their method, if known."""
    if not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise HarnessError(f"--name must be 1 to {LONGEST_NAME} printable characters, not {name!r}.")
    claimed = claimed_method(name)
    if (method := name.strip().lower().replace("_", "-")) in discover("method"):
        raise HarnessError(
            f"The name {name} is kept for pretrainings run here. Pass another --name: "
            f"{method}{CLAIM_SIGN}released also puts that method's published figures beside the scores."
        )
    if source and claimed != source and claimed in figure_files():
        raise HarnessError(f"--name {name} claims the figures of {claimed}, but the weights are from {source}.")
    return name


@dataclass(frozen=True)
class Import:
    checkpoint: Checkpoint
    origin: Origin

    def description(self) -> list[str]:
        checkpoint, name = self.checkpoint, self.origin.job.method
        lines = checkpoint.description(self.origin.backbone_settings)
        if (source := checkpoint.found.provenance.method) in figure_files() and claimed_method(name) != source:
            lines.append(f"  For the published figures of {source} beside the scores: --name {source}{CLAIM_SIGN}LABEL")
        return lines


def import_checkpoint(request: Request, preset: Preset, engine: Engine, overrides: Overrides) -> Import:
    assert request.checkpoint is not None
    checkpoint = read_checkpoint(request.checkpoint)
    name = checkpoint.path.stem if request.name is None else request.name
    name = checked_name(name, checkpoint.found.provenance.method)
    backbone, source = checkpoint.found.backbone, checkpoint.found.settings
    if request.backbone and not {backbone.name, "all"} & set(listed(request.backbone)):
        raise HarnessError(f"{checkpoint.path} holds a {backbone.name} backbone. Leave out --backbone, or include it.")
    fields = type(source).model_fields
    weights = checkpoint.weights({key: value for key, value in overrides.values["backbone"].items() if key in fields})
    _, changes = overrides.apply(source, "backbone")
    with checkpoint.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    origin = imported_origin(
        name, weights, checkpoint.layout, digest, changes, checkpoint.differences(), preset, engine
    )
    if request.recipe == "method" and (plugin := discover("method").get(weights.provenance.method)):
        origin = replace(origin, method=plugin.load(Method))
    return Import(checkpoint, origin)
