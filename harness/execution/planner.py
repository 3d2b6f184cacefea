"""Turns a request into jobs, checking every name, setting and dataset on the way."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from harness.backbones.base import Backbone
from harness.backbones.weights import backbone_in
from harness.contracts.protocol import Protocol, Task
from harness.data.catalog import DEMO_DATASETS, DEMO_PRETRAINING, data_folder
from harness.differences import Difference
from harness.errors import HarnessError, MissingDataError, UnsupportedError
from harness.execution import datasets, imports
from harness.execution.compute import protocol_of
from harness.execution.overrides import Overrides
from harness.execution.pairings import Pairing, pair
from harness.execution.placement import place, sharing_cores
from harness.execution.plan import Plan
from harness.execution.request import Request, Source, as_words, listed, methods_and_protocols
from harness.execution.running import timing_machine, versions
from harness.execution.starts import Starts, as_differences
from harness.execution.sweeps import Point, expand
from harness.plugins import loading
from harness.plugins.discovery import Plugin, PluginError, own_traceback
from harness.runs.code_history import recall_side_files
from harness.runs.job import CHECKPOINT, Inputs, Job
from harness.runs.store import Store
from harness.settings import Preset, named_preset
from harness.training.method import Method

MOST_JOBS = 100_000
UNCHECKED = Difference("unchecked", text="imported weights may have been pretrained on scored shapes")
METHOD_RECIPE = Difference("recipe", "method", "its paper's own fine-tuning recipe")
BACKBONE_RECIPE = Difference("recipe", "backbone", "the backbone's fine-tuning recipe, not its paper's")


class _Planner:
    """Adds the jobs of one plain request, or of one row of a sweep, to the plan.

    `template` holds the fields that all of the command's jobs share.
    """

    def __init__(self, point: Point, plan: Plan, template: Job) -> None:
        self.point, self.request, self.plan = point, point.request, plan
        self.template = template.replace(sweeps=list(point.rows)).with_inputs(
            own_recipe=self.request.recipe == "method"
        )
        methods, protocols = methods_and_protocols(self.request.method, self.request.protocol)
        self.overrides = Overrides(self.request.settings, [plugin.name for plugin in methods + protocols])
        self.starts = Starts(plan, self.request, self.overrides)
        self.protocols: dict[Plugin, type[Protocol]] = {}
        self.methods: dict[Plugin, type[Method]] = {}
        self.imports = (
            [self.starts.checkpoint(self.request.checkpoint, self.template)] if self.request.checkpoint else []
        )
        if self.request.encoder is not None:
            encoder = imports.encoder_class(self.request.encoder)
            name = imports.checked_name(self.request.name or encoder.name)
            self.imports.append(self.starts.encoder(name, encoder, self.template.with_inputs(encoder=encoder)))
        for plugin in protocols:
            with self.noting_obstacles(plugin.name):
                self.protocols[plugin] = plugin.load(Protocol)
        for plugin in methods:
            with self.noting_obstacles(plugin.name):
                if plugin.classes(Backbone) and not plugin.classes(Method):
                    start = self.template.with_inputs(plugins={"backbone": plugin})
                    self.imports.append(self.starts.encoder(plugin.name, backbone_in(plugin), start))
                elif plugin.classes(Method) or "all" not in listed(self.request.method):
                    self.methods[plugin] = plugin.load(Method)

    @contextmanager
    def noting_obstacles(self, label: str) -> Iterator[None]:
        """Notes an error that rules out only one part of the run, and goes on. A mistake in the request is raised."""
        try:
            yield
        except MissingDataError as error:  # a set that is also needed for pretraining has the longer advice
            name = str(error).partition(" ")[0]
            self.plan.missing[name] = max(str(error), self.plan.missing.get(name, ""), key=len)
        except UnsupportedError as error:
            self.plan.unsupported[f"{label}: {error}"] = None
        except PluginError as error:
            self.plan.broken[str(error)] = None
        except HarnessError:
            raise
        except Exception as error:
            self.plan.broken[f"Planning failed:\n{own_traceback(error)}"] = None

    def pretraining_source(self, method: type[Method], scored: Source | None) -> Source:
        if self.request.pretrain_data is not None:
            return self.request.pretrain_data
        is_real = scored is not None and not datasets.is_demo(getattr(scored, "name", scored))
        if method.pretrain_data is None and is_real:
            return scored
        source = DEMO_PRETRAINING if self.plan.preset == "demo" else method.pretrain_data or "modelnet40"
        try:
            datasets.load(source, self.template.inputs)
        except MissingDataError as error:
            other = "DIR" if source == "modelnet40" else "modelnet40, or --pretrain-data DIR"
            raise MissingDataError(f"{error} Or pretrain on other shapes: --pretrain-data {other}.") from None
        return source

    def sources(self, protocol: type[Protocol]) -> list[Source | None]:
        """The datasets asked for, or else the protocol's own."""
        if protocol.measures_pretraining:
            return [None]
        defaults = [self.point.default_dataset] if self.point.default_dataset else protocol.datasets
        demos = {demo.role: name for name, demo in DEMO_DATASETS.items()} if self.plan.preset == "demo" else {}
        return listed(self.request.dataset) or [demos.get(name, name) for name in defaults]

    def with_scored_set(self, job: Job, source: Source | None) -> Job:
        if source is None:
            return job
        job = job.with_inputs(datasets={"scored": source}, validating=self.request.split == "val")
        datasets.scored_set(job.inputs)
        return job

    def add_all(self) -> None:
        plan = self.plan
        # Timing comes last, as it reads a pretraining that the others have planned.
        protocols = sorted(self.protocols.items(), key=lambda item: item[1].measures_pretraining)
        work = [(plugin, protocol, source) for plugin, protocol in protocols for source in self.sources(protocol)]
        for job, (plugin, _, source) in product(self.imports, work):
            with self.noting_obstacles(label := f"{plugin.name} of {job.method} on {job.backbone}"):
                if source is None:
                    raise UnsupportedError("imported weights have no pretraining to measure")
                self.add_evaluations(self.with_scored_set(job, source), plugin, label)
        for pairing in pair(self.methods, self.request, plan.preset, self.overrides, self.imports):
            if not isinstance(pairing, Pairing):
                (plan.unsupported if isinstance(pairing, str) else plan.broken)[str(pairing)] = None
                continue
            with self.noting_obstacles(pairing.method.name):
                pairing.settings(plan.preset, self.overrides)  # a bad setting is named even where all data is missing
                pairing.network(plan.preset, self.overrides)
                for plugin, protocol, source in work:
                    self.add_pairing(pairing, plugin, protocol.per_point, source)
        if not plan.broken:  # a broken plug-in's settings are not known
            if not self.methods and (keys := list(self.overrides.values[""])):
                raise HarnessError(f"A checkpoint has no setting {keys[0]!r}. Use backbone.KEY or PROTOCOL.KEY.")
            self.overrides.check_all_known()

    def add_pairing(self, pairing: Pairing, plugin: Plugin, per_point: bool, source: Source | None) -> None:
        label, job = f"{plugin.name} of {pairing.method.name} on {pairing.backbone.name}", None
        with self.noting_obstacles(label):
            job = self.with_scored_set(self.template, source)
        with self.noting_obstacles(label):  # also without the scored set, so that one run lists all that is missing
            shapes = self.pretraining_source(self.methods[pairing.method], source)
            datasets.load(shapes, self.template.inputs)
            if job:
                first = self.starts.pretraining(pairing, job.with_inputs(datasets={"pretraining": shapes}), per_point)
                for seed in range(self.request.pretrain_seeds):
                    self.add_evaluations(first.replace(pretrain_seed=seed, seed=seed).identified(), plugin, label)

    def is_timed_here(self, pretraining: Job) -> bool:
        """Whether a pretraining has run, or is about to, on this hardware and version of torch."""
        if not (record := self.plan.store.finished(pretraining.id)):
            return pretraining.id in self.plan.jobs
        here = self.request.executor == "slurm" or record.timed_on == self.plan.placement.machine
        return bool(record.timed_on) and here and record.versions.get("torch") == versions()["torch"]

    def add_evaluations(self, start: Job, plugin: Plugin, label: str) -> None:
        """Adds a protocol's jobs, and the pretraining or import `start` that makes their weights."""
        timing = plugin.load(Protocol).measures_pretraining
        job = start.with_inputs(plugins={"protocol": plugin}).replace(
            kind="evaluate",
            parent=None if timing and not self.is_timed_here(start) else start.id,
            protocol=plugin.name,
            split="val" if start.inputs.validating else "test",
            machine=timing_machine(self.plan.placement.machine) if timing else "",
        )
        protocol = protocol_of(job)
        job = self.with_conditions(job, protocol)
        variants = [self.overrides.apply(protocol.defaults(), plugin.name)]
        if not job.control and not all(method.pretrained for method in self.methods.values()):
            # A gain needs one recipe on both sides, so a method is also tuned with its control's, which never freezes.
            scratch = type(protocol)(replace(protocol.setup, pretrained=False)).defaults()
            variants.append(self.overrides.apply(protocol.defaults(), plugin.name, start=scratch))
        for settings, changes in variants[:1] if variants[-1] == variants[0] else variants:
            tasks = protocol.tasks(settings)
            affected = f"{'part of ' if tasks else ''}{label}, {protocol.dataset.name}"
            self.plan.unsupported |= {f"{affected}: {reason}": None for reason in protocol.left_out}
            if tasks and job.parent:
                leaks = [each for each in job.differences if each.key == "overlap"]  # also stored with its weights
                self.add(start.replace(differences=list(dict.fromkeys(start.differences + leaks))))
            for task in tasks:
                self.add_task(job.with_inputs(protocol_settings=settings.model_dump()), start, task, changes)

    def with_conditions(self, job: Job, protocol: Protocol) -> Job:
        """The job with its dataset, any overlap with its pretraining, and the recipe where there is a choice."""
        setup, scored, overrides = protocol.setup, protocol.dataset, job.overrides
        differences = [*job.differences, *scored.differences]
        for dataset in (scored, setup.pretraining.dataset if setup.pretraining else scored):
            self.plan.notes |= dict.fromkeys(datasets.how_read(dataset))
        datasets.refuse_leaked_weights(job.differences, self.request.allow_overlap)
        if setup.pretraining and not job.machine:
            differences += datasets.overlap(setup.pretraining.dataset, scored, self.request.allow_overlap)
            if setup.validating:  # these weights may be scored on the test set later, as a checkpoint
                whole = datasets.load(job.inputs.datasets["scored"], job.inputs)
                differences += datasets.overlap(setup.pretraining.dataset, whole, self.request.allow_overlap)
        elif not (setup.pretraining or scored.benchmark):
            differences.append(UNCHECKED)
        owner = job.inputs.plugins.get("control_of") or job.inputs.plugins.get("method")
        other = replace(setup, recipe_of=None if setup.recipe_of or not owner else owner.load(Method))
        if type(protocol)(other).defaults() != protocol.defaults():
            differences.append(METHOD_RECIPE if setup.recipe_of else BACKBONE_RECIPE)
            if setup.recipe_of:
                overrides = overrides | {"recipe": "method"}
        fingerprints = job.fingerprints | {"scored": scored.fingerprint}
        return job.replace(dataset=scored.name, fingerprints=fingerprints, differences=differences, overrides=overrides)

    def add_task(self, template: Job, start: Job, task: Task, changes: dict[str, Any]) -> Job:
        """Adds a job for each seed of a task, after those of the task that it follows. Returns the first seed's."""
        parent = self.add_task(template, start, task.after, changes) if task.after else start
        settings = task.settings.model_dump(mode="json")
        # A change to a list of settings, such as the ways of few-shot, only chooses which tasks run.
        own = {key: value for key, value in changes.items() if settings.get(key.rpartition(".")[2]) == value}
        stated = [each if isinstance(each, Difference) else Difference(each) for each in task.differences]
        job = template.replace(
            parent=template.parent and parent.id,
            setting=task.setting,
            seed=0,
            planned_seeds=task.seeds,
            spread=task.spread,
            settings=template.settings | {"protocol": settings},
            overrides=template.overrides | own,
            fingerprints=template.fingerprints | task.fingerprints,
            differences=[*template.differences, *stated, *as_differences(own)],
            command=_options_to_repeat(template, self.request, changes),
        )
        job = self.plan.identified(job, parent)
        for seed in range(task.seeds):
            self.add(job.replace(seed=seed).identified(parent))
        keeps_model = not task.after and template.inputs.plugins["protocol"].load(Protocol).keeps_model
        for kept in filter(None, (job.parent, keeps_model and job.id)):
            self.plan.jobs[str(kept)] = self.plan.jobs[str(kept)].with_inputs(keeps_weights=True)
        return job

    def add(self, job: Job) -> None:
        """Adds a job. If the plan already has it, it also joins this row of the sweep."""
        first = self.plan.jobs.setdefault(job.id, job)
        self.plan.jobs[job.id] = first.replace(sweeps=list(dict.fromkeys(first.sweeps + job.sweeps)))
        if len(self.plan.jobs) > MOST_JOBS:
            raise _too_large()


def _too_large() -> HarnessError:
    return HarnessError(f"That is over {MOST_JOBS:,} jobs, the limit of one command. Ask for fewer seeds or settings.")


def _options_to_repeat(job: Job, request: Request, protocol_changes: dict[str, Any]) -> list[str]:
    """The options that repeat a job. Files and folders go by name, so that a record tells nothing of the machine."""
    options: dict[str, Any] = {}
    if request.checkpoint and (job.inputs.checkpoint or job.control_of == CHECKPOINT):
        options = {"checkpoint": request.checkpoint.name, "name": request.name}
    if "method" in job.settings:
        methods = [job.control_of if "control_of" in job.settings else "", job.method]
        options |= {"method": methods, "backbone": job.backbone, "pretrain_data": job.pretrain_data}
    elif not job.inputs.checkpoint:
        options = {"method": job.method}
    options |= {"protocol": job.protocol, "dataset": job.dataset, "split": job.inputs.validating and "val"}
    options |= {"preset": job.preset, "recipe": job.overrides.get("recipe")}
    options |= {
        name: getattr(request, name) for name in ("precision", "up_axis", "columns", "deterministic", "allow_overlap")
    }
    options["settings"] = {key: value for key, value in (job.overrides | protocol_changes).items() if key != "recipe"}
    return as_words({name: value for name, value in options.items() if value})


def _preset(request: Request, folder: Path | None, on_gpu: bool) -> tuple[Preset, str]:
    """The preset, and a sentence that says why and how to get another."""
    if request.preset:
        unused = request.preset == "demo" and folder and not request.dataset
        reason = "as asked. It uses your data only if you name a --dataset." if unused else "as asked."
        return named_preset(request.preset), reason
    if not folder and all(map(datasets.is_demo, listed([request.dataset, request.pretrain_data]))):
        advice = "For real data, pass --data DIR or run `python -m harness data`."
        return "demo", f"as there is no data folder: generated shapes, tiny models. {advice}"
    if on_gpu:
        return "paper", "as there is real data and a GPU. For a quick run, pass --preset small or demo."
    return "small", "as there is real data but no GPU: reduced models. For the published ones, pass --preset paper."


def make_plan(request: Request) -> Plan:
    """The jobs of a request. The rows of a sweep share one plan, so their identical jobs run once."""
    placement, points = place(request), expand(request)
    folder, store = data_folder(request.data), Store(request.results)
    preset, reason = _preset(request, folder, placement.engine.device.type == "cuda")
    seeds = request.seeds or (3 if preset == "demo" else 10)
    if len(points) * request.pretrain_seeds * seeds > MOST_JOBS:
        raise _too_large()
    template = Job(
        kind="pretrain",
        method="",
        backbone="",
        preset=preset,
        pretrain_data="",
        settings={},
        code={},
        fingerprints={},
        precision=placement.engine.precision,
        deterministic=placement.engine.deterministic,
        differences=[] if preset == "paper" else [Difference("preset", preset, f"{preset} preset")],
        tags=listed(request.tag),
        requested=time.time(),
        inputs=Inputs(
            data_folder=folder,
            up_axis=request.up_axis,
            columns=request.columns,
            seeds=seeds,
            tensorboard=request.tensorboard,
        ),
    )
    with loading.afresh():
        plan = Plan(request, preset, placement, store, recall_side_files(store))
        for point in points:
            _Planner(point, plan, template).add_all()
    plan.placement = sharing_cores(placement, request, plan.jobs.values())
    plan.notes = dict.fromkeys([f"Preset {preset}, {reason}", str(plan.placement)]) | plan.notes
    return plan
