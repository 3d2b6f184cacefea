"""`predict`: labels new files with a fine-tuned classifier or segmenter."""

import colorsys
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import trimesh
from scipy.spatial import KDTree

from harness.backbones.weights import Labels, Weights, is_weights_file
from harness.data.formats.clouds import READERS, read_cloud
from harness.data.own import data_files
from harness.data.shapes import (
    Problem,
    Shape,
    check_up_axis,
    normalised,
    prepared,
    printable,
    problems_error,
    shape_or_problem,
)
from harness.errors import HarnessError, unknown
from harness.execution.stored_weights import chosen_weights
from harness.files import check_destination, render_csv, write_atomically
from harness.plugins import loading
from harness.progress import console, progress
from harness.training.engine import Engine
from harness.training.supervised import Classification, Segmentation, Supervised

MOST_SAMPLES = 16  # of one cloud. Any further points take the label of the nearest point that was in a sample


def _model(path: Path) -> tuple[Supervised, Labels]:
    if not (path.is_file() and is_weights_file(path) and (labels := (weights := Weights.load(path)).provenance.labels)):
        raise HarnessError(f"{path} is not a model that the finetune or part-seg protocol has stored.")
    model: Supervised
    if labels.category_parts:
        parts = 1 + max(part for own in labels.category_parts for part in own)
        model = Segmentation(weights.build(), labels.recipe, len(labels.category_parts), parts)
    else:
        model = Classification(weights.build(), labels.recipe, len(labels.class_names))
    model.head_module.load_state_dict(model.head_module.state_dict() | weights.head)
    return model.eval(), labels


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        names = data_files(path) if path.is_dir() else ()
        yield from [path / name for name in names if name.lower().endswith(tuple(READERS))] or [path]


def _read(path: Path, columns: str | None) -> Shape:
    if not (path.is_file() and path.suffix.lower() in READERS):
        raise HarnessError(f"is no file or folder of these kinds: {', '.join(READERS)}")
    return read_cloud(path, columns=columns)


def _classified(model: Supervised, labels: Labels, shape: Shape, up_axis: str, engine: Engine) -> pd.DataFrame:
    cloud = torch.from_numpy(prepared(shape, up_axis).points)[None].to(engine.device)
    confidence, label = model.logits(labels.recipe.for_testing(cloud))[0].softmax(0).max(0)
    return pd.DataFrame({"label": [labels.class_names[label]], "confidence": confidence.item()})


def _category(labels: Labels, name: str | None, path: Path) -> int:
    known = [each.lower() for each in labels.class_names]
    if (wanted := (name or (known[0] if len(known) == 1 else path.absolute().parent.name)).lower()) not in known:
        if name:
            raise unknown("category", name, labels.class_names)
        raise HarnessError(f"Parts depend on the class of {path}. Pass --category, one of: {', '.join(known)}.")
    return known.index(wanted)


def _segmented(
    model: Supervised, labels: Labels, shape: Shape, up_axis: str, engine: Engine, category: int
) -> pd.DataFrame:
    """Each point's part. Disjoint samples of the recipe's size cover the cloud; the last is filled from the first."""
    points, size, own = normalised(shape, up_axis).points, labels.recipe.points, list(labels.category_parts[category])
    count = min(MOST_SAMPLES, -(-len(points) // size))
    drawn = points[np.resize(np.random.default_rng(0).permutation(len(points)), (count, size))]
    one_hot = torch.eye(len(labels.category_parts), device=engine.device)[category].expand(count, -1)
    logits = model.logits(labels.recipe.for_testing(torch.from_numpy(drawn).to(engine.device)), one_hot)
    confidence, place = (each.cpu().numpy() for each in logits.flatten(0, 1)[:, own].softmax(1).max(1))
    nearest = KDTree(drawn.reshape(-1, 3)).query(points)[1]
    names = np.array([labels.part_labels[part] if labels.part_labels else part for part in own])
    return pd.DataFrame(shape.points, columns=["x", "y", "z"]).assign(
        label=names[place[nearest]], confidence=confidence[nearest]
    )


def _coloured(table: pd.DataFrame) -> bytes:
    parts, place = np.unique(table["label"], return_inverse=True)
    colours = np.array([colorsys.hsv_to_rgb(part * 0.618 % 1, 0.7, 240) for part in parts], np.uint8)
    return trimesh.PointCloud(table[["x", "y", "z"]].to_numpy(), colours[place]).export(file_type="ply")


@loading.afresh()
@torch.no_grad()
def predict(
    files: str | Path | Sequence[str | Path],
    *,
    method: str | None = None,
    checkpoint: str | Path | None = None,
    protocol: str | None = None,
    backbone: str | None = None,
    preset: str | None = None,
    category: str | None = None,
    results: str | Path = "results",
    up_axis: str | None = None,
    columns: str | None = None,
    device: str | None = None,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """A row with a `label` and its `confidence` for each file or, from a segmenter, for each of its points.

    With `out`, the rows go to that `.csv` file, and a segmenter's coloured clouds to the folder of the same name.
    """
    choices = {"protocol": protocol, "backbone": backbone, "preset": preset, "pretrain_seed": 0}
    model, labels = _model(chosen_weights(checkpoint, method, results, True, **choices))
    engine, given = Engine.choose(device, "float32"), [files] if isinstance(files, str | Path) else files
    paths = list(dict.fromkeys(_files([Path(path).expanduser() for path in given])))
    check_up_axis(up_axis or "y")
    if out is not None:
        check_destination(out := Path(out).expanduser(), ".csv")
        if out.resolve() in map(Path.resolve, paths):
            raise HarnessError(f"--out would overwrite {out}, which is among the files to label. Name another.")
    tables, problems, axes = {}, [], set()
    with engine.configured(), engine.forked_randomness(), progress("labelling", len(paths)) as advance:
        model.to(engine.device)
        for path in paths:
            if isinstance(shape := shape_or_problem(str(path), None, _read, path, columns), Problem):
                problems.append(shape)
                continue
            torch.manual_seed(0)  # so that a file's label does not depend on the files before it
            axes.add(axis := up_axis or shape.up_axis or labels.up_axis or "y")
            if labels.category_parts:
                tables[path] = _segmented(model, labels, shape, axis, engine, _category(labels, category, path))
            else:
                tables[path] = _classified(model, labels, shape, axis, engine)
            advance()
    if problems or not tables:
        raise problems_error("The files", problems) if problems else HarnessError("Name at least one file to label.")
    named = pd.concat(tables.values(), keys=[printable(str(path)) for path in tables], names=["file"])
    named = named.reset_index(0).reset_index(drop=True).round({"confidence": 4})
    if out is not None:
        write_atomically(Path(out), render_csv(named).encode())
        root = os.path.commonpath([path.absolute().parent for path in tables])
        for path, table in tables.items() if labels.category_parts else ():
            write_atomically(
                Path(out).with_suffix("") / f"{path.absolute().relative_to(root)}.parts.ply", _coloured(table)
            )
        console.print(f"Labelled {len(tables):,} files, read with {' or '.join(sorted(axes))} up, in {out}.")
    return named
