"""Builds a job's objects from its value alone, and computes its result."""

import sys
from dataclasses import replace
from pathlib import Path

from harness.backbones.base import Backbone, BackboneSettings
from harness.backbones.weights import Weights, backbone_in
from harness.contracts.protocol import Protocol, Setup, Task, Trial
from harness.errors import HarnessError
from harness.execution import datasets, imports
from harness.execution.request import MOST_SEEDS
from harness.plugins import loading
from harness.plugins.code import Code, code_of, files_of
from harness.plugins.loading import once_a_command
from harness.runs.job import CHECKPOINT, Job
from harness.runs.records import Outcome
from harness.runs.store import Store
from harness.settings import Preset, Settings, named_preset
from harness.training import pretraining
from harness.training.engine import Engine
from harness.training.features import kept_features
from harness.training.method import Method
from harness.training.pretraining import Pretraining
from harness.training.sizes import sizes_of
from harness.training.tensorboard import curve_log


def _network_class(job: Job) -> type[Backbone]:
    return job.inputs.encoder or backbone_in(job.inputs.plugins["backbone"])


def backbone_of(job: Job) -> tuple[type[Backbone], BackboneSettings]:
    backbone = _network_class(job)
    settings = backbone.defaults(named_preset(job.preset)).replace(**job.settings["backbone"])
    return imports.randomised(backbone) if "encoder" in job.settings else backbone, settings


def _method_of(job: Job, role: str, preset: Preset) -> tuple[type[Method], Settings]:
    method = job.inputs.plugins[role].load(Method)
    return method, method.defaults(preset, job.backbone).replace(**job.settings[role])


def pretraining_of(job: Job) -> Pretraining:
    preset = named_preset(job.preset)
    start = _method_of(job, "control_of", preset) if "control_of" in job.settings else None
    return Pretraining(
        *_method_of(job, "method", preset), *backbone_of(job), datasets.pretraining_set(job.inputs), start
    )


def protocol_of(job: Job) -> Protocol:
    inputs, imported = job.inputs, CHECKPOINT in job.settings
    recipe_owner = inputs.own_recipe and (inputs.plugins.get("control_of") or inputs.plugins.get("method"))
    setup = Setup(
        datasets.scored_set(inputs) if "scored" in inputs.datasets else datasets.pretraining_set(inputs),
        *backbone_of(job),
        preset=named_preset(job.preset),
        seeds=inputs.seeds,
        data_folder=inputs.data_folder,
        pretrained=not job.control,
        pretraining=None if imported else pretraining_of(job),
        pretrained_here=job.parent is not None,
        recipe_of=recipe_owner.load(Method) if recipe_owner else None,
        validating=inputs.validating,
    )
    return inputs.plugins["protocol"].load(Protocol)(setup)


def task_of(job: Job) -> tuple[Protocol, Task]:
    def build() -> tuple[Protocol, Task]:
        protocol = protocol_of(job)
        tasks = protocol.tasks(protocol.defaults().replace(**job.inputs.protocol_settings))
        return protocol, next(task for task in tasks if task.setting == job.setting)

    return once_a_command(("task", job.group), build)


def _backbone_files(job: Job) -> list[Path]:
    backbone = _network_class(job)
    files = [*files_of(backbone), loading.PACKAGE / "backbones/adapter.py"]
    if job.inputs.encoder:
        return [file for file in files if not loading.is_own(file)]
    members = vars(sys.modules[backbone.__module__]).values()
    if any(backbone is member or backbone is getattr(member, "default_backbone", None) for member in members):
        return files
    return [*files, job.inputs.plugins["backbone"].path]  # a function made the class, from this file's arguments


def code_behind(job: Job) -> dict[str, Code]:
    """The code as it is loaded now, by the part that it plays."""
    plugins = job.inputs.plugins
    roots = {"backbone": _backbone_files(job), "loop": [Path(__file__).resolve(), Path(pretraining.__file__).resolve()]}
    if "method" in job.settings:
        methods = (plugins[role].load(Method) for role in ("method", "control_of") if role in plugins)
        roots["method"] = [file for method in methods for file in files_of(method)]
    if job.protocol:
        roots["protocol"] = files_of(plugins["protocol"].load(Protocol))
    known = sum(map(len, loading.side_files.values()))
    code = {part: once_a_command((known, *files), lambda: code_of(*files)) for part, files in roots.items()}  # noqa: B023
    if encoder := job.inputs.encoder:
        own = once_a_command(encoder, lambda: imports.bytecode_digest(encoder))
        code["backbone"] = replace(code["backbone"], digest=own[:8] + code["backbone"].digest[:8])
    return code


def imported_weights(job: Job) -> tuple[Weights, str]:
    """The weights of a checkpoint or an encoder, and the fingerprint of their source."""
    backbone, settings = backbone_of(job)
    if not (path := job.inputs.checkpoint):
        return imports.encoder_weights(backbone, settings)
    return replace(imports.checkpoint_at(path).found, settings=settings, head={}), loading.file_digest(path)


def _signed(weights: Weights, job: Job) -> Weights:
    made = {"method": job.method, "pretrain_data": job.pretrain_data, "differences": job.differences}
    pretrained = weights.provenance.labelled or not job.control
    return replace(weights, provenance=weights.provenance.model_copy(update=made | {"pretrained": pretrained}))


def _pretrain(job: Job, store: Store, engine: Engine) -> tuple[Outcome, Weights]:
    folder = store.folder / "tensorboard" if job.inputs.tensorboard and engine.writes else None
    with curve_log(folder, f"{job.title} {job.id[:6]}") as log:
        outcome, weights = pretraining_of(job).run(engine, store.resume_path(job.id), log)
    return outcome, _signed(weights, job)


def _evaluate(job: Job, store: Store, engine: Engine) -> tuple[Outcome, Weights | None]:
    (protocol, task), parent, weights = task_of(job), None, None
    if job.parent:
        parent, path = store.finished(job.parent), store.weights_path(job.parent)
        if not parent or not (protocol.measures_pretraining or path.exists()):
            raise HarnessError("The job that it starts from failed.")
        if job.control and job.seed and not task.after and protocol.setup.pretraining:
            # Each seed of a control has its own random network, or its ± would leave that chance out.
            engine.start_job(job.pretrain_seed + MOST_SEEDS * job.seed)
            weights = protocol.setup.pretraining.run(engine)[1]
            engine.start_job(job.seed)
        elif not protocol.measures_pretraining:
            weights = Weights.load(path, protocol.setup.backbone)
    trial = Trial(task, job.seed, engine, weights, parent.outcome if parent else None, store.resume_path(job.id))
    result = protocol.evaluate(trial)
    outcome, tuned = result if isinstance(result, tuple) else (result, None)
    outcome.scores = [score.model_copy(update=protocol.metric(score.metric)._asdict()) for score in outcome.scores]
    return outcome, tuned and _signed(tuned, job)


def compute(job: Job, store: Store, engine: Engine) -> tuple[Outcome, Weights | None]:
    if job.kind == "evaluate":
        task_of(job)  # before the seed is set, as it may draw
    if job.pretrains or job.machine:
        kept_features().clear()  # they would count in the process's peak memory
    engine.start_job(job.seed)
    if job.kind == "evaluate":
        return _evaluate(job, store, engine)
    outcome, weights = (Outcome(), imported_weights(job)[0]) if job.kind == "import" else _pretrain(job, store, engine)
    outcome.details |= sizes_of(weights, engine)
    return outcome, weights
