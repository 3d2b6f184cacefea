"""Writing files safely: whole or not at all, and with text that stays text."""

import os
import re
import tempfile
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import HarnessError

if TYPE_CHECKING:
    import pandas as pd


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)


def remove_partials(path: Path) -> None:
    """Deletes the half-written copies of a file that killed processes left. No one else may be writing it."""
    for partial in path.parent.glob(f".{path.name}.*.partial"):
        partial.unlink(missing_ok=True)


def check_destination(out: Path, ending: str) -> None:
    """Refuses an `--out` file that could not be written, before the work is done."""
    if out.suffix != ending or out.is_dir():
        raise HarnessError(f"--out must name a file that ends in {ending}, not {out}.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise HarnessError(f"Cannot write to {out.parent}: {error.strerror}.") from error


def render_csv(table: "pd.DataFrame") -> str:
    """A table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = table.copy()
    for name in frame.select_dtypes(exclude=["number", "boolean", "bool"]):
        texts = frame[name].unique()
        frame[name] = frame[name].map({text: re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", text) for text in texts})
    return frame.to_csv(index=False, lineterminator="\r\n")
