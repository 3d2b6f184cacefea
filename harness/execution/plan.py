"""The jobs of a run, and which of them are left to do."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.backbones.weights import DamagedWeightsError, Weights
from harness.contracts.protocol import Protocol, Task
from harness.runs.imports import Import
from harness.runs.origins import Origin
from harness.runs.placement import Placement
from harness.runs.records import Job
from harness.runs.request import Request
from harness.runs.store import Stamp, Store
from harness.settings import Preset
from harness.training.engine import Engine


@dataclass(frozen=True)
class Evaluation:
    job: Job
    protocol: Protocol
    task: Task
    pretrains = False

    @property
    def is_timing(self) -> bool:
        return self.protocol.measures_pretraining


Step = Origin | Evaluation


@dataclass
class Plan:
    """The cached properties are for a finished plan."""

    request: Request
    preset: Preset
    preset_reason: str
    placement: Placement
    store: Store
    steps: dict[str, Step] = field(default_factory=dict)  # by job id, parents first
    missing: dict[str, None] = field(default_factory=dict)  # datasets, each with how to get it
    unsupported: dict[str, None] = field(default_factory=dict)  # pairings, each with its reason
    broken: dict[str, None] = field(default_factory=dict)  # plug-ins, each with its traceback
    imported: Import | None = None
    tensorboard: Path | None = None

    @property
    def engine(self) -> Engine:
        return self.placement.engine

    @cached_property
    def parents(self) -> set[str | None]:
        return {step.job.parent for step in self.steps.values()}

    @cached_property
    def measured(self) -> frozenset[str]:
        """The pretrainings whose own time is a result."""
        return frozenset(step.job.parent for step in self.steps.values() if step.is_timing and step.job.parent)

    @cached_property
    def timed(self) -> frozenset[str]:
        """The jobs that need their device to themselves."""
        return self.measured | {job_id for job_id, step in self.steps.items() if step.is_timing}

    @cached_property
    def pending(self) -> dict[str, Stamp]:
        """Unfinished jobs, those whose weights are damaged, and those whose weights are needed but gone.

        Each has its record's stamp, by which to tell whether another process has run it since.
        """
        stamps = {job_id: self.store.stamp(job_id) for job_id in self.steps}
        needed: set[str] = set()
        for job_id, step in reversed(self.steps.items()):
            if job_id in needed or not self.store.finished(job_id) or self._has_damaged_weights(step):
                needed.add(job_id)
                if step.job.parent and not step.is_timing and not self.store.weights_path(step.job.parent).exists():
                    needed.add(step.job.parent)
        return {job_id: stamp for job_id, stamp in stamps.items() if job_id in needed}

    def pending_steps(self) -> list[Step]:
        return [self.steps[job_id] for job_id in self.pending]

    def _has_damaged_weights(self, step: Step) -> bool:
        backbone = step.backbone if isinstance(step, Origin) else step.protocol.setup.backbone
        try:
            if (path := self.store.weights_path(step.job.id)).exists():
                Weights.load(path, backbone)
        except DamagedWeightsError:
            return True
        return False
