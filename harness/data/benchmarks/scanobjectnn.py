"""The three variants of ScanObjectNN (Uy et al. 2019) that papers report, all on its main split."""

from pathlib import Path

from harness.data.benchmarks.hdf5 import read_shards
from harness.data.benchmarks.layout import Layout
from harness.data.shapes import Contents

CLASSES = (
    *("bag", "bin", "box", "cabinet", "chair", "desk", "display", "door", "shelf", "table", "bed", "pillow", "sink"),
    *("sofa", "toilet"),
)
PLAIN = ("training_objectdataset.h5", "test_objectdataset.h5")
RENAMED = ("train.h5", "test.h5")  # as in CrossPoint's archive
PERTURBED = ("training_objectdataset_augmentedrot_scale75.h5", "test_objectdataset_augmentedrot_scale75.h5")


def _variant(name: str, split_folder: str, pair: tuple[str, str], shapes: tuple[int, int]) -> Layout:
    # Only the folder's name tells the variants apart: its siblings hold other data under the same file names.
    def is_in(folder: Path) -> bool:
        return folder.name == split_folder and any((folder / file).is_file() for file in pair)

    def read(folder: Path) -> Contents:
        return read_shards(folder, [pair[0]], [pair[1]], CLASSES)

    return Layout(
        f"scanobjectnn-{name}",
        "HDF5",
        f"ScanObjectNN/{split_folder}",
        is_in,
        lambda _: list(pair),
        read,
        shapes,
        len(CLASSES),
        points=2048,
    )


LAYOUTS = (
    _variant("obj-bg", "main_split", PLAIN, (2309, 581)),
    _variant("obj-bg", "main_split", RENAMED, (2309, 581)),
    _variant("obj-only", "main_split_nobg", PLAIN, (2309, 581)),
    _variant("pb-t50-rs", "main_split", PERTURBED, (11416, 2882)),
)
