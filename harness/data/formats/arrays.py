"""NumPy files. Pickled objects inside them are never loaded."""

from pathlib import Path

import numpy as np

from harness.errors import HarnessError


def load_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, MemoryError) as error:
            raise HarnessError(f"is truncated, or not a plain NumPy array ({error})") from error
