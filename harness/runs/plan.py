"""Turns a request into jobs, checking every name, setting and dataset on the way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.contracts.backbone import Backbone
from harness.contracts.method import Method
from harness.contracts.protocol import Protocol, Setup, Task
from harness.data.dataset import Dataset
from harness.discovery import Plugin
from harness.errors import HarnessError, MissingDataError, UnsupportedError
from harness.runs.identity import identified
from harness.runs.imports import Import, import_checkpoint
from harness.runs.origins import Origin, Subject, pretraining_origin
from harness.runs.overrides import Overrides, describe_changes
from harness.runs.records import Job
from harness.runs.request import Request, Source, plugins
from harness.runs.sources import Sources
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
    imported: Import | None = None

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


def _subjects(request: Request, plan: Plan) -> list[Subject]:
    methods = [(plugin, plugin.load(Method)) for plugin in plugins("method", request.method)]
    defaults = [method.default_backbone for _, method in methods if method.default_backbone]
    subjects = []
    for plugin, method in methods:
        backbones = plugins("backbone", request.backbone or method.default_backbone or sorted(set(defaults)) or "all")
        if plan.imported and not method.pretrained:  # a control matches each thing that it is compared with
            found = plan.imported.checkpoint.found
            subjects.append(Subject(plugin, method, found.backbone, found.settings))
            if not defaults:
                backbones = [each for each in backbones if request.backbone and each.name != found.backbone.name]
        for backbone in backbones:
            if method.backbones and backbone.name not in method.backbones:
                plan.unsupported[f"{plugin.name} on {backbone.name}: it needs {' or '.join(method.backbones)}"] = None
            else:
                subjects.append(Subject(plugin, method, backbone.load(Backbone)))
    return subjects


class _Planner:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.protocols = [(plugin, plugin.load(Protocol)) for plugin in plugins("protocol", request.protocol)]
        engine = Engine.choose(request.device, request.precision, request.compile)
        self.sources = Sources(request, engine)
        self.plan = Plan(self.sources.preset, self.sources.reason, engine, Store(request.results))
        owners = [plugin.name for plugin in plugins("method", request.method)] + [p.name for p, _ in self.protocols]
        self.overrides = Overrides(request.settings, owners)
        if request.checkpoint is not None:
            self.plan.imported = import_checkpoint(request, self.plan.preset, engine, self.overrides)
        self.subjects = _subjects(request, self.plan)

    @contextmanager
    def noting_obstacles(self, label: str) -> Iterator[None]:
        try:
            yield
        except MissingDataError as error:
            self.plan.missing[str(error)] = None
        except UnsupportedError as error:
            self.plan.unsupported[f"{label}: {error}"] = None

    def make(self) -> Plan:
        # Timing comes last, as it reads a pretraining that the others have planned.
        protocols = sorted(self.protocols, key=lambda pair: pair[1].measures_pretraining)
        if self.plan.imported:
            for plugin, protocol in protocols:
                self.add_imported(self.plan.imported.origin, plugin, protocol)
        for subject in self.subjects:
            subject.settings(self.plan.preset, self.overrides)  # checked even where all data is missing
            for plugin, protocol in protocols:
                label = f"{plugin.name} of {subject.plugin.name} on {subject.backbone.name}"
                sources = [None] if protocol.measures_pretraining else self.sources.to_score(protocol.datasets)
                for source in sources:
                    with self.noting_obstacles(label):
                        self.add(subject, plugin, protocol, source, label)
        if not self.subjects and (keys := list(self.overrides.values[""])):
            raise HarnessError(f"A checkpoint has no setting {keys[0]!r}. Use backbone.KEY or PROTOCOL.KEY.")
        self.overrides.check_all_known()
        return self.plan

    def add(
        self, subject: Subject, plugin: Plugin, protocol_class: type[Protocol], source: Source | None, label: str
    ) -> None:
        plan, scored = self.plan, None
        with self.noting_obstacles(label):
            scored = None if source is None else self.sources.load(source)
        if source is not None and scored is None:
            if subject.method.pretrain_data or self.request.pretrain_data is not None:
                self.sources.to_pretrain(
                    subject.method.pretrain_data, None
                )  # so that one run lists all that is missing
            return
        shapes = self.sources.to_pretrain(subject.method.pretrain_data, scored)
        for seed in range(self.request.pretrain_seeds):
            origin = pretraining_origin(
                subject, shapes, protocol_class.per_point, seed, plan.preset, plan.engine, self.overrides
            )
            self.add_tasks(origin, plugin, protocol_class(self.setup(origin, scored or shapes)), label)

    def add_imported(self, origin: Origin, plugin: Plugin, protocol_class: type[Protocol]) -> None:
        label = f"{plugin.name} of {origin.job.method} on {origin.backbone.name}"
        if protocol_class.measures_pretraining:
            self.plan.unsupported[f"{label}: a checkpoint has no pretraining to measure"] = None
            return
        for source in self.sources.to_score(protocol_class.datasets):
            with self.noting_obstacles(label):
                self.add_tasks(origin, plugin, protocol_class(self.setup(origin, self.sources.load(source))), label)

    def add_tasks(self, origin: Origin, plugin: Plugin, protocol: Protocol, label: str) -> None:
        plan = self.plan
        settings, changes = self.overrides.apply(protocol.defaults(), plugin.name)
        tasks = protocol.tasks(settings)
        plan.unsupported |= {f"{label}, {protocol.dataset.name}: {reason}": None for reason in protocol.left_out}
        for task in tasks:
            if not protocol.measures_pretraining or protocol.setup.pretrained_here:
                plan.steps.setdefault(origin.job.id, origin)
            for task_seed in range(task.seeds):
                job = self.evaluation_job(origin, plugin, protocol, task, task_seed, changes)
                plan.steps[job.id] = Evaluation(job, protocol, task)

    def setup(self, origin: Origin, dataset: Dataset) -> Setup:
        plan = self.plan
        record = plan.store.finished(origin.job.id)
        return Setup(
            dataset=dataset,
            backbone=origin.backbone,
            backbone_settings=origin.backbone_settings,
            preset=plan.preset,
            seeds=self.request.seeds or (3 if plan.preset == "demo" else 10),
            data_folder=self.sources.folder,
            pretrained=origin.pretrained,
            pretraining=origin.pretraining,
            pretrained_here=record.hardware == plan.engine.hardware() if record else origin.job.id in plan.steps,
        )

    def evaluation_job(
        self, origin: Origin, plugin: Plugin, protocol: Protocol, task: Task, seed: int, changes: dict[str, Any]
    ) -> Job:
        start, dataset = origin.job, protocol.dataset
        parent = self.evaluation_job(origin, plugin, protocol, task.after, 0, changes) if task.after else start
        settings = task.settings.model_dump(mode="json")
        # A change to a list of settings, such as the ways of few-shot, only chooses which tasks run.
        own_changes = {key: value for key, value in changes.items() if settings.get(key.rpartition(".")[2]) == value}
        differences = [*start.differences, *dataset.differences, *task.differences, *describe_changes(own_changes)]
        timed = protocol.measures_pretraining
        job = start.model_copy(
            update={
                "parent": None if timed and not protocol.setup.pretrained_here else parent.id,
                "protocol": plugin.name,
                "dataset": dataset.name,
                "setting": task.setting,
                "seed": seed,
                "planned_seeds": task.seeds,
                "spread": task.spread,
                "settings": start.settings | {"protocol": settings},
                "overrides": start.overrides | own_changes,
                "code": start.code | {"protocol": str(protocol.version)},
                "fingerprints": start.fingerprints | {dataset.name: dataset.fingerprint} | task.fingerprints,
                "differences": list(dict.fromkeys(differences)),
            }
        )
        return identified(job, parent, self.plan.engine.hardware() if timed else None)


def make_plan(request: Request) -> Plan:
    return _Planner(request).make()
