"""One cloud from a file of any supported kind."""

from pathlib import Path

from harness.data.formats.arrays import read_npy, read_npz
from harness.data.formats.meshes import read_obj_or_stl, read_off, read_ply
from harness.data.formats.pcd import read_pcd
from harness.data.formats.text import read_labels, read_text
from harness.data.shapes import MAX_FILE_BYTES, Shape, checked
from harness.errors import HarnessError

READERS = {
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys((".txt", ".xyz", ".pts", ".csv"), read_text),
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".off": read_off,
    ".obj": read_obj_or_stl,
    ".stl": read_obj_or_stl,
}
MESH_ENDINGS = (".off", ".obj", ".stl")
MAX_MESH_BYTES = 512 * 2**20  # parsing a mesh takes many times its size in memory
LABELS_ENDING = ".seg"


def read_cloud(path: Path, labels: Path | None = None) -> Shape:
    """Coordinates as the file has them. `labels` is a file with the part of each point."""
    ending = path.suffix.lower()
    size, limit = path.stat().st_size, MAX_MESH_BYTES if ending in MESH_ENDINGS else MAX_FILE_BYTES
    if size == 0:
        raise HarnessError("is empty")
    if size > limit:
        raise HarnessError(f"is {size / 2**20:,.0f} MiB, over the limit of {limit // 2**20:,} MiB; thin it first")
    shape = READERS[ending](path)
    return shape if labels is None else checked(shape.points, read_labels(labels))


def labels_file(path: Path) -> Path | None:
    """`name.seg`, beside the cloud or, for a cloud in `points/`, in `points_label/`."""
    if path.suffix.lower() in MESH_ENDINGS:
        return None
    folders = [path.parent, path.parent.with_name("points_label")] if path.parent.name == "points" else [path.parent]
    names = [path.stem + LABELS_ENDING, path.stem + LABELS_ENDING.upper()]
    return next((folder / name for folder in folders for name in names if (folder / name).exists()), None)
