"""ModelNet-C's official files: ModelNet40's test shapes, clean and under each corruption."""

from pathlib import Path

import numpy as np

from harness.data.benchmarks.modelnet import CLASSES
from harness.data.benchmarks.search import candidate_folders
from harness.data.corruptions import CORRUPTIONS, STRENGTHS
from harness.data.dataset import Split
from harness.errors import HarnessError
from harness.words import name_a_few

NAMES = ("clean", *(f"{name}_{strength - 1}" for name in CORRUPTIONS for strength in STRENGTHS))
FOLDER_NAME = "modelnet_c"
HOW_TO_GET = (
    "Download modelnet_c.zip, which is for non-commercial use only, from "
    "https://drive.google.com/uc?id=1KE6MmXMtfu_mgxg4qLPdEwVD5As8B0rm, then run `python -m harness data import` on it."
)
ADVICE = "Get modelnet_c.zip again, or move its folder away to use generated corruptions."


def holds_corruptions(folder: Path) -> bool:
    return any((folder / f"{name}.h5").is_file() for name in NAMES[1:])


def official_files(root: Path | None) -> list[Path]:
    """The files in a data folder, in the order of `NAMES`. Empty where it has none of them."""
    if not (root and (folder := next(filter(holds_corruptions, candidate_folders(root)), None))):
        return []
    files = [folder / f"{name}.h5" for name in NAMES]
    if absent := [file.name for file in files if not file.is_file()]:
        raise HarnessError(f"ModelNet-C is incomplete: {folder} lacks {name_a_few(absent)}. {ADVICE}")
    return files


def read_file(path: Path) -> Split:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            points, labels = file["data"][:].astype(np.float32), file["label"][:].ravel().astype(np.int64)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise HarnessError(f"{path} is damaged. {ADVICE}") from error
    known = np.isin(labels, range(len(CLASSES))).all()
    if points.ndim != 3 or points.shape[::2] != (len(labels), 3) or not (known and np.isfinite(points).all()):
        raise HarnessError(f"{path} does not hold clouds of ModelNet40's classes. {ADVICE}")
    return Split(points, labels)
