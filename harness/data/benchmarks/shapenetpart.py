"""ShapeNetPart (Yi et al. 2016). As in the papers, the validation shapes are trained on."""

from itertools import accumulate, pairwise
from pathlib import Path

from harness.data.benchmarks import modelnet
from harness.data.benchmarks.hdf5 import read_shards, shards
from harness.data.benchmarks.layout import Layout
from harness.data.shapes import Contents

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


def _holds_shards(folder: Path) -> bool:
    name = folder.name.lower()
    is_named = name == "hdf5_data" or ("shapenet" in name and "part" in name)
    is_marked = is_named or (folder / "all_object_categories.txt").is_file()
    return is_marked and bool(shards(folder, "train", "test")) and not modelnet.holds_shards(folder)


def _read_shards(folder: Path) -> Contents:
    return read_shards(folder, shards(folder, "train", "val"), shards(folder, "test"), CLASSES, PARTS)


LAYOUTS = (
    Layout(
        "shapenetpart",
        "HDF5",
        _holds_shards,
        lambda folder: shards(folder, "train", "val", "test"),
        _read_shards,
        shapes=(14007, 2874),
        classes=len(CLASSES),
        points=2048,
        caveat="is the HDF5 release, with fixed points, not the text one",
    ),
)
