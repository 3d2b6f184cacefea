"""`embed`, for the command line and for Python."""

import io
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.backbones.weights import backbone_plugin
from harness.checkpoints.checkpoint import read_checkpoint
from harness.data.catalog import data_folder
from harness.data.dataset import Dataset
from harness.data.in_memory import from_arrays
from harness.errors import HarnessError
from harness.execution import datasets
from harness.execution.compute import code_behind
from harness.execution.overrides import Overrides
from harness.execution.request import Source
from harness.files import write_atomically
from harness.plugins import loading
from harness.plugins.discovery import Plugin, discover, find
from harness.progress import console
from harness.runs.code_history import changed_files, recall_side_files
from harness.runs.job import Inputs
from harness.runs.records import Record, superseded
from harness.runs.store import Store
from harness.settings import assignments
from harness.training.engine import Engine
from harness.training.features import extract_features

MOST_SEED = 2**32 - 1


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
    now = code_behind(job.replace(settings=job.settings if own else {}, inputs=Inputs(own | {"backbone": backbone})))
    stale = {part: code for part, code in now.items() if code.digest != job.code.get(part)}
    return {
        name for part, code in stale.items() for name in changed_files(store, job.code[part], code) or [f"the {part}"]
    }


def stored_pretraining(store: Store, method: str, backbone: str | None, preset: str | None, seed: int) -> Record:
    """The one finished pretraining that fits, and that today's code would make."""
    plugin = find("method", method) if method.endswith(".py") else discover("method").get(method)
    name, records = plugin.name if plugin else method, store.records()
    stored = [r for r in records if not (r.job.protocol or r.error) and store.weights_path(r.job.id).exists()]
    wanted = {"method": name, "backbone": backbone, "preset": preset, "pretrain_seed": seed}
    fitting = [each for each in stored if all(value in (None, getattr(each.job, key)) for key, value in wanted.items())]
    if not fitting:
        present = sorted(
            {f"{r.job.method} ({r.job.backbone}, {r.job.preset} preset, seed {r.job.pretrain_seed})" for r in stored}
        )
        raise HarnessError(
            f"{store.folder} has no weights of {name} that fit. It has: {', '.join(present) or 'none'}. "
            "Pretrain with `run`, or name another --results folder."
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
    # A plain backbone comes before a variant for segmentation, and the whole training set before a part of it.
    ranks = [
        (
            r.job.group in outdated,
            r.job.per_point,
            bool(r.job.control_of),
            "held_out" in (d.key for d in r.job.differences),
        )
        for r in fitting
    ]
    first, *others = fitting = [each for each, rank in zip(fitting, ranks, strict=True) if rank == min(ranks)]
    if not others:
        return first
    rows = [
        f"  {store.weights_path(job.id)}  {job.backbone}, {job.preset} preset, "
        + " ".join([f"{job.precision}, on {job.pretrain_data} ", *assignments(job.overrides)])
        for job in (each.job for each in fitting)
    ]
    advice = "Pass one of these as --checkpoint, or choose with --backbone or --preset where they differ:"
    raise HarnessError(
        "\n".join([f"{store.folder} has {len(rows)} pretrainings of {name}. {advice}", *map(str.rstrip, rows)])
    )


def _description(dataset: Dataset) -> dict[str, np.ndarray]:
    splits = {name: split for name, split in (("train", dataset.train), ("test", dataset.test)) if len(split)}
    arrays = {"split": np.repeat(list(splits), [len(split) for split in splits.values()])}
    for field in ("labels", "names"):
        values = [getattr(split, field) for split in splits.values()]
        if all(value is not None for value in values):
            arrays[field] = np.concatenate([np.asarray(value) for value in values])
    if "labels" in arrays:
        arrays["class_names"] = np.array(dataset.class_names, dtype=str)
    return arrays


def _check_destination(out: Path) -> None:
    if out.suffix != ".npz" or out.is_dir():
        raise HarnessError(f"--out must name a file that ends in .npz, not {out}.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise HarnessError(f"Cannot write to {out.parent}: {error.strerror}.") from error


@loading.afresh()
def embed(
    dataset: Source,
    *,
    checkpoint: str | Path | None = None,
    method: str | None = None,
    backbone: str | None = None,
    preset: str | None = None,
    pretrain_seed: int = 0,
    results: str | Path = "results",
    data: str | Path | None = None,
    up_axis: str | None = None,
    columns: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | None = None,
    out: str | Path | None = None,
) -> dict[str, np.ndarray]:
    """The features that the linear probe would see, training shapes first. The arguments are the command's options.

    `dataset` is a name, a folder, a `Dataset`, or clouds as one array or a list. Returns `features` and `split`, and
    `labels` and `class_names` where there are any. With `out`, they are also written to that `.npz` file.
    """
    if (checkpoint is None) == (method is None):
        raise HarnessError("Name the weights in one way: --checkpoint FILE, or a --method that `run` has pretrained.")
    if not 0 <= seed <= MOST_SEED:
        raise HarnessError(f"--seed must be between 0 and {MOST_SEED:,}, not {seed}.")
    if method is not None:
        store = Store(Path(results).expanduser())
        checkpoint = store.weights_path(stored_pretraining(store, method, backbone, preset, pretrain_seed).job.id)
    elif backbone or preset or pretrain_seed:
        raise HarnessError(
            "--backbone, --preset and --pretrain-seed choose among a --method's weights. Leave them out."
        )
    assert checkpoint is not None
    found, overrides = read_checkpoint(checkpoint), Overrides(settings or {}, ())
    if overrides.values[""]:
        raise HarnessError("`embed` takes only the backbone's settings: --set backbone.KEY=VALUE.")
    weights, engine = found.weights(overrides.values["backbone"]), Engine.choose(device, "float32")
    if out is not None:
        out = Path(out).expanduser()
        _check_destination(out)
    inputs = Inputs(
        data_folder=data_folder(None if data is None else Path(data).expanduser()), up_axis=up_axis, columns=columns
    )
    is_named = isinstance(dataset, str | Path | Dataset)
    shapes = datasets.load(dataset, inputs) if is_named else from_arrays(dataset, up_axis=up_axis or "y")
    console.print(*found.description(weights.settings), *found.repairs(), *datasets.how_read(shapes), sep="\n")
    engine.start_job(seed)
    network, view = weights.build(), weights.backbone.probe_recipe(weights.settings)
    features = [extract_features(network, view, split, engine) for split in (shapes.train, shapes.test) if len(split)]
    arrays = {"features": np.concatenate(features)} | _description(shapes)
    if out is not None:
        content = io.BytesIO()
        np.savez(content, **arrays)  # type: ignore[arg-type]
        try:
            write_atomically(out, content.getvalue())
        except OSError as error:
            raise HarnessError(f"Cannot write {out}: {error.strerror}.") from error
        console.print("Wrote {:,} × {:,} features to".format(*arrays["features"].shape), out)
    return arrays
