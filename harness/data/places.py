"""Where downloads and converted datasets are kept, and how folders are listed."""

import os
from pathlib import Path

import platformdirs

from harness.errors import HarnessError

APPLICATION = "pointssl-bench"
LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def download_folder() -> Path:
    return platformdirs.user_data_path(APPLICATION, appauthor=False) / "datasets"


def cache_folder() -> Path:
    chosen = os.environ.get("HARNESS_CACHE")
    root = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path(APPLICATION, appauthor=False)
    return root / "converted"


def named_data_folder(given: Path | None) -> Path | None:
    """The folder that the user chose, by `--data` or HARNESS_DATA."""
    chosen = given or os.environ.get("HARNESS_DATA")
    return Path(chosen).expanduser() if chosen else None


def destination(given: Path | None) -> Path:
    """Where `data fetch` and `data import` write; it need not exist yet."""
    return named_data_folder(given) or download_folder()


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without the litter of operating systems and editors. Empty if it is absent."""
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not entry.name.startswith((".", "~$")) and entry.name not in LITTER]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise HarnessError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: entry.name)


def files_under(folder: Path | str, _ancestors: frozenset[str] = frozenset()) -> list[str]:
    """All files under a folder, as relative paths with forward slashes. Links are followed, but not round a loop."""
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
