"""`embed`, for the command line and for Python."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.checkpoints.checkpoint import read_checkpoint
from harness.data.catalog import data_folder
from harness.data.dataset import Dataset, Split
from harness.data.in_memory import from_arrays
from harness.errors import HarnessError
from harness.execution import datasets
from harness.execution.overrides import Overrides
from harness.execution.request import Source
from harness.execution.stored_weights import chosen_weights
from harness.files import check_destination, write_atomically
from harness.plugins import loading
from harness.progress import console
from harness.runs.job import Inputs
from harness.training.engine import Engine
from harness.training.features import extract_features

LARGEST_SEED = 2**32 - 1


def _splits(dataset: Dataset) -> dict[str, Split]:
    """The splits that have shapes. A benchmark's validation shapes are already among its training shapes."""
    splits = {"train": dataset.train, "test": dataset.test, "val": None if dataset.benchmark else dataset.validation}
    return {name: split for name, split in splits.items() if split}


def _row_arrays(dataset: Dataset) -> dict[str, np.ndarray]:
    """Each shape's split, and its label and name where the dataset has them."""
    splits = _splits(dataset)
    arrays = {"split": np.repeat(list(splits), [len(split) for split in splits.values()])}
    for field in ("labels", "names"):
        values = [getattr(split, field) for split in splits.values()]
        if all(value is not None for value in values):
            arrays[field] = np.concatenate([np.asarray(value) for value in values])
    if "labels" in arrays:
        arrays["class_names"] = np.array(dataset.class_names, dtype=str)
    return arrays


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
    if not 0 <= seed <= LARGEST_SEED:
        raise HarnessError(f"--seed must be between 0 and {LARGEST_SEED:,}, not {seed}.")
    choices = {"backbone": backbone, "preset": preset, "pretrain_seed": pretrain_seed}
    path = chosen_weights(checkpoint, method, results, False, **choices)
    found, overrides = read_checkpoint(path), Overrides(settings or {}, ())
    if overrides.values[""]:
        raise HarnessError("`embed` takes only the backbone's settings: --set backbone.KEY=VALUE.")
    weights, engine = found.weights(overrides.values["backbone"]), Engine.choose(device, "float32")
    if out is not None:
        out = Path(out).expanduser()
        check_destination(out, ".npz")
    inputs = Inputs(
        data_folder=data_folder(None if data is None else Path(data).expanduser()), up_axis=up_axis, columns=columns
    )
    is_named = isinstance(dataset, str | Path | Dataset)
    shapes = datasets.load(dataset, inputs) if is_named else from_arrays(dataset, up_axis=up_axis or "y")
    console.print(*found.description(weights.settings), *found.repairs(), *datasets.how_read(shapes), sep="\n")
    with engine.configured():
        engine.start_job(seed)
        network, view = weights.build(), weights.backbone.probe_recipe(weights.settings)
        features = [extract_features(network, view, split, engine) for split in _splits(shapes).values()]
    arrays = {"features": np.concatenate(features)} | _row_arrays(shapes)
    if out is not None:
        content = io.BytesIO()
        np.savez(content, **arrays)  # type: ignore[arg-type]
        try:
            write_atomically(out, content.getvalue())
        except OSError as error:
            raise HarnessError(f"Cannot write {out}: {error.strerror}.") from error
        console.print("Wrote {:,} × {:,} features to".format(*arrays["features"].shape), out)
    return arrays
