"""A user's own folder of clouds or meshes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from harness.data.arrangement import Arrangement, Member, arrange
from harness.data.cache import cached
from harness.data.catalog import own_name
from harness.data.dataset import Dataset
from harness.data.formats.clouds import LABELS_ENDING, READERS, labels_file, read_cloud
from harness.data.parallel import read_files
from harness.data.parts import PartCensus
from harness.data.shapes import Contents, Problem, Shape, attempt, check_up_axis, prepared, untrained_class
from harness.data.splitting import SEEDED_SPLIT
from harness.data.walk import files_under
from harness.differences import Difference
from harness.errors import HarnessError

NOTES = re.compile(r"(readme|licen[cs]e|notes?|changelog)\b[^/]*\.txt", re.IGNORECASE)
UNREAD_CLOUDS = (
    ".las",
    ".laz",
    ".e57",
    ".bin",
    ".h5",
    ".hdf5",
    ".glb",
    ".gltf",
    ".fbx",
    ".step",
    ".stp",
    ".pt",
    ".pkl",
)


def load_folder(folder: Path, up_axis: str | None = None, columns: str | None = None) -> Dataset:
    up_axis = up_axis or "y"
    check_up_axis(up_axis)
    endings = (*READERS, *UNREAD_CLOUDS, LABELS_ENDING)
    files = [file for file in files_under(folder) if file.lower().endswith(endings)]
    name = own_name(folder.resolve().name if folder.name in ("", "..") else folder.name)
    return cached(name, folder, f"own {up_axis}", files, lambda: _read_folder(folder, files, up_axis))


def _read_shape(path: Path, up_axis: str) -> Shape:
    return prepared(read_cloud(path, labels_file(path)), up_axis)


def _read_folder(folder: Path, files: list[str], up_axis: str) -> Contents:
    clouds = [f for f in files if f.lower().endswith(tuple(READERS)) and not NOTES.fullmatch(f.rpartition("/")[2])]
    unread = [file for file in files if file.lower().endswith(UNREAD_CLOUDS)]
    if not clouds:
        hint = f" Convert files such as {unread[0]}, or load them yourself and call `from_arrays`." if unread else ""
        raise HarnessError(f"{folder} holds no clouds or meshes. These kinds are read: {', '.join(READERS)}.{hint}")

    read = partial(_read_shape, up_axis=up_axis)
    arrangement = arrange(clouds)
    if arrangement and not _has_task(folder, arrangement):
        if SEEDED_SPLIT not in arrangement.differences and arrangement.train:  # the user's own test shapes stay unseen
            clouds = [file for file, _ in arrangement.train]
        arrangement = None
    if arrangement:
        contents = _labelled(folder, arrangement, read)
    else:
        contents = Contents(read_files(folder, [(file, None) for file in clouds], read), (), len(clouds))
    skipped = (
        (
            Difference(
                "skipped",
                str(len(unread)),
                f"files of other formats were skipped ({len(unread):,}, such as {unread[0]})",
            ),
        )
        if unread
        else ()
    )
    return replace(contents, differences=contents.differences + skipped, up_axis=up_axis)


def _has_task(folder: Path, arrangement: Arrangement) -> bool:
    """One class leaves nothing to learn from labels, unless its points have them."""
    members = arrangement.train + arrangement.test
    if arrangement.misplaced or len({name for _, name in members}) > 1:
        return True
    census = PartCensus()
    if isinstance(first := attempt("", 0, _read_shape, folder / members[0][0], "y"), Shape):
        census.add(first)
    return census.verdict()[0]


def _labelled(folder: Path, arrangement: Arrangement, read: partial[Shape]) -> Contents:
    labels = {name: label for label, name in enumerate(sorted({name for _, name in arrangement.train}))}

    def shapes(members: list[Member]) -> Iterator[Shape | Problem]:
        yield from (untrained_class(file, name) for file, name in members if name not in labels)
        yield from read_files(folder, [(file, labels[name]) for file, name in members if name in labels], read)

    return Contents(
        chain(arrangement.misplaced, shapes(arrangement.train)),
        shapes(arrangement.test),
        len(arrangement.train + arrangement.val + arrangement.test),
        tuple(name or "object" for name in labels),
        category_parts=None,
        val=shapes(arrangement.val),
        differences=arrangement.differences,
    )
