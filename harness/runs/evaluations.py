"""The job of one seed of a protocol's task."""

from dataclasses import replace
from typing import Any

from harness.contracts.protocol import Protocol, Task
from harness.plugins.discovery import Plugin
from harness.runs.code import version_of
from harness.runs.identity import identified
from harness.runs.origins import Origin
from harness.runs.overrides import describe_changes
from harness.runs.records import Job


def marked_with_recipe(origin: Origin, protocol: Protocol) -> Job:
    """The origin's job, saying which recipe is used where the method's paper and the backbone disagree."""
    job, setup = origin.job, protocol.setup
    other = type(protocol)(replace(setup, recipe_of=None if setup.recipe_of else origin.method))
    if other.defaults() == protocol.defaults():
        return job
    if setup.recipe_of:
        note, overrides = "its paper's own fine-tuning recipe", job.overrides | {"recipe": "method"}
    else:
        note, overrides = "the backbone's fine-tuning recipe, not its paper's", job.overrides
    return job.model_copy(update={"differences": [*job.differences, note], "overrides": overrides})


def evaluation_job(
    start: Job, plugin: Plugin, protocol: Protocol, task: Task, seed: int, changes: dict[str, Any], hardware: str
) -> Job:
    dataset = protocol.dataset
    parent = evaluation_job(start, plugin, protocol, task.after, 0, changes, hardware) if task.after else start
    settings = task.settings.model_dump(mode="json")
    # A change to a list of settings, such as the ways of few-shot, only chooses which tasks run.
    own_changes = {key: value for key, value in changes.items() if settings.get(key.rpartition(".")[2]) == value}
    differences = [
        *start.differences,
        *map(str, dataset.differences),
        *task.differences,
        *describe_changes(own_changes),
    ]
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
            "code": start.code | {"protocol": version_of(type(protocol), protocol.version)},
            "fingerprints": start.fingerprints | {dataset.name: dataset.fingerprint} | task.fingerprints,
            "differences": list(dict.fromkeys(differences)),
        }
    )
    return identified(job, parent, hardware if timed else None)
