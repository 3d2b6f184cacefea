"""A job: one pretraining, one import of weights, or one seed of an evaluation. Its id is known before it runs."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from harness.differences import Difference
from harness.plugins.discovery import Plugin
from harness.settings import assignments

CHECKPOINT = "checkpoint"  # stands for imported weights among a job's settings and fingerprints, and in `control_of`

_NAMES = {"kind", "method", "control_of", "backbone", "per_point", "preset", "protocol", "dataset", "split", "setting"}
_CONDITIONS = {"pretrain_data", "fingerprints", "precision", "deterministic", "machine"}


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


class SweepRow(NamedTuple):
    """A job's place in a named ablation or in a grid."""

    kind: Literal["ablation", "grid"]
    name: str  # the ablation's name, or the grid's keys joined by commas
    row: str  # the row's label, or the grid's point as `KEY=VALUE KEY=VALUE`


@dataclass(frozen=True)
class Inputs:
    """Where a job's code and data are. This is not stored, as a record tells nothing of the machine's paths."""

    plugins: dict[str, Plugin] = field(default_factory=dict)  # by role: method, backbone, protocol and `control_of`
    datasets: dict[str, Any] = field(default_factory=dict)  # names, folders or objects, by `pretraining` and `scored`
    data_folder: Path | None = None
    up_axis: str | None = None
    columns: str | None = None
    validating: bool = False  # whether the scored dataset's validation shapes are held out
    own_recipe: bool = False  # whether to fine-tune as the method's paper does
    checkpoint: Path | None = None
    encoder: Any = None  # a backbone class that was passed from Python
    protocol_settings: dict[str, Any] = field(default_factory=dict)  # those that the protocol's tasks were made from
    seeds: int = 1
    keeps_weights: bool = False
    tensorboard: bool = False


class Job(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    id: str = ""  # a hash of all that can change the result
    group: str = ""  # the same without the seeds. Only jobs of one group are pooled
    parent: str | None = None  # the job whose weights this one starts from
    kind: Literal["pretrain", "import", "evaluate"]

    method: str
    control: bool = False  # whether its weights are random
    control_of: str = ""  # the method, or `CHECKPOINT`, whose network a control copies; empty for the backbone's own
    backbone: str
    per_point: bool = False  # whether the backbone is a variant made for segmentation
    preset: str
    pretrain_data: str
    pretrain_seed: int = 0

    protocol: str | None = None
    dataset: str = ""
    split: Literal["test", "val"] = "test"
    setting: str = ""
    seed: int = 0
    planned_seeds: int = 1
    spread: str = "seeds"  # what differs from seed to seed: seeds, folds or voting seeds

    settings: dict[str, dict[str, Any]]  # in full, under `method` or `CHECKPOINT`, `backbone` and `protocol`
    overrides: dict[str, Any] = {}  # those that the user changed, by their `--set` keys, and `recipe`
    code: dict[str, str]  # digests, under `method` or `import`, `backbone`, `loop` and `protocol`
    fingerprints: dict[str, str]  # of data, under `pretraining` or `CHECKPOINT`, `scored`, and a task's own names
    precision: str
    deterministic: bool = False
    machine: str = ""  # where the result is a time: the hardware, torch's version and the compile mode

    differences: list[Difference] = []  # from the papers' conditions
    sweeps: list[SweepRow] = []
    tags: list[str] = []
    command: list[str] = []  # the options of `run` that repeat an evaluation, without `--data` and the seeds
    requested: float = 0  # the Unix time that tells which code was run last; see `superseded`
    inputs: SkipValidation[Inputs] = Field(default_factory=Inputs, exclude=True, repr=False)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def with_inputs(self, **inputs: Any) -> Self:
        """The job with some inputs replaced. `plugins` and `datasets` are added to those that it has."""
        more = {name: getattr(self.inputs, name) | inputs[name] for name in ("plugins", "datasets") if name in inputs}
        return self.replace(inputs=replace(self.inputs, **inputs | more))

    def identified(self, parent: "Job | None" = None) -> Self:
        """The job with its `id` and `group` filled in."""
        group = digest(self.model_dump(include=_NAMES | _CONDITIONS | {"settings", "code"}), parent and parent.group)
        return self.replace(group=group, id=digest(group, self.pretrain_seed, self.seed))

    @property
    def question(self) -> str:
        """A hash of what the user asked for. An edit to code or defaults gives another group for the same question."""
        asked = self.model_dump(include=_NAMES | _CONDITIONS | {"overrides"})
        if self.settings.get(CHECKPOINT, {}).get("layout") == "encoder":  # its weights are a product of its code
            del asked["fingerprints"][CHECKPOINT]
        return digest(asked, self.settings["backbone"] if self.control_of == CHECKPOINT else None)

    @property
    def pretrains(self) -> bool:
        return self.kind == "pretrain" and not self.control

    @property
    def stage(self) -> str:
        return self.protocol or ("import" if self.kind == "import" else "pretraining")

    @property
    def title(self) -> str:
        like = self.control_of and f"like {self.control_of}"
        split = "on validation" if self.split == "val" else ""
        names = filter(None, (self.method, like, self.backbone, self.stage, self.dataset, self.setting, split))
        of = f" of pretraining {self.pretrain_seed}" if self.protocol and self.pretrain_seed else ""
        changes = f" ({' '.join(assignments(self.overrides))})" if self.overrides else ""
        return f"{' '.join(names)} seed {self.seed}{of}{changes}"
