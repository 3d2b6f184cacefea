"""Runs code from the very bytes that are hashed, and notices the other files that a user's code reads.

A harness module is read once in a process's life. A user's file is read once in each command, so an edit made in a
notebook takes effect in the next call, and an edit made during a command does not.
"""

import csv
import hashlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1]
# Relative to this file, because a user's own `methods` package can hide the built-in one.
BUILT_IN = {
    "method": PACKAGE.parent / "methods",
    "protocol": PACKAGE.parent / "protocols",
    "backbone": PACKAGE / "backbones",
}
_STANDARD_LIBRARY = os.path.realpath(sysconfig.get_path("stdlib"))
_SYSTEM_FOLDERS = (_STANDARD_LIBRARY, "/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages", ".dist-info")  # the ends of their names
_CACHES = (".", "__pycache__")  # the starts of their folders' names
_COMPILERS = ("torch._dynamo", "torch._functorch", "torch._inductor", "triton.")  # whose caches can lie anywhere

plugin_packages: set[Path] = set()  # installed packages that bring a plug-in, and so count as the user's own
side_files: dict[Path, set[Path]] = {}  # for each of the user's Python files, the files that its code reads
_sources: dict[Path, bytes] = {}
_fresh: set[str] = set()  # the user's modules that this command has loaded
_replaced: dict[str, ModuleType] = {}
_added_folders: list[str] = []
_written: set[Path] = set()
_remembered: dict[Hashable, Any] = {}
_watchers: list[Callable[[Path, Path], None]] = []
_depth = 0


def is_own(path: Path) -> bool:
    """Whether a file is a plug-in's or a user's, and not the harness's or a library's."""
    if path.is_relative_to(PACKAGE):
        return False
    if path.parent in BUILT_IN.values() or any(map(path.is_relative_to, plugin_packages)):
        return True
    if any(part.endswith(_LIBRARY_FOLDERS) for part in path.parts) or any(map(path.is_relative_to, _SYSTEM_FOLDERS)):
        return False
    return not any(path in _installed_in(folder) for folder in path.parents)


@cache
def _installed_in(folder: Path) -> set[Path]:
    """The libraries' files that pip has put in a folder of any name, as `pip install --target` does."""
    listings = (path.read_text("utf-8").splitlines() for path in folder.glob("*.dist-info/RECORD"))
    return {folder / row[0] for lines in listings for row in csv.reader(lines) if row}


def source(path: Path) -> bytes:
    if path not in _sources:
        _sources[path] = path.read_bytes()
    return _sources[path]


def edited_since_import() -> list[Path]:
    """The harness's files that have changed under this process, which still runs them as they were."""
    return [
        p for p, content in _sources.items() if p.is_relative_to(PACKAGE) and p.exists() and p.read_bytes() != content
    ]


def file_digest(path: Path) -> str:
    """A file's SHA-256. A folder, which may hold a whole dataset, is hashed by its files' names, sizes and times."""
    if path.is_dir():
        states = ((str(file.relative_to(path)), file.stat()) for file in sorted(path.rglob("*")) if file.is_file())
        return hashlib.sha256(repr([(name, s.st_size, s.st_mtime_ns) for name, s in states]).encode()).hexdigest()
    state = path.stat()
    return _digest(path, state.st_ctime_ns, state.st_size)


@lru_cache
def _digest(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        path = Path(self.path).resolve()
        if not path.is_relative_to(PACKAGE):
            _fresh.add(fullname)
            _report_read(path)
        elif source(path) == path.read_bytes():
            return super().get_code(fullname)
        return self.source_to_code(source(path), self.path)  # cached bytecode can miss a quick edit


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        in_harness = name.startswith("harness.")
        spec = PathFinder.find_spec(name, path) if in_harness or _depth else None
        if spec and spec.origin and spec.origin.endswith(".py") and (in_harness or is_own(Path(spec.origin).resolve())):
            spec.loader = Loader(name, spec.origin)
            return spec
        return None


@contextmanager
def afresh() -> Iterator[None]:
    """The scope of one command, which reads a user's files anew. The caller's own imports are left as they were."""
    global _depth
    if not _depth:
        sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
        for path in [path for path in _sources if not path.is_relative_to(PACKAGE)]:
            del _sources[path]
        for state in (side_files, _fresh, _added_folders, _written):
            state.clear()
        sys.path_importer_cache.clear()  # a folder's listing can miss a file that was just written
        modules = list(sys.modules.items())
        forget(n for n, m in modules if isinstance(getattr(m, "__dict__", {}).get("__loader__"), Loader))
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        if not _depth:
            sys.modules.update(_replaced)
            _replaced.clear()
            _remembered.clear()


def once_a_command[T](key: Hashable, make: Callable[[], T]) -> T:
    """The result of `make()`, cached under `key` until the outermost `afresh` ends."""
    if not _depth:
        return make()
    if key not in _remembered:
        _remembered[key] = make()
    return _remembered[key]


def is_fresh(module: str) -> bool:
    return module in _fresh


def forget(modules: Iterable[str]) -> None:
    """Drops a user's modules and their packages from `sys.modules`, unless this command has loaded them."""
    for parts in (module.split(".") for module in modules):
        for name in (".".join(parts[: length + 1]) for length in range(len(parts))):
            if name in sys.modules and name not in _fresh and parts[0] not in ("harness", "__main__"):
                _replaced.setdefault(name, sys.modules[name])
                # A namespace package never passes through `Loader`.
                if vars(sys.modules.pop(name)).get("__file__") is None:
                    _fresh.add(name)


def make_importable(folders: Iterable[Path]) -> None:
    new = [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path]
    sys.path += new
    _added_folders.extend(new)


def note_side_file(reader: Path, path: Path) -> None:
    side_files.setdefault(reader, set()).add(path)


@contextmanager
def watching(on_read: Callable[[Path, Path], None]) -> Iterator[None]:
    """Calls `on_read(reader, file)` whenever code in a user's file opens or imports another of the user's files."""
    _listen()
    _watchers.append(on_read)
    try:
        yield
    finally:
        _watchers.pop()


@lru_cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watchers and not isinstance(arguments[0], int):
            path = Path(os.fsdecode(arguments[0])).resolve()
            if arguments[2] & os.O_CREAT:
                _written.add(path)
            elif path not in _written:  # a file that this command wrote is its output
                _report_read(path, importing=False)

    sys.addaudithook(hook)


def _report_read(path: Path, importing: bool = True) -> None:
    """Tells the watcher of a read. The reader is the user's outermost caller, and not a helper that they share."""
    if not (_watchers and is_own(path) and path.is_file()):
        return
    reader = None
    frame: FrameType | None = sys._getframe(2)
    while frame:
        name = frame.f_code.co_filename
        if not reader and str(frame.f_globals.get("__name__")).startswith(_COMPILERS):
            break
        if name.endswith(".py") and is_own(file := Path(name).resolve()):
            reader = file
        elif name.startswith(str(PACKAGE)) or (name.startswith("<frozen importlib") and (reader or not importing)):
            break
        frame = frame.f_back
    if not reader or reader == path or (path in _sources and not importing):  # tracebacks and tracers read sources
        return
    if not any(part.startswith(_CACHES) for part in path.parent.parts if part not in reader.parts):
        _watchers[-1](reader, path)


def raised_by_own_code(error: BaseException) -> bool:
    return is_own(Path(traceback.extract_tb(error.__traceback__)[-1].filename).resolve())
