"""ShapeNetPart (Yi et al. 2016). As in the papers, the validation shapes are trained on."""

import json
from collections.abc import Callable
from itertools import accumulate, pairwise
from pathlib import Path

from harness.data.benchmarks import modelnet
from harness.data.benchmarks.hdf5 import read_shards, shards
from harness.data.benchmarks.layout import Layout, labelled
from harness.data.formats.clouds import read_cloud
from harness.data.parallel import Entry, read_files
from harness.data.places import entries, files_under
from harness.data.shapes import Contents, Shape, normalised
from harness.differences import Difference
from harness.errors import HarnessError

CATEGORIES = (  # name, synset, parts
    ("Airplane", "02691156", 4),
    ("Bag", "02773838", 2),
    ("Cap", "02954340", 2),
    ("Car", "02958343", 4),
    ("Chair", "03001627", 4),
    ("Earphone", "03261776", 3),
    ("Guitar", "03467517", 3),
    ("Knife", "03624134", 2),
    ("Lamp", "03636649", 4),
    ("Laptop", "03642806", 2),
    ("Motorbike", "03790512", 6),
    ("Mug", "03797390", 2),
    ("Pistol", "03948459", 3),
    ("Rocket", "04099429", 3),
    ("Skateboard", "04225987", 3),
    ("Table", "04379243", 3),
)
CLASSES = tuple(name for name, _, _ in CATEGORIES)
SYNSETS = tuple(synset for _, synset, _ in CATEGORIES)
PARTS = tuple(tuple(range(*ends)) for ends in pairwise(accumulate((parts for _, _, parts in CATEGORIES), initial=0)))
LISTS = "train_test_split"


def _holds_shards(folder: Path) -> bool:
    name = folder.name.lower()
    is_named = name == "hdf5_data" or ("shapenet" in name and "part" in name)
    is_marked = is_named or (folder / "all_object_categories.txt").is_file()
    return is_marked and bool(shards(folder, "train", "test")) and not modelnet.holds_shards(folder)


def _read_shards(folder: Path) -> Contents:
    return read_shards(
        folder, shards(folder, "train", "val"), shards(folder, "test"), CLASSES, PARTS, shards(folder, "val")
    )


def _clouds(folder: Path, inside: str, ending: str) -> list[tuple[str, str, int]]:
    """Model id, path and category of each cloud, in the order of the papers' loaders."""
    return [
        (entry.name.removesuffix(ending), f"{synset}{inside}/{entry.name}", label)
        for label, synset in enumerate(SYNSETS)
        for entry in entries(folder / f"{synset}{inside}")
        if entry.name.endswith(ending)
    ]


def _listed(folder: Path, *splits: str) -> set[str]:
    """The model ids in these splits' lists. As in the papers' loaders, their categories are ignored."""
    models: set[str] = set()
    for path in (folder / LISTS / f"shuffled_{split}_file_list.json" for split in splits):
        try:
            models.update(name.rpartition("/")[2] for name in (json.loads(path.read_bytes()) if path.exists() else ()))
        except (ValueError, TypeError, AttributeError) as error:
            raise HarnessError(
                f"{path} is not a JSON list of shapes. Restore it from the dataset's archive."
            ) from error
    return models


def _with_parts(shape: Shape, synset: str, counts_from_one: bool) -> Shape:
    label = SYNSETS.index(synset)
    if shape.parts is None:
        raise HarnessError("has no part labels in its last column")
    parts = shape.parts + (PARTS[label][0] - 1 if counts_from_one else 0)
    return normalised(labelled(shape.points, label, len(CLASSES), parts, PARTS[label]))


def _read_text(path: Path) -> Shape:
    return _with_parts(read_cloud(path, every_row=True), path.parent.name, counts_from_one=False)


def _read_pts(path: Path) -> Shape:
    category = path.parents[1]
    shape = read_cloud(path, category / "points_label" / f"{path.stem}.seg", "x,y,z", every_row=True)
    return _with_parts(shape, category.name, counts_from_one=True)


def _file_layout(
    title: str,
    name: str,
    inside: str,
    ending: str,
    read: Callable[[Path], Shape],
    release: tuple[str, str] | None = None,
) -> Layout:
    def is_in(folder: Path) -> bool:
        is_marked = (folder / LISTS).is_dir() or (folder / "synsetoffset2category.txt").is_file()
        return is_marked and bool(_clouds(folder, inside, ending))

    def files(folder: Path) -> list[str]:
        return [f"{place}/{file}" for place in (LISTS, *SYNSETS) for file in files_under(folder / place)]

    def read_all(folder: Path) -> Contents:
        clouds = _clouds(folder, inside, ending)
        lists = [_listed(folder, "train", "val"), _listed(folder, "test"), _listed(folder, "val")]
        if not lists[0]:
            raise HarnessError(f"{folder / LISTS} lists no training shapes. Restore it from the dataset's archive.")
        splits: list[list[Entry]] = [[(file, label) for model, file, label in clouds if model in ids] for ids in lists]
        absent = len((lists[0] | lists[1]) - {model for model, _, _ in clouds})
        note = Difference("absent", str(absent), f"no file was found for {absent:,} of the listed shapes")
        train, test, val = (read_files(folder, split, read) for split in splits)
        return Contents(
            train, test, sum(map(len, splits)), CLASSES, PARTS, (note,) if absent else (), val, shuffle=True
        )

    return Layout("shapenetpart", title, name, is_in, files, read_all, (13998, 2874), len(CLASSES), release=release)


LAYOUTS = (
    _file_layout("text", "shapenetcore_partanno_segmentation_benchmark_v0_normal", "", ".txt", _read_text),
    _file_layout(
        ".pts and .seg",
        "shapenetcore_partanno_segmentation_benchmark_v0",
        "/points",
        ".pts",
        _read_pts,
        release=("pts", "is the .pts and .seg release, not the text one"),
    ),
    Layout(
        "shapenetpart",
        "HDF5",
        "shapenet_part_seg_hdf5_data",
        _holds_shards,
        lambda folder: shards(folder, "train", "val", "test"),
        _read_shards,
        shapes=(14007, 2874),
        classes=len(CLASSES),
        points=2048,
        release=("hdf5", "is the HDF5 release, with fixed points, not the text one"),
    ),
)
