"""ModelNet40 (Wu et al. 2015)."""

from pathlib import Path

from harness.data.benchmarks.hdf5 import read_shards, shards
from harness.data.benchmarks.layout import Layout, words

CLASSES = (
    *("airplane", "bathtub", "bed", "bench", "bookshelf", "bottle", "bowl", "car", "chair", "cone", "cup", "curtain"),
    *("desk", "door", "dresser", "flower_pot", "glass_box", "guitar", "keyboard", "lamp", "laptop", "mantel"),
    *("monitor", "night_stand", "person", "piano", "plant", "radio", "range_hood", "sink", "sofa", "stairs", "stool"),
    *("table", "tent", "toilet", "tv_stand", "vase", "wardrobe", "xbox"),
)


def holds_shards(folder: Path) -> bool:
    names = folder / "shape_names.txt"
    is_modelnet = "modelnet40" in folder.name.lower() or (names.is_file() and tuple(words(names)) == CLASSES)
    return is_modelnet and bool(shards(folder, "train", "test"))


LAYOUTS = (
    Layout(
        "modelnet40",
        "HDF5",
        holds_shards,
        lambda folder: shards(folder, "train", "test"),
        lambda folder: read_shards(folder, shards(folder, "train"), shards(folder, "test"), CLASSES),
        shapes=(9840, 2468),
        classes=len(CLASSES),
        points=2048,
    ),
)
