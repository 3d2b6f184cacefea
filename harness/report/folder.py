"""Writes the report's files, and replaces or deletes only those that an earlier report wrote."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from harness.errors import HarnessError
from harness.files import write_atomically

FIGURES = "figures"
MANIFEST = ".pointssl-bench.sha256"  # a digest and a name for each file written

# The report's documents. Version 0.1.0 kept no manifest, so its files are known by these texts and figure names.
_SIGNATURES = {
    "report.html": b"<title>pointssl-bench results</title>",
    "report.md": b"# Reading the tables\n\n- last: The last epoch, or the mean voting round",
    "tables.tex": b"% A table that is copied into a paper needs these three lines.",
    "scores.csv": b"method,backbone,preset,dataset,protocol,setting,metric,selection,n,mean,std,paper_mean,",
}
_FIGURE_NAME = r"(scores|time|pretraining|tuning|fractions|confusion|exhibit)_.*_(demo|small|paper)(__\d+)?\.(pdf|png)"


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _is_of_first_release(path: Path) -> bool:
    if re.fullmatch(_FIGURE_NAME, path.name) and (pdf := path.with_suffix(".pdf")).is_file():
        return b"Matplotlib" in (content := pdf.read_bytes()) and b"/CreationDate" not in content
    return path.name in _SIGNATURES and _SIGNATURES[path.name] in path.read_bytes()


def _written(folder: Path) -> dict[str, str]:
    """The files that a report wrote and nobody has changed since, each with its line of the manifest."""
    paths = [*(folder / name for name in _SIGNATURES), *(folder / FIGURES).rglob("*.p??")]
    files = {path.relative_to(folder).as_posix(): path for path in paths if path.is_file() and not path.is_symlink()}
    lines = {name: _line(name, path.read_bytes()) for name, path in files.items()}
    if (folder / MANIFEST).is_file():
        listed = set((folder / MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines())
        return {name: line for name, line in lines.items() if line in listed}
    ours = {name: line for name, line in lines.items() if _is_of_first_release(files[name])}
    return ours if ours.keys() & _SIGNATURES.keys() else {}


def write_folder(folder: Path, files: Mapping[str, bytes], figures: bool) -> None:
    """Writes a report's files. With `figures`, those of an earlier report that are no longer drawn are removed."""
    try:
        old, new = _written(folder), {name: _line(name, content) for name, content in files.items()}
        if taken := [name for name in files if name not in old and os.path.lexists(folder / name)]:
            raise HarnessError(
                f"Nothing was written, as {folder} holds files that `report` did not write, or that were changed "
                f"since: {', '.join(taken)}. Move them, or give another folder as the first --results."
            )
        write_atomically(folder / MANIFEST, "\n".join([*old.values(), *new.values()]).encode())  # in case of a kill
        for name, content in files.items():
            write_atomically(folder / name, content)
        for name in old.keys() - new.keys() if figures else ():
            (folder / name).unlink()
        write_atomically(folder / MANIFEST, "\n".join((new if figures else old | new).values()).encode())
    except OSError as error:
        raise HarnessError(
            f"Cannot write to {folder}: {error.strerror}. Give a writable folder as the first --results."
        ) from error
