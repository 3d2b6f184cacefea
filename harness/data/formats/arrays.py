"""NumPy files. Pickled objects inside them are never loaded."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from harness.data.formats.columns import (
    WIDTHS_ENDING_IN_PARTS,
    from_named,
    from_records,
    part_column,
    with_guessed_parts,
)
from harness.data.shapes import MAX_FILE_BYTES, Shape, check_point_count, checked
from harness.errors import HarnessError

POINT_KEYS = ("points", "xyz", "pos", "coords", "coord", "vertices", "pointcloud", "cloud", "pc", "data")
MAX_FEATURES = 32  # an array with few rows and more columns than this has a point in each column


@contextmanager
def reading_arrays() -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise HarnessError(f"is truncated, or not plain NumPy data ({error})") from error


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Shape, Fortran order and type, leaving the file at its first value."""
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


def from_array(array: np.ndarray, parts: np.ndarray | None = None) -> Shape:
    if array.dtype.names:
        return from_records(array)
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim == 3:
        raise HarnessError(f"holds {len(array):,} clouds; save each in its own file, or pass them to `from_arrays`")
    if array.ndim == 2 and 3 <= len(array) <= MAX_FEATURES < array.shape[1]:
        array = array.T
    shape = checked(array, parts)
    return (
        with_guessed_parts(shape, array[:, -1]) if parts is None and array.shape[1] in WIDTHS_ENDING_IN_PARTS else shape
    )


def read_npy(path: Path) -> Shape:
    with reading_arrays(), path.open("rb") as file:
        return from_array(read_array(file))


def read_npz(path: Path) -> Shape:
    with reading_arrays(), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

        def array(key: str) -> np.ndarray:
            with archive.open(members[key]) as file:
                return read_array(file)

        keys = list(members)
        part = part_column(keys)
        labels = None if part is None else array(keys.pop(part))
        parts = labels if labels is not None and labels.size > 1 else None  # a single label is the shape's class
        if {"x", "y", "z"} <= set(keys):
            return checked(from_named({axis: array(axis) for axis in "xyz"}).points, parts)
        key = keys[0] if len(keys) == 1 else next((key for key in POINT_KEYS if key in keys), None)
        if key is None:
            raise HarnessError(f"has no array named points, only: {', '.join(members)}")
        return from_array(array(key), parts)
