"""Converts a dataset once, and again only when its files change."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

from filelock import FileLock, Timeout

from harness.data.dataset import Dataset
from harness.data.packing import pack, unpack
from harness.data.places import cache_folder
from harness.data.shapes import Contents
from harness.errors import HarnessError
from harness.progress import console

VERSION = 7  # raise it whenever the same files would convert differently


def cached(name: str, folder: Path, reading: str, files: Iterable[str], read: Callable[[], Contents]) -> Dataset:
    """A folder's dataset, converted again if any of its `files` changed. `reading` names the way that it is read."""
    entry = cache_folder() / _digest([str(folder.resolve()), reading])
    current = entry / _digest(_states(folder, files))
    unless_absent_or_damaged = suppress(OSError, ValueError, EOFError, BadZipFile)
    with unless_absent_or_damaged:  # before any lock, which a read-only disk could not take
        return unpack(current, name)
    with _writing_cache(), _lock(entry, name):
        with unless_absent_or_damaged:  # another process may have converted it meanwhile
            return unpack(current, name)
        shutil.rmtree(entry, ignore_errors=True)
        entry.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry) as scratch:
            partial = Path(scratch) / "partial"
            partial.mkdir()
            pack(read(), partial, str(folder))
            partial.rename(current)
        return unpack(current, name)


def uncached(name: str, contents: Contents) -> Dataset:
    """A dataset of shapes that come from no files. Its memory maps outlive the temporary files behind them."""
    with _writing_cache(), tempfile.TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True) as scratch:
        pack(contents, Path(scratch), name)
        return unpack(Path(scratch), name)


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()[:20]


def _states(folder: Path, files: Iterable[str]) -> Iterator[str]:
    yield str(VERSION)
    for name in files:
        try:
            # Strings, as building 100,000 Path objects would take longer than the rest of a load.
            status = os.stat(os.path.join(folder, name))  # noqa: PTH116, PTH118
        except OSError:
            yield name  # the reader reports it
        else:
            # The change time also moves when a tool restores the old modification time.
            yield f"{name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@contextmanager
def _writing_cache() -> Iterator[None]:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise HarnessError(
            f"Could not convert the data into {cache_folder()}: {error}. "
            "If that folder is full or read-only, set HARNESS_CACHE to another."
        ) from error


def _lock(entry: Path, name: str) -> AbstractContextManager[object]:
    lock = FileLock(entry.with_suffix(".lock"))
    try:
        return lock.acquire(timeout=2)
    except Timeout:
        console.print(f"Waiting for another process to finish converting {name}.")
        return lock.acquire()
