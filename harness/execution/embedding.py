"""`embed`, for the command line and for Python."""

import io
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.backbones.base import Backbone
from harness.checkpoints.checkpoint import read_checkpoint
from harness.data.dataset import Dataset
from harness.data.in_memory import from_arrays
from harness.errors import HarnessError
from harness.files import write_atomically
from harness.plugins.discovery import discover, find, name_of
from harness.progress import console
from harness.report.loading import Summary, load
from harness.report.variants import variant_labels
from harness.runs.overrides import Overrides
from harness.runs.records import Job
from harness.runs.request import Request, Source
from harness.runs.sources import Sources
from harness.runs.store import Store
from harness.training.engine import Engine
from harness.training.features import extract_features

MOST_SEED = 2**32 - 1


def _is_segmentation_variant(job: Job, of: Job) -> bool:
    own, other = job.settings["backbone"], of.settings["backbone"]
    if job.backbone != of.backbone or own == other or job.backbone not in discover("backbone"):
        return False
    settings = find("backbone", of.backbone).load(Backbone).defaults("paper").replace(**other)
    return settings.for_segmentation().model_dump(mode="json") == own


def _stored_weights(store: Store, method: str, backbone: str | None, preset: str | None, seed: int) -> Path:
    """The one finished pretraining that fits. A variant made for segmentation yields to the plain backbone."""
    stored = [
        record
        for record in load([store.folder]).records
        if not (record.job.protocol or record.error) and store.weights_path(record.job.id).exists()
    ]
    wanted = {"method": method, "backbone": backbone, "preset": preset, "pretrain_seed": seed}
    fitting = [each for each in stored if all(value in (None, getattr(each.job, key)) for key, value in wanted.items())]
    fitting = [each for each in fitting if not any(_is_segmentation_variant(each.job, other.job) for other in fitting)]
    if len(fitting) == 1:
        return store.weights_path(fitting[0].job.id)
    if not fitting:
        present = sorted({f"{r.job.method} ({_conditions(r)}, seed {r.job.pretrain_seed})" for r in stored})
        raise HarnessError(
            f"{store.folder} has no weights of {method} that fit. It has: {', '.join(present) or 'none'}. "
            "Pretrain with `run`, or name another --results folder."
        )
    records = {each.job.id: each for each in fitting}
    labels = variant_labels(records, {job_id: {(_conditions(each), "")} for job_id, each in records.items()})
    rows = [
        f"  {store.weights_path(key)}  {_conditions(each)}  {', '.join(labels[key])}".rstrip()
        for key, each in records.items()
    ]
    advice = "Pass one of these as --checkpoint, or choose with --backbone or --preset where they differ:"
    raise HarnessError("\n".join([f"{store.folder} has {len(rows)} pretrainings of {method}. {advice}", *rows]))


def _conditions(record: Summary) -> str:
    return f"{record.job.backbone}, {record.job.preset} preset"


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


def embed(
    dataset: Source | Any,
    *,
    checkpoint: str | Path | None = None,
    method: str | None = None,
    backbone: str | None = None,
    preset: str | None = None,
    pretrain_seed: int = 0,
    results: str | Path = "results",
    data: str | Path | None = None,
    up_axis: str = "y",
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
        method = name_of(Path(method)) if method.endswith(".py") else method
        checkpoint = _stored_weights(Store(Path(results).expanduser()), method, backbone, preset, pretrain_seed)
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
    request = Request(checkpoint=found.path, data=None if data is None else Path(data).expanduser(), up_axis=up_axis)
    shapes = Sources(request, engine).load(
        dataset if isinstance(dataset, Source) else from_arrays(dataset, up_axis=up_axis)
    )
    console.print(*found.description(weights.settings), *found.repairs(), sep="\n")
    if not (shapes.benchmark or isinstance(dataset, Dataset)):
        console.print(f"Reading {shapes.name} with {up_axis} up. If that is wrong, so are the features: set --up-axis.")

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
