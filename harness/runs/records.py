"""The JSON record that each job writes. Records are the truth; the report is a function of them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from harness.exhibits import Exhibit
from harness.runs.overrides import describe_changes

FORMAT_VERSION = 1

CHECKPOINT = "checkpoint"  # the key of an imported file among a job's settings and fingerprints

Selection = Literal["best", "last"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Score(_Strict):
    setting: str  # one job can give several readings, such as `svm` and `standardised`
    metric: str
    value: float  # percent, unless the metric's name gives a unit
    selection: Selection = "last"  # `best` was chosen on the test set, as the papers do


class Outcome(_Strict):
    """What a job measured."""

    scores: list[Score] = []
    curves: dict[str, list[float]] = {}  # one value per epoch or voting round
    per_shape: dict[str, list[int] | list[float]] = {}  # in test order: `labels`, and `<setting>/<selection>` results
    class_names: list[str] = []  # of the labels in `per_shape`
    details: dict[str, float | int | str] = {}
    timed_on: str = ""  # the hardware, if the times were all taken on it with no other job of the run beside them
    exhibits: dict[str, Exhibit] = {}  # what the report is to draw, by a short name


class Job(_Strict):
    """What is known of a job before it runs."""

    id: str  # hash of all that can change the result
    group: str  # the same hash without the seeds: only jobs of one group may be pooled
    parent: str | None = None  # the job whose weights this one starts from
    method: str
    backbone: str
    preset: str
    pretrain_data: str
    pretrain_seed: int
    protocol: str | None = None  # None for a pretraining
    dataset: str
    setting: str = ""
    seed: int
    planned_seeds: int = 1
    spread: str = "seeds"  # what differs from seed to seed: seeds, folds or voting seeds
    settings: dict[str, dict[str, Any]]  # in full, under `method`, `backbone` and `protocol`
    overrides: dict[str, Any] = {}  # those changed by the user, by their `--set` keys
    code: dict[str, str]  # hashes and versions of the method, backbone, protocol and training loop
    precision: str
    fingerprints: dict[str, str]  # by dataset name
    differences: list[str] = []  # from the papers' conditions
    command: list[str] = []  # the options of `run` that repeat an evaluation, but for `--data` and the seeds

    @property
    def stage(self) -> str:
        return self.protocol or ("import" if CHECKPOINT in self.settings else "pretraining")

    @property
    def title(self) -> str:
        names = filter(None, (self.method, self.backbone, self.stage, self.dataset, self.setting))
        of = f" of pretraining {self.pretrain_seed}" if self.protocol and self.pretrain_seed else ""
        changes = f" ({' '.join(describe_changes(self.overrides))})" if self.overrides else ""
        return f"{' '.join(names)} seed {self.seed}{of}{changes}"


class Record(_Strict):
    format_version: int = FORMAT_VERSION
    job: Job
    outcome: Outcome = Outcome()
    error: str | None = None  # a failed job has no scores and is tried again by the next run
    seconds: float
    finished: str  # ISO 8601, UTC
    hardware: str
    versions: dict[str, str]
