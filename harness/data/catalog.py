"""Datasets by name or by folder. Readers are imported on use, so that listing the names is instant."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.data.places import destination, download_folder, entries, named_data_folder
from harness.errors import HarnessError, MissingDataError, unknown

if TYPE_CHECKING:
    from harness.data.dataset import Dataset


class DemoDataset(NamedTuple):
    role: str  # the benchmark whose place in a protocol, and whose recipe, it takes
    summary: str


class Benchmark(NamedTuple):
    summary: str
    steps: str  # how to get it; {data} stands for the option that names the data folder, where one is needed

    def how_to_get(self, folder: Path | None) -> str:
        is_default = folder is None or folder == destination(None)
        return self.steps.format(data="" if is_default else f" --data {shlex.quote(str(folder))}")


_SCANOBJECTNN_STEPS = (
    "Accept its terms at https://forms.gle/ZZRnnmaUdwfRucoy7, download h5_files.zip, "
    "then run `python -m harness data import h5_files.zip{data}`."
)
BENCHMARKS = {
    "modelnet40": Benchmark(
        "CAD models in 40 classes; 9,840 train, 2,468 test", "Run `python -m harness data fetch modelnet40{data}`."
    ),
    "scanobjectnn-obj-bg": Benchmark(
        "Real scans in 15 classes, with background; 2,309 train, 581 test", _SCANOBJECTNN_STEPS
    ),
    "scanobjectnn-obj-only": Benchmark(
        "Real scans in 15 classes, without background; 2,309 train, 581 test", _SCANOBJECTNN_STEPS
    ),
    "scanobjectnn-pb-t50-rs": Benchmark(
        "Real scans in 15 classes, shifted, rotated and scaled; 11,416 train, 2,882 test", _SCANOBJECTNN_STEPS
    ),
    "shapenetpart": Benchmark(
        "50 parts of 16 categories, labelled point by point; 13,998 train, 2,874 test",
        "Run `python -m harness data fetch shapenetpart{data}`.",
    ),
    "shapenet55": Benchmark(
        "CAD models in 55 classes, for pretraining; 41,952 train, 10,518 test",
        "Accept ShapeNet's terms at https://shapenet.org, download ShapeNet55.zip from "
        "https://drive.google.com/file/d/1jUB5yD7DP97-EqqU2A9mmr61JpNwZBVK/view, then run "
        "`python -m harness data import ShapeNet55.zip{data}` and `python -m harness data fetch shapenet55{data}`.",
    ),
}
DEMO_PRETRAINING = "demo-pretrain"
DEMO_DATASETS = {
    DEMO_PRETRAINING: DemoDataset("shapenet55", "Generated objects, for pretraining"),
    "demo-objects": DemoDataset("modelnet40", "Generated objects in 12 classes"),
    "demo-scans-bg": DemoDataset("scanobjectnn-obj-bg", "Generated objects with holes, noise and clutter"),
    "demo-scans-only": DemoDataset("scanobjectnn-obj-only", "Generated objects with holes and noise"),
    "demo-scans-hard": DemoDataset("scanobjectnn-pb-t50-rs", "Generated objects with holes, noise, clutter and tilt"),
    "demo-parts": DemoDataset("shapenetpart", "Generated objects with a part label on every point"),
}


def data_folder(given: Path | None) -> Path | None:
    """The data folder: `--data`, else HARNESS_DATA, else the download folder if it holds a benchmark."""
    if named := named_data_folder(given):
        if not named.is_dir():
            origin = "--data" if given else "HARNESS_DATA"
            raise HarnessError(
                f"{origin} names {named}, which is not a folder. Give the folder that holds the datasets."
            )
        return named
    if not download_folder().is_dir():
        return None
    from harness.data.benchmarks.search import find_copies

    return download_folder() if find_copies(download_folder()) else None


def load_dataset(
    source: str | Path | Dataset, folder: Path | None, up_axis: str | None = None, columns: str | None = None
) -> Dataset:
    """A benchmark by its name, looked for in `folder`, or a folder of clouds by its path.

    `up_axis` and `columns` describe a user's own files. Without `up_axis`, it is the one that they state, or else y.
    """
    if not isinstance(source, str | Path):
        return source
    from harness.data.benchmarks.search import copy_at, find_copies
    from harness.data.own import load_folder

    if isinstance(source, str) and source in BENCHMARKS:
        copies = find_copies(folder) if folder else {}
        if source in copies:
            return copies[source].load()
        place = f"is not in {folder}" if folder else "is not here, as there is no data folder"
        if folder and not copies and entries(folder):
            place += ", nor is any benchmark. If it holds clouds of your own, name it as --dataset, not --data"
        raise MissingDataError(f"{source} {place}. {BENCHMARKS[source].how_to_get(folder)}")
    path = Path(source).expanduser()
    if source and path.is_dir():
        return copy.load() if (copy := copy_at(path)) else load_folder(path, up_axis, columns)
    if source and path.exists():
        raise HarnessError(
            f"{path} is a file. Give the folder of the clouds; `data import` unpacks a benchmark's archive."
        )
    raise unknown("dataset", str(source), [*BENCHMARKS, "or the path of a folder"])


def own_name(name: str) -> str:
    """The name of a user's dataset, with `own-` in front if it could pass for a benchmark or a demo set."""
    name = os.fsencode(name).decode(errors="backslashreplace")
    return f"own-{name}" if name.lower() in BENCHMARKS or name.lower().partition("-")[0] == "demo" else name


def published_folds(folder: Path | None, way: int, shot: int, fold: int) -> Dataset | None:
    """One of ModelNet40's published few-shot folds, labelled 0 to way − 1.

    None where the folds are absent, and for a way and shot that were never published.
    """
    from harness.data.benchmarks import fewshot
    from harness.data.benchmarks.search import find_folds

    place = find_folds(folder) if folder and (way, shot) in fewshot.SETTINGS else None
    return fewshot.load_fold(place, way, shot, fold) if place else None
