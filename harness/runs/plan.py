"""The jobs of a run, and which of them are left to do."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.contracts.protocol import Protocol, Task
from harness.runs.imports import Import
from harness.runs.origins import Origin
from harness.runs.records import Job
from harness.runs.store import Store
from harness.settings import Preset
from harness.training.engine import Engine
from harness.training.weights import DamagedWeightsError, Weights


@dataclass(frozen=True)
class Evaluation:
    job: Job
    protocol: Protocol
    task: Task


@dataclass
class Plan:
    preset: Preset
    preset_reason: str
    engine: Engine
    store: Store
    steps: dict[str, Origin | Evaluation] = field(default_factory=dict)  # by job id, parents first
    missing: dict[str, None] = field(default_factory=dict)  # datasets, each with how to get it
    unsupported: dict[str, None] = field(default_factory=dict)  # pairings, each with its reason
    broken: dict[str, None] = field(default_factory=dict)  # plug-ins, each with its traceback
    imported: Import | None = None
    tensorboard: Path | None = None

    def pending(self) -> list[Origin | Evaluation]:
        """Unfinished jobs, those whose weights are damaged, and those whose weights are needed but gone."""
        needed: set[str] = set()
        for step in reversed(self.steps.values()):
            if step.job.id in needed or not self.store.finished(step.job.id) or self._has_damaged_weights(step):
                needed.add(step.job.id)
                takes_weights = isinstance(step, Evaluation) and not step.protocol.measures_pretraining
                if takes_weights and step.job.parent and not self.store.weights_path(step.job.parent).exists():
                    needed.add(step.job.parent)
        return [step for step in self.steps.values() if step.job.id in needed]

    def _has_damaged_weights(self, step: Origin | Evaluation) -> bool:
        backbone = step.backbone if isinstance(step, Origin) else step.protocol.setup.backbone
        try:
            if (path := self.store.weights_path(step.job.id)).exists():
                Weights.load(path, backbone)
        except DamagedWeightsError:
            return True
        return False
