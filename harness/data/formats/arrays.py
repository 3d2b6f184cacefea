"""NumPy files, and pickles of arrays. Nothing in a file can run."""

import math
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from harness.data.formats.columns import from_columns, from_records, has_axes, roles_in
from harness.data.shapes import MAX_FILE_BYTES, Shape, check_point_count
from harness.errors import HarnessError

POINT_KEYS = ("points", "xyz", "pos", "coords", "coord", "vertices", "pointcloud", "cloud", "pc", "data")
MAX_FEATURES = 32  # an array with few rows and more columns than this has a point in each column


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An .npy file's shape, Fortran order and type. The file is left at its first value."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)


def read_array(file: IO[bytes]) -> np.ndarray:
    shape, is_fortran, dtype = read_header(file)
    check_point_count(max(shape, default=0))
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_FILE_BYTES:
        raise HarnessError(f"holds an array of {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}; thin it first")
    if dtype.hasobject:
        raise HarnessError("holds pickled Python objects, which could run code; save a plain array of numbers")
    return np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if is_fortran else "C")


def _is_image(array: np.ndarray) -> bool:
    """Whether an array (rows, columns, values) is one depth image, and not a cloud in each row.

    It is if its pixels resemble their neighbours, or if it is small and nearly square.
    """
    pixels = array[:256, :256, :3].astype(float)
    spread, *steps = (
        np.nan_to_num(np.abs(change), posinf=0).mean()
        for change in (pixels - pixels[::-1, ::-1], np.diff(pixels, axis=0), np.diff(pixels, axis=1))
    )
    return bool(max(steps) < spread / 3) or array.shape[1] < min(128, 2.5 * len(array))


def from_array(array: np.ndarray, columns: str | None = None) -> Shape:
    if array.dtype.names:
        return replace(from_records(array, columns), is_image=array.ndim > 1)
    if array.dtype.kind not in "fiu":
        raise HarnessError(f"holds values of type {array.dtype}, not numbers")
    if array.ndim == 3 and 1 in array.shape[:2]:
        array = array[0] if len(array) == 1 else array[:, 0]
    if array.ndim == 3 and array.size:
        if array.shape[2] > MAX_FEATURES or not _is_image(array):
            raise HarnessError(
                f"seems to hold {len(array):,} clouds; save each in its own file, or pass them to `from_arrays`. "
                "If it is one depth image, reshape it to a row for each point"
            )
        return replace(from_array(array.reshape(-1, array.shape[2]), columns), is_image=True)
    if array.ndim == 2 and 3 <= len(array) <= MAX_FEATURES < array.shape[1]:
        array = array.T
    if array.ndim != 2 or array.shape[1] < 3 or len(array) == 3 < array.shape[1] - 4:
        raise HarnessError(f"has shape {array.shape}, where one row of x, y, z for each point is needed")
    width = array.shape[1]
    return from_columns([""] * width, lambda places: [array[:, place] for place in places], columns, range(width))


def read_npy(path: Path, columns: str | None) -> Shape:
    with path.open("rb") as file:
        return from_array(read_array(file), columns)


def read_npz(path: Path, columns: str | None) -> Shape:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        keys = [name.removesuffix(".npy").lower() for name in members]

        def array(place: int) -> np.ndarray:
            with archive.open(members[place]) as file:
                return read_array(file)

        roles = roles_in(keys)
        labels = array(roles["part"]) if "part" in roles else np.empty(0)
        others = [key for place, key in enumerate(keys) if place not in roles.values()]
        if has_axes(roles):
            shape, key = from_array(np.column_stack([array(roles[axis]).ravel() for axis in "xyz"]), "x,y,z"), "x, y, z"
        elif key := others[0] if len(others) == 1 else next((key for key in POINT_KEYS if key in keys), ""):
            shape = from_array(array(keys.index(key)), columns)
        else:
            raise HarnessError(f"has no array named points, only: {', '.join(keys)[:200]}")
    unused = ", ".join(other for other in others if other != key)
    shape = replace(shape, reading=f"array {key}: {shape.reading}" + (f"; arrays left out: {unused}" if unused else ""))
    return replace(shape, parts=labels, parts_guessed=False) if labels.size > 1 else shape  # one label is a class


def _numeric_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "fiub":
        raise pickle.UnpicklingError(f"it holds an array of type {dtype}")
    return dtype


# Stand-ins for NumPy's own reconstructors, which can be made to treat bytes as pointers to objects.
ALLOWED = {
    ("numpy", "dtype"): _numeric_dtype,
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: np.frombuffer(data, dtype)[0],
    ("numpy.core.numeric", "_frombuffer"): lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("numpy._core", "numpy.core"), name)
        if key not in ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only NumPy arrays are allowed")
        return ALLOWED[key]


def load_pickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _ArrayUnpickler(file).load()
    except Exception as error:  # a damaged pickle can raise anything
        raise HarnessError(f"{path} was not loaded: {error}. Download it again.") from error
