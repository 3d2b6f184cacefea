"""Pickles of lists, dictionaries and numeric NumPy arrays. Nothing else in a file can be built or called."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import HarnessError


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
