"""Where downloads and converted datasets are kept."""

import os
from pathlib import Path

import platformdirs

APPLICATION = "pointssl-bench"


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
