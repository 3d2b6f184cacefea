"""ModelNet40 (Wu et al. 2015)."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.data.benchmarks.hdf5 import read_shards, shards
from harness.data.benchmarks.layout import Layout, labelled_arrays, list_entries, read_normalised
from harness.data.formats.arrays import load_pickle
from harness.data.formats.clouds import read_cloud
from harness.data.parallel import read_files
from harness.data.places import entries
from harness.data.shapes import Contents, Problem, Shape, normalised
from harness.errors import HarnessError

CLASSES = (
    *("airplane", "bathtub", "bed", "bench", "bookshelf", "bottle", "bowl", "car", "chair", "cone", "cup", "curtain"),
    *("desk", "door", "dresser", "flower_pot", "glass_box", "guitar", "keyboard", "lamp", "laptop", "mantel"),
    *("monitor", "night_stand", "person", "piano", "plant", "radio", "range_hood", "sink", "sofa", "stairs", "stool"),
    *("table", "tent", "toilet", "tv_stand", "vase", "wardrobe", "xbox"),
)
SPLITS = ("train", "test")
ID_LISTS = ("modelnet40_train.txt", "modelnet40_test.txt")


def holds_shards(folder: Path) -> bool:
    names = folder / "shape_names.txt"
    is_modelnet = "modelnet40" in folder.name.lower() or (names.is_file() and tuple(list_entries(names)) == CLASSES)
    return is_modelnet and bool(shards(folder, "train", "test"))


def _read_class_folders(folder: Path, splits: list[list[str]], read: Callable[[Path], Shape]) -> Contents:
    def shapes(files: list[str]) -> Iterator[Shape | Problem]:
        classes = {file: file.partition("/")[0] for file in files}
        yield from (Problem(file, "is of no class of ModelNet40") for file in files if classes[file] not in CLASSES)
        yield from read_files(folder, [(f, CLASSES.index(classes[f])) for f in files if classes[f] in CLASSES], read)

    return Contents(shapes(splits[0]), shapes(splits[1]), sum(map(len, splits)), CLASSES)


def _holds_text(folder: Path) -> bool:
    return (folder / ID_LISTS[0]).is_file() and any((folder / name).is_dir() for name in CLASSES)


def _text_files(folder: Path) -> list[list[str]]:
    return [[f"{shape.rpartition('_')[0]}/{shape}.txt" for shape in list_entries(folder / name)] for name in ID_LISTS]


def _caches(folder: Path) -> list[str]:
    """The training and test pickles with the most points."""
    found = [re.fullmatch(r"modelnet40_train_(\d+)pts(_fps)?\.dat", entry.name) for entry in entries(folder)]
    best = max(filter(None, found), key=lambda match: (int(match[1]), match[0]), default=None)
    return [best[0].replace("train", split) for split in SPLITS] if best else []


def _read_caches(folder: Path) -> Contents:
    def rows(name: str) -> list[tuple[np.ndarray, int]]:
        content = load_pickle(folder / name)
        try:
            return [(cloud, int(np.asarray(label).item())) for cloud, label in zip(*content, strict=True)]
        except (TypeError, ValueError) as error:
            raise HarnessError(
                f"{folder / name} is not a list of clouds and a list of labels. Download it again."
            ) from error

    splits = {name: rows(name) for name in _caches(folder)}
    train, test = (labelled_arrays(name, split, len(CLASSES), normalise=True) for name, split in splits.items())
    return Contents(train, test, sum(map(len, splits.values())), CLASSES)


def _mesh_files(folder: Path) -> list[list[str]]:
    def meshes(place: str) -> list[str]:
        return [f"{place}/{entry.name}" for entry in entries(folder / place) if entry.name.lower().endswith(".off")]

    return [[file for name in CLASSES for file in meshes(f"{name}/{split}")] for split in SPLITS]


def _holds_meshes(folder: Path) -> bool:
    """Whether a folder has ModelNet40's name or all its classes, unlike a user's own chairs and tables."""
    classes = {entry.name for entry in entries(folder) if entry.is_dir()}
    is_named = "modelnet40" in (folder.parent if folder.name == "raw" else folder).name.lower()
    return (classes <= set(CLASSES) if is_named else classes == set(CLASSES)) and bool(_mesh_files(folder)[0])


def _read_mesh(path: Path) -> Shape:
    return normalised(read_cloud(path), up_axis="z")


_HDF5 = Layout(
    "modelnet40",
    "HDF5",
    "modelnet40_ply_hdf5_2048",
    lambda folder: holds_shards(folder) and any(folder.glob("ply_data_*.h5")),
    lambda folder: shards(folder, "train", "test"),
    lambda folder: read_shards(folder, shards(folder, "train"), shards(folder, "test"), CLASSES),
    shapes=(9840, 2468),
    classes=len(CLASSES),
    points=2048,
)
_TEXT = Layout(
    "modelnet40",
    "normal_resampled text",
    "modelnet40_normal_resampled",
    _holds_text,
    lambda folder: [*ID_LISTS, *(file for files in _text_files(folder) for file in files)],
    lambda folder: _read_class_folders(folder, _text_files(folder), read_normalised),
    shapes=(9843, 2468),
    classes=len(CLASSES),
    points=10000,
    release=("normal_resampled", "is the normal_resampled release, not the HDF5 one"),
)
LAYOUTS = (
    _HDF5,
    _TEXT,
    replace(
        _TEXT,
        title="normal_resampled .dat caches",
        is_in=lambda folder: bool(_caches(folder)),
        files=_caches,
        read=_read_caches,
        points=8192,
    ),
    replace(
        _HDF5,
        title="HDF5 of another sampling",
        usual_folder="modelnet40_hdf5_2048",
        is_in=holds_shards,
        release=("meshes", "is modelnet40_hdf5_2048, a third party's sampling of the meshes, not the HDF5 release"),
    ),
    Layout(
        "modelnet40",
        "OFF meshes",
        "ModelNet40",
        _holds_meshes,
        lambda folder: [file for files in _mesh_files(folder) for file in files],
        lambda folder: _read_class_folders(folder, _mesh_files(folder), _read_mesh),
        shapes=(9843, 2468),
        classes=len(CLASSES),
        release=("meshes", "is sampled from the raw meshes, not the HDF5 release"),
    ),
)
