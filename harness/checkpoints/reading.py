"""The named tensors in a file, and the settings stored beside them. Nothing in the file can run.

`torch.load` is safe only with `weights_only`, which refuses pickle protocols above 2 and the objects that training
scripts keep their options in. Here every name in a pickle gives an inert stand-in, and nothing is imported.
"""

import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from harness.errors import HarnessError
from harness.words import name_a_few

MOST_GIGABYTES = 8
CONTAINERS = ("state_dict", "base_model", "model_state_dict", "model")
SETTINGS_CONTAINERS = ("args", "config", "hparams", "hyper_parameters")
WRAPPERS = re.compile(r"^module\.|(?<![^.])_orig_mod\.")  # of parallel training, and of torch.compile
STORAGES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
}
# Ordinary values are pickled as calls to these. Any other call marks a file that was made to run code.
PLAIN_VALUES = re.compile(
    r"(numpy|collections|datetime|omegaconf|pytorch_lightning|lightning)\..*|pathlib\..*Path|_codecs\.encode"
    r"|copy_?reg\._reconstructor|torch\.(device|Size)|(builtins|__builtin__)\.((frozen)?set|bytes|bytearray|complex|x?range|slice)"
)


class RefusedError(HarnessError):
    """Why a checkpoint is not loaded: the rest of a sentence that starts with the file's name."""


def _object_refused(name: str) -> RefusedError:
    return RefusedError(
        f"holds a Python object ({name_a_few([name])}), and loading one could run code. "
        "If you trust the file, open it where it was made and save only its state_dict with torch.save"
    )


class _StandIn(dict):
    """Keeps the items and attributes of a pickled object of the class `pickled`, and does nothing else."""

    pickled = ""

    def __init__(self, *arguments: Any) -> None:
        if not PLAIN_VALUES.fullmatch(self.pickled):
            raise _object_refused(self.pickled)
        if self.pickled == "collections.OrderedDict":
            self.update(*arguments)
        elif self.pickled.endswith("._reconstructor") and isinstance(arguments[2], dict):  # pickle protocol 1
            self.update(arguments[2])

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) and not self else {})

    def append(self, item: Any) -> None:
        pass


class _View(NamedTuple):
    """A tensor whose values are not read yet."""

    storage: tuple[str, torch.dtype]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self.types: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("StandIn", (_StandIn,), {"pickled": f"{module}.{name}"})

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] == "module":  # the class of a whole network, in the older format
            return identity[1]
        _, kind, key, *_ = identity
        self.types[key] = STORAGES[kind.pickled.rpartition(".")[2].removesuffix("Storage")]
        return key, self.types[key]


def _unpickled(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    """The contents of either format of `torch.save`, and a function that reads a storage by its key."""
    if file.read(2) == b"PK":
        archive = zipfile.ZipFile(file)
        _check_size(sum(member.file_size for member in archive.infolist()))
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as content:
            return _Unpickler(content).load(), lambda key: archive.read(f"{folder}/data/{key}")
    file.seek(0)
    for _ in ("magic number", "version", "system"):
        _Unpickler(file).load()
    contents, storages = (unpickler := _Unpickler(file)).load(), {}
    for key in _Unpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * unpickler.types[key].itemsize
        _check_size(size)
        storages[key] = file.read(size)
        if len(storages[key]) < size:
            raise EOFError
    return contents, storages.__getitem__


def _check_size(size: int) -> None:
    if size > MOST_GIGABYTES * 10**9:
        raise RefusedError(f"is over the limit of {MOST_GIGABYTES} GB. Save its state_dict without the optimiser's")


def check_file(path: Path) -> None:
    if not path.is_file():
        raise RefusedError("is a folder. Name the checkpoint file in it" if path.is_dir() else "is not a file")
    if not path.stat().st_size:
        raise RefusedError("is empty. Copy or download it again")
    _check_size(path.stat().st_size)


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _read_pickle(file: IO[bytes]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    contents, read = _unpickled(file)
    if not isinstance(contents, dict):
        kind = "Tensor" if isinstance(contents, _View) else type(contents).__name__
        raise RefusedError(f"holds a {kind}, not a state_dict of named tensors")
    state = next((contents[name] for name in CONTAINERS if isinstance(contents.get(name), dict)), contents)
    if "_modules" in state and isinstance(state, _StandIn):
        raise _object_refused(state.pickled)
    views = {str(key): value for key, value in state.items() if isinstance(value, _View)}
    if not views:
        entries = name_a_few(map(str, contents)) or "none"
        raise RefusedError(f"has no tensors at its top or under {', '.join(CONTAINERS)}. Its entries: {entries}")
    storages = {
        (key, kind): torch.frombuffer(bytearray(content), dtype=kind) if (content := read(key)) else torch.empty(0)
        for key, kind in {view.storage for view in views.values()}
    }
    tensors = {
        key: storages[view.storage].as_strided(view.shape, view.strides, view.offset) for key, view in views.items()
    }
    stored = (contents[name] for name in SETTINGS_CONTAINERS if isinstance(contents.get(name), dict))
    return tensors, {key: value for settings in stored for key, value in settings.items()}


def read_foreign(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The model's tensors, out of their container and wrappers, and the settings that its script stored."""
    try:
        with path.open("rb") as file:
            tensors, stored = (safetensors.torch.load_file(path), {}) if is_safetensors(path) else _read_pickle(file)
    except (RefusedError, PermissionError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise RefusedError(
            "is damaged, or is not a state_dict saved by torch.save or safetensors. Copy or download it again"
        ) from error
    for _ in range(2):  # either wrapper may be the outer one
        if len(unwrapped := {WRAPPERS.sub("", key): value for key, value in tensors.items()}) == len(tensors):
            tensors = unwrapped
    return tensors, stored
