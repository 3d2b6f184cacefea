"""One cloud from a file of any supported kind."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.data.formats.arrays import read_npy, read_npz
from harness.data.formats.meshes import read_obj, read_off, read_stl
from harness.data.formats.scans import read_las, read_pcd, read_ply
from harness.data.formats.text import read_text
from harness.data.shapes import MAX_FILE_BYTES, Shape, checked, cleaned, parsing
from harness.errors import HarnessError

TEXT_ENDINGS = (".txt", ".csv", ".tsv", ".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc")
READERS = {
    **dict.fromkeys(TEXT_ENDINGS, read_text),
    ".npy": read_npy,
    ".npz": read_npz,
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".off": read_off,
    ".obj": read_obj,
    ".stl": read_stl,
}
MESH_ENDINGS = (".off", ".obj", ".stl")
MAX_MESH_BYTES = 512 * 2**20  # parsing a mesh takes many times its size in memory
LABELS_ENDING = ".seg"


def read_cloud(path: Path, labels: Path | None = None, columns: str | None = None, every_row: bool = False) -> Shape:
    """A file's cloud, in its own coordinates. `labels` is a file of its points' parts, and `columns` is `--columns`.

    `every_row` is for benchmarks: it keeps the rows that, in a user's file, would stand for missing data.
    """
    ending = path.suffix.lower()
    size, limit = path.stat().st_size, MAX_MESH_BYTES if ending in MESH_ENDINGS else MAX_FILE_BYTES
    if size == 0:
        raise HarnessError("is empty")
    if size > limit:
        raise HarnessError(f"is {size / 2**20:,.0f} MiB, over the limit of {limit // 2**20:,} MiB; thin it first")
    with parsing(f"is truncated or damaged, or is no {ending} file; export it again"):
        shape = READERS[ending](path, columns)
    if labels:
        if not labels.is_file():
            raise HarnessError(f"has no part labels, as {labels.name} is missing")
        with parsing(f"has part labels in {labels.name} that are not numbers"):
            shape = replace(shape, parts=np.array(labels.read_text("utf-8-sig").split(), float), parts_guessed=False)
    return checked(shape) if every_row else cleaned(shape)


def labels_file(path: Path) -> Path | None:
    """A cloud's file of part labels: `name.seg` beside it or, for a cloud in `points/`, in `points_label/`."""
    if path.suffix.lower() in MESH_ENDINGS:
        return None
    folders = [path.parent, path.parent.with_name("points_label")] if path.parent.name == "points" else [path.parent]
    names = [path.stem + LABELS_ENDING, path.stem + LABELS_ENDING.upper()]
    return next((folder / name for folder in folders for name in names if (folder / name).exists()), None)
