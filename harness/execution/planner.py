"""Turns a request into jobs, checking every name, setting and dataset on the way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

from harness.backbones.base import Backbone
from harness.contracts.protocol import Protocol, Setup
from harness.data.dataset import Dataset
from harness.errors import HarnessError, MissingDataError, UnsupportedError
from harness.plugins.discovery import Plugin, PluginError, own_traceback
from harness.runs.command import repeating
from harness.runs.encoders import encoder_origin, randomised
from harness.runs.evaluations import evaluation_job, marked_with_recipe
from harness.runs.imports import checked_name, import_checkpoint
from harness.runs.origins import Origin, Subject, pretraining_origin
from harness.runs.overrides import Overrides
from harness.runs.placement import Placement, place
from harness.runs.plan import Evaluation, Plan
from harness.runs.request import Request, Source, plugins
from harness.runs.sources import Sources
from harness.runs.store import Store
from harness.runs.subjects import Imported, pair
from harness.runs.sweeps import expand
from harness.runs.tensorboard import log_folder
from harness.training.method import Method

DEFAULT_PROTOCOL = "linear-probe"


@dataclass(frozen=True)
class Decided:
    """What depends on the machine and the moment of planning, for another process to plan the same jobs by."""

    placement: Placement
    measured: frozenset[str]


class _Planner:
    """Adds one plain request's jobs to the plan."""

    def __init__(self, request: Request, plan: Plan, sources: Sources, decided: Decided | None) -> None:
        self.request, self.plan, self.sources, self.decided, engine = request, plan, sources, decided, plan.engine
        methods, protocols = (
            plugins("method", request.method),
            plugins("protocol", request.protocol or DEFAULT_PROTOCOL),
        )
        self.overrides = Overrides(request.settings, [plugin.name for plugin in methods + protocols])
        self.protocols: dict[Plugin, type[Protocol]] = {}
        self.methods: dict[Plugin, type[Method]] = {}
        self.imports: list[Origin] = []
        self.controlled: list[Imported] = []
        if request.checkpoint is not None:
            plan.imported = import_checkpoint(request, plan.preset, engine, self.overrides)
            found = plan.imported.checkpoint.found
            self.imports.append(plan.imported.origin)
            self.controlled.append((found.backbone, found.settings))
        if request.encoder:
            self.import_encoder(checked_name(request.name or request.encoder.name), request.encoder)
        for plugin in protocols:
            with self.noting_obstacles(plugin.name):
                self.protocols[plugin] = plugin.load(Protocol)
        for plugin in methods:
            with self.noting_obstacles(plugin.name):
                if not plugin.classes(Method) and plugin.classes(Backbone):
                    self.import_encoder(plugin.name, plugin.load(Backbone))
                else:
                    self.methods[plugin] = plugin.load(Method)

    def import_encoder(self, name: str, encoder: type[Backbone]) -> None:
        self.imports.append(encoder_origin(name, encoder, self.plan.preset, self.plan.engine, self.overrides))
        self.controlled.append((randomised(self.imports[-1]), None))

    @contextmanager
    def noting_obstacles(self, label: str) -> Iterator[None]:
        """What stops one part of a run leaves the others standing. A mistake in the request stops all."""
        try:
            yield
        except MissingDataError as error:
            self.plan.missing[str(error)] = None
        except UnsupportedError as error:
            self.plan.unsupported[f"{label}: {error}"] = None
        except PluginError as error:
            self.plan.broken[str(error)] = None
        except HarnessError:
            raise
        except Exception as error:
            self.plan.broken[f"Planning failed:\n{own_traceback(error)}"] = None

    def add_all(self) -> None:
        plan = self.plan
        # Timing comes last, as it reads a pretraining that the others have planned.
        protocols = sorted(self.protocols.items(), key=lambda item: item[1].measures_pretraining)
        for origin, (plugin, protocol) in product(self.imports, protocols):
            self.add_imported(origin, plugin, protocol)
        for subject in pair(self.methods, self.request.backbone, self.controlled):
            if isinstance(subject, str):
                plan.unsupported[subject] = None
                continue
            with self.noting_obstacles(subject.plugin.name):
                _, network, _ = subject.settings(plan.preset, self.overrides)  # even where all data is missing
                if not subject.method.pretrained:
                    subject.backbone(network)  # raises where an encoder cannot be made random
                for plugin, protocol in protocols:
                    label = f"{plugin.name} of {subject.plugin.name} on {subject.backbone.name}"
                    sources = [None] if protocol.measures_pretraining else self.to_score(protocol)
                    for source in sources:
                        with self.noting_obstacles(label):
                            self.add(subject, plugin, protocol, source, label)
        if not plan.broken:  # a broken plug-in's settings are not known
            if not self.methods and (keys := list(self.overrides.values[""])):
                raise HarnessError(f"A checkpoint has no setting {keys[0]!r}. Use backbone.KEY or PROTOCOL.KEY.")
            self.overrides.check_all_known()

    def to_score(self, protocol: type[Protocol]) -> list[Source]:
        default = self.request.default_dataset
        return self.sources.to_score((default,) if default else protocol.datasets)

    def add(
        self, subject: Subject, plugin: Plugin, protocol_class: type[Protocol], source: Source | None, label: str
    ) -> None:
        plan, scored = self.plan, None
        with self.noting_obstacles(label):
            scored = None if source is None else self.sources.load(source)
        if source is not None and scored is None:
            if subject.method.pretrain_data or self.request.pretrain_data is not None:
                self.sources.to_pretrain(subject.method.pretrain_data, None)  # one run lists all that is missing
            return
        shapes = self.sources.to_pretrain(subject.method.pretrain_data, scored)
        for seed in range(self.request.pretrain_seeds):
            origin = pretraining_origin(
                subject, shapes, protocol_class.per_point, seed, plan.preset, plan.engine, self.overrides
            )
            protocol = protocol_class(self.setup(origin, scored or shapes, protocol_class.measures_pretraining))
            self.add_tasks(origin, plugin, protocol, label, subject.network is not None)

    def add_imported(self, origin: Origin, plugin: Plugin, protocol_class: type[Protocol]) -> None:
        label = f"{plugin.name} of {origin.job.method} on {origin.backbone.name}"
        if protocol_class.measures_pretraining:
            self.plan.unsupported[f"{label}: imported weights have no pretraining to measure"] = None
            return
        for source in self.to_score(protocol_class):
            with self.noting_obstacles(label):
                protocol = protocol_class(self.setup(origin, self.sources.load(source)))
                self.add_tasks(origin, plugin, protocol, label, True)

    def add_tasks(self, origin: Origin, plugin: Plugin, protocol: Protocol, label: str, imported: bool) -> None:
        plan = self.plan
        settings, changes = self.overrides.apply(protocol.defaults(), plugin.name)
        tasks = protocol.tasks(settings)
        start, hardware = marked_with_recipe(origin, protocol), plan.placement.machine
        affected = f"{'part of ' if tasks else ''}{label}, {protocol.dataset.name}"
        plan.unsupported |= {f"{affected}: {reason}": None for reason in protocol.left_out}
        for task in tasks:
            if not protocol.measures_pretraining or protocol.setup.pretrained_here:
                plan.steps.setdefault(origin.job.id, origin)
            for task_seed in range(task.seeds):
                job = evaluation_job(start, plugin, protocol, task, task_seed, changes, hardware)
                job.command = repeating(job, self.request, changes, imported)
                plan.steps.setdefault(job.id, Evaluation(job, protocol, task))

    def is_timed_here(self, origin: Origin) -> bool:
        plan = self.plan
        if self.decided:
            return origin.job.id in self.decided.measured
        if not (record := plan.store.finished(origin.job.id)):
            return origin.job.id in plan.steps
        on_slurm = self.request.executor == "slurm"  # whose nodes are not known from here
        return bool(record.outcome.timed_on) and (on_slurm or record.outcome.timed_on == plan.placement.machine)

    def setup(self, origin: Origin, dataset: Dataset, timing: bool = False) -> Setup:
        plan = self.plan
        return Setup(
            dataset=dataset,
            backbone=origin.backbone,
            backbone_settings=origin.backbone_settings,
            preset=plan.preset,
            seeds=self.request.seeds or (3 if plan.preset == "demo" else 10),
            data_folder=self.sources.folder,
            pretrained=origin.pretrained,
            pretraining=origin.pretraining,
            recipe_of=origin.method if self.request.recipe == "method" else None,
            pretrained_here=timing and self.is_timed_here(origin),
        )


def make_plan(request: Request, decided: Decided | None = None) -> Plan:
    """The requests of a sweep share one plan, and so their identical jobs."""
    placement, plain_requests = decided.placement if decided else place(request), expand(request)
    sources = Sources(request, placement.engine)
    plan = Plan(request, sources.preset, sources.reason, placement, Store(request.results))
    plan.tensorboard = log_folder(request.results) if request.tensorboard else None
    for plain in plain_requests:
        _Planner(plain, plan, sources, decided).add_all()
    return plan
