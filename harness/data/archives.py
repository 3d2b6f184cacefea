"""Unpacks a benchmark's archive into a data folder. It appears there whole or not at all, and replaces nothing."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from harness.data.benchmarks import fewshot, modelnet_c
from harness.data.benchmarks.search import LAYOUTS, MAX_DEPTH
from harness.data.places import entries
from harness.errors import HarnessError
from harness.progress import progress

MIB = 2**20


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden, empty folder on the same disk, which no search for data looks into."""
    scratch = folder / ".incoming"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".incoming.lock", timeout=0):
            shutil.rmtree(scratch, ignore_errors=True)  # left by a process that was killed
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except Timeout as error:
        raise HarnessError(f"Another fetch or import is writing to {folder}. Try again when it ends.") from error
    except OSError as error:
        raise HarnessError(
            f"Could not write to {folder}: {error}. Free some space, or choose another --data."
        ) from error


def import_archive(archive: Path, folder: Path) -> list[Path]:
    """Unpacks an archive's benchmarks into the data folder, and returns the folders that it added."""
    if not archive.is_file():
        raise HarnessError(
            f"{archive} is not a file. Give a .zip, .tar or .tar.gz; an unpacked dataset needs only --data."
        )
    with staging(folder) as scratch:
        return install(archive, scratch, folder)


def install(archive: Path, scratch: Path, folder: Path) -> list[Path]:
    """Unpacks an archive in `scratch`, moves its benchmarks into `folder`, and returns their new places."""
    # Named after the archive, since some layouts are known by their folder's name and some archives have no top folder.
    unpacked = scratch / "unpacked" / (archive.name.partition(".")[0] or "archive")
    unpacked.mkdir(parents=True)
    try:
        (_untar if tarfile.is_tarfile(archive) else _unzip)(archive, unpacked)
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise HarnessError(f"{archive.name} is not an intact .zip, .tar or .tar.gz. Download it again.") from error
    moves = {folder / name: source for source, name in reversed(list(_datasets_in(unpacked)))}
    if not moves:
        raise HarnessError(f"{archive.name} holds no benchmark. Unpack your own data and give its folder as --dataset.")
    for target in moves:
        check_free(target)
    for target, source in moves.items():
        target.parent.mkdir(exist_ok=True)
        source.rename(target)
    return sorted(moves)


def check_free(target: Path) -> None:
    if target.exists():
        raise HarnessError(f"{target} already exists, and was left as it is. To replace it, move it away first.")


def _datasets_in(folder: Path, depth: int = 0) -> Iterator[tuple[Path, str]]:
    """The benchmarks under a folder: where each lies, and its usual folder name."""
    if layout := next((layout for layout in LAYOUTS if layout.is_in(folder)), None):
        yield folder, layout.usual_folder
    elif fewshot.holds_folds(folder):
        yield folder, fewshot.FOLDER_NAME
    elif modelnet_c.holds_corruptions(folder):
        yield folder, modelnet_c.FOLDER_NAME
    elif depth < MAX_DEPTH:
        for entry in entries(folder):
            if entry.is_dir(follow_symlinks=False):
                yield from _datasets_in(Path(entry.path), depth + 1)


def _unzip(path: Path, target: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        needed, free = sum(member.file_size for member in members), shutil.disk_usage(target).free
        if needed > free:
            raise OSError(f"{path.name} unpacks to {needed // MIB:,} MiB and {free // MIB:,} MiB are free")
        with progress(f"Unpacking {path.name}", len(members)) as advance:
            for member in members:
                archive.extract(member, target)  # checks the CRC, and keeps every path inside the target
                advance()


def _untar(path: Path, target: Path) -> None:
    with (
        path.open("rb") as packed,
        gzip.open(packed) if packed.peek(2)[:2] == b"\x1f\x8b" else packed as stream,
        tarfile.open(fileobj=stream, mode="r|") as archive,
        progress(f"Unpacking {path.name} (MiB)", path.stat().st_size // MIB + 1) as advance,
    ):
        shown = 0
        for member in archive:
            if Path(member.name).anchor or ".." in Path(member.name).parts:
                raise HarnessError(f"{path.name} was not unpacked, as {member.name!r} points outside it.")
            if member.isfile():
                archive.extract(member, target, set_attrs=False, filter="data")
            advance(packed.tell() // MIB - shown)
            shown = packed.tell() // MIB
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile misses some truncations
            raise EOFError
        while stream.read(MIB):  # gzip checks its CRC only at the very end
            pass
