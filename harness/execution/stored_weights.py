"""Finds the weights that `embed` or `predict` is asked for by a method's name."""

from pathlib import Path
from typing import Any

from harness.backbones.weights import backbone_plugin
from harness.errors import HarnessError
from harness.execution.compute import code_behind
from harness.execution.request import flag
from harness.plugins.discovery import Plugin, discover, find
from harness.runs.code_history import changed_files, recall_side_files
from harness.runs.job import Inputs, Job
from harness.runs.records import Record, superseded
from harness.runs.store import Store
from harness.settings import assignments


def _edits_since(record: Record, store: Store, method: Plugin | None) -> set[str]:
    """The files that have changed since some weights were made. Format 1 kept no digests of the harness's own code."""
    job = record.job
    own = {"method": method} if method and "method" in job.settings else {}
    backbone = (
        method if method and job.backbone not in discover("backbone") else backbone_plugin(job.backbone, job.method)
    )
    if record.format_version == 1:
        return set() if backbone.kind == "backbone" else {"pointssl-bench's version"}
    own |= {"control_of": find("method", job.control_of)} if own and "control_of" in job.settings else {}
    now = code_behind(
        job.replace(protocol=None, settings=job.settings if own else {}, inputs=Inputs(own | {"backbone": backbone}))
    )
    stale = {part: code for part, code in now.items() if code.digest != job.code.get(part)}
    return {
        name for part, code in stale.items() for name in changed_files(store, job.code[part], code) or [f"the {part}"]
    }


def _precedence(job: Job) -> tuple[bool, ...]:
    """A sort key: a plain backbone before a variant, and all training shapes before a validation run's."""
    held_out = job.split == "val" or any(each.key == "held_out" for each in job.differences)
    return job.per_point and not job.protocol, bool(job.control_of), held_out


def _weights_of_method(results: str | Path, method: str, fine_tuned: bool, **choices: Any) -> Path:
    """The weights of the one finished job that has today's code and the fields in `choices`. None matches any."""
    store = Store(Path(results).expanduser())
    plugin = find("method", method) if method.endswith(".py") else discover("method").get(method)
    name, records = plugin.name if plugin else method, store.records()
    finished = (each for each in records if not each.error and store.weights_path(each.job.id).exists())
    stored = [each for each in finished if bool(each.job.protocol) == fine_tuned]
    wanted = {"method": name} | choices
    fitting = [each for each in stored if all(value in (None, getattr(each.job, key)) for key, value in wanted.items())]
    if not fitting:
        present = sorted(
            {f"{r.job.method} ({r.job.backbone}, {r.job.preset} preset, seed {r.job.pretrain_seed})" for r in stored}
        )
        raise HarnessError(
            f"{store.folder} has no {'fine-tuned ' * fine_tuned}weights of {name} that fit. "
            f"It has: {', '.join(present) or 'none'}. "
            f"{'Fine-tune' if fine_tuned else 'Pretrain'} with `run`, or name another --results folder."
        )
    recall_side_files(store)
    edits = {each.job.id: _edits_since(each, store, plugin) for each in fitting}
    if all(edits.values()):
        newest = max(fitting, key=lambda each: each.job.requested)
        raise HarnessError(
            f"The weights of {name} were made by other code. Changed: {', '.join(sorted(edits[newest.job.id]))}. "
            "Repeat its `run`, with --accept-edits if the edit changes no result."
        )
    fitting, outdated = [each for each in fitting if not edits[each.job.id]], superseded(each.job for each in records)
    ranks = [(each.job.group in outdated, _precedence(each.job)) for each in fitting]
    first, *others = fitting = [each for each, rank in zip(fitting, ranks, strict=True) if rank == min(ranks)]
    if not others:
        return store.weights_path(first.job.id)
    rows = [
        f"  {store.weights_path(job.id)}  {job.backbone}, {job.preset} preset, "
        + " ".join([f"{job.precision}, {job.stage} on {job.dataset} ", *assignments(job.overrides)])
        for job in (each.job for each in fitting)
    ]
    advice = "Pass one of these as --checkpoint, or choose with --backbone or --preset where they differ:"
    heading = f"{store.folder} has {len(rows)} {'models' if fine_tuned else 'pretrainings'} of {name}. {advice}"
    raise HarnessError("\n".join([heading, *map(str.rstrip, rows)]))


def chosen_weights(
    checkpoint: str | Path | None, method: str | None, results: str | Path, fine_tuned: bool, **choices: Any
) -> Path:
    if (checkpoint is None) == (method is None):
        raise HarnessError("Name the weights in one way: --checkpoint FILE, or a --method that `run` has trained.")
    if checkpoint is None:
        return _weights_of_method(results, str(method), fine_tuned, **choices)
    if given := [flag(name) for name, value in choices.items() if value]:
        raise HarnessError(f"Options such as {given[0]} choose among a --method's weights. Leave them out.")
    return Path(checkpoint).expanduser()
