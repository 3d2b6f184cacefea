"""The named tensors in a file. Nothing in the file can run."""

import re
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from harness.checkpoints.refusal import RefusedError, some

MOST_GIGABYTES = 8
CONTAINERS = ("state_dict", "base_model", "model_state_dict", "model")
PARALLEL_PREFIX = "module."
NUMPY_SCALAR_NAMES = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")


class _Skipped:
    """Stands in for the NumPy scalars that scripts save their scores as. No value of theirs is needed."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def check_file(path: Path) -> None:
    if not path.is_file():
        raise RefusedError("is a folder. Name the checkpoint file in it" if path.is_dir() else "is not a file")
    if not (size := path.stat().st_size):
        raise RefusedError("is empty. Copy or download it again")
    if size > MOST_GIGABYTES * 10**9:
        raise RefusedError(f"is over the limit of {MOST_GIGABYTES} GB. Save its state_dict without the optimiser's")


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _contents(path: Path) -> Any:
    try:
        if is_safetensors(path):
            return safetensors.torch.load_file(path)
        stand_ins = torch.serialization.safe_globals([(_Skipped, name) for name in NUMPY_SCALAR_NAMES])
        with stand_ins, warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise RefusedError(
                f"holds a Python object ({named[1]}), and loading one could run code. "
                "If you trust the file, open it where it was made and save only its state_dict"
            ) from error
        raise RefusedError(
            "is damaged, or is not a state_dict saved by torch.save or safetensors. Copy or download it again"
        ) from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The model's tensors, out of their container and without the prefix of parallel training."""
    contents = _contents(path)
    if not isinstance(contents, dict):
        raise RefusedError(f"holds a {type(contents).__name__}, not a state_dict of named tensors")
    state = next((contents[name] for name in CONTAINERS if isinstance(contents.get(name), dict)), contents)
    tensors = {str(key): value for key, value in state.items() if isinstance(value, Tensor)}
    if not tensors:
        entries = some([str(key) for key in contents]) or "none"
        raise RefusedError(f"has no tensors at its top or under {', '.join(CONTAINERS)}. Its entries: {entries}")
    if all(key.startswith(PARALLEL_PREFIX) for key in tensors):
        return {key.removeprefix(PARALLEL_PREFIX): value for key, value in tensors.items()}
    return tensors
