"""ModelNet-C's official files: ModelNet40's test shapes, clean and under each corruption."""

from pathlib import Path

import numpy as np

from harness.data.benchmarks.modelnet import CLASSES
from harness.data.benchmarks.search import candidate_folders
from harness.data.corruptions import CORRUPTIONS, STRENGTHS
from harness.data.dataset import Split
from harness.errors import HarnessError

NAMES = ("clean", *(f"{name}_{strength - 1}" for name in CORRUPTIONS for strength in STRENGTHS))
ADVICE = "Get modelnet_c.zip again, or move its folder away to use generated corruptions."


def official_files(root: Path | None) -> list[Path]:
    """In the order of `NAMES`. Empty where the data folder has none of them."""
    for folder in candidate_folders(root) if root else ():
        files = [folder / f"{name}.h5" for name in NAMES]
        if any(file.is_file() for file in files[1:]):
            if absent := [file.name for file in files if not file.is_file()]:
                raise HarnessError(f"ModelNet-C is incomplete: {folder} lacks {', '.join(absent)}. {ADVICE}")
            return files
    return []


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
