"""Listing folders without the litter that operating systems and editors leave in them."""

import os
from pathlib import Path

from harness.errors import HarnessError

LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """Sorted by name; empty where there is no such folder."""
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not entry.name.startswith((".", "~$")) and entry.name not in LITTER]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise HarnessError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: entry.name)


def files_under(folder: Path | str, _ancestors: frozenset[str] = frozenset()) -> list[str]:
    """Relative paths, with forward slashes. Links are followed, but not round a loop."""
    real = os.path.realpath(folder)
    if real in _ancestors:
        return []
    files: list[str] = []
    for entry in entries(folder):
        if entry.is_dir():
            files += [f"{entry.name}/{name}" for name in files_under(entry.path, _ancestors | {real})]
        else:
            files.append(entry.name)
    return files
