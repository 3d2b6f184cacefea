"""A user's own folder of clouds or meshes."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from harness.data.arrangement import Arrangement, arrange, places_of, split_named, with_test_set
from harness.data.cache import cached
from harness.data.catalog import own_name
from harness.data.dataset import Dataset
from harness.data.formats.clouds import LABELS_ENDING, READERS, labels_file, read_cloud
from harness.data.packing import PartCensus
from harness.data.parallel import read_files
from harness.data.places import files_under
from harness.data.shapes import (
    Contents,
    Problem,
    Shape,
    check_up_axis,
    prepared,
    problems_error,
    shape_or_problem,
    untrained_class,
)
from harness.errors import HarnessError
from harness.words import name_a_few

NOTE = re.compile(r"(?i)(^|/)(readme|licen[cs]e|notes?|changelog)(\b[^/]*\.txt)?$")
NO_CLOUD = re.compile(  # documents, pictures, programs and settings
    r"(?i)\.(md|rst|pdf|docx?|xlsx?|html?|log|png|jpe?g|gif|bmp|svg|mp4|mtl|py|ipynb|sh|json|ya?ml|toml|xml|ini|cfg|db)$"
)
THREE_NUMBERS = re.compile(rb"(?m)(^|[ \t,;|])([-+.\deE]+[ \t,;|]+){2}[-+.\deE]+([\s,;|]|$)")


class _StatedUpAxis(Exception):
    """A file says which axis is up, so the folder is read again with that one."""


def _is_note(folder: Path, file: str) -> bool:
    """Whether a file is named like a note and is not mostly rows of numbers, as license-plate-1.txt may be."""
    if not NOTE.search(file):
        return False
    with (folder / file).open("rb") as text:
        lines = [line for line in text.read(4096).splitlines() if line.strip()]
    return 2 * sum(bool(THREE_NUMBERS.search(line)) for line in lines) <= len(lines)


def data_files(folder: Path) -> list[str]:
    """The folder's files, without notes, pictures and the like."""
    return [file for file in files_under(folder) if not (NO_CLOUD.search(file) or _is_note(folder, file))]


def load_folder(folder: Path, up_axis: str | None = None, columns: str | None = None) -> Dataset:
    check_up_axis(up_axis or "y")
    files = data_files(folder)
    name = own_name(folder.resolve().name if folder.name in ("", "..") else folder.name)
    load = partial(cached, name, folder, f"own {up_axis} {columns}", files)
    try:
        return load(lambda: _read_folder(folder, files, up_axis, columns))
    except _StatedUpAxis as stated:
        axis = str(stated)
    return load(lambda: _read_folder(folder, files, axis, columns))


def _read_shape(path: Path, up_axis: str, columns: str | None) -> Shape:
    return prepared(read_cloud(path, labels_file(path), columns), up_axis)


def _lists(folder: Path, clouds: list[str]) -> dict[str, str]:
    """The split of each text file that is named after one and is no cloud."""
    stems = {file: Path(file).stem.lower() for file in clouds if re.search(r"(?i)(train|val|test)[^/]*\.txt$", file)}
    known = set(stems.values())
    splits = {file: split for file, stem in stems.items() if (split := split_named(stem, known))}
    return {file: split for file, split in splits.items() if not THREE_NUMBERS.search((folder / file).read_bytes())}


def _arranged(folder: Path, files: list[str]) -> Arrangement:
    """The folder's clouds by split and class, with a note or a problem for the files that cannot be read."""
    clouds = [file for file in files if file.lower().endswith(tuple(READERS))]
    unread = [file for file in files if not file.lower().endswith((*READERS, LABELS_ENDING))]
    lists = _lists(folder, clouds)
    clouds = [file for file in clouds if file not in lists]
    if not clouds:
        hint = f" Convert files such as {unread[0]}, or load them yourself and call `from_arrays`." if unread else ""
        raise HarnessError(f"{folder} holds no clouds or meshes. These kinds are read: {', '.join(READERS)}.{hint}")
    found = arrange(places_of(clouds), {folder / file: split for file, split in lists.items()})
    found.leave_out("formats", "files of other formats", unread)
    places = {file: (split, folders[:1]) for file, (split, folders) in places_of(clouds + unread).items()}
    read = {places[file] for file in clouds}
    is_unsorted = not any(name for _, name in found.members["train"]) and (None, ()) in read
    for file in unread:  # leaving out a whole class or split would change the task
        if places[file] not in read and (places[file][0] or (places[file][1] and not is_unsorted)):
            reason = f"is in a class or split with no file that can be read; these kinds can: {', '.join(READERS)}"
            found.problems.append(Problem(file, reason))
    return found


def _has_parts(shapes: Iterable[Shape | Problem]) -> bool:
    """Whether the shapes have usable part labels. Without them, a dataset of one class counts as unlabelled."""
    for shape in shapes:
        if isinstance(shape, Problem) or shape.parts is None:
            break
        census = PartCensus()
        census.add(shape)
        if len(census.part_labels()) > 1:  # a shape that is all one part settles nothing
            return census.verdict()[0]
    return False


def _read_folder(folder: Path, files: list[str], up_axis: str | None, columns: str | None) -> Contents:
    found, read = _arranged(folder, files), partial(_read_shape, up_axis=up_axis or "y", columns=columns)
    members = found.members
    if not members["train"]:
        if found.problems:
            raise problems_error(str(folder), found.problems)
        raise HarnessError(f"{folder} has no training shapes.")
    classes = {name for group in members.values() for _, name in group}
    training_shapes = (shape_or_problem(file, 0, read, folder / file) for file, _ in members["train"])
    if len(classes) > 1 or ((found.splits or any(classes)) and _has_parts(training_shapes)):
        members = with_test_set(found).members
        names = sorted({name for _, name in members["train"]})
        labels: dict[str, int | None] = {name: index for index, name in enumerate(names)}
    else:
        unused = [file for file, _ in members["test"] + members["val"]]
        found.leave_out("test", "as there are no labels, the test and validation files", unused)
        order = {file: index for index, file in enumerate(files)}
        members = {"train": sorted(members["train"], key=lambda member: order[member[0]]), "val": [], "test": []}
        labels = {name: None for _, name in members["train"]}

    def shapes(split: str) -> Iterator[Shape | Problem]:
        yield from (untrained_class(file, name) for file, name in members[split] if name not in labels)
        entries = [(file, labels[name]) for file, name in members[split] if name in labels]
        for shape in read_files(folder, entries, read):
            if up_axis is None and isinstance(shape, Shape) and shape.up_axis:
                raise _StatedUpAxis(shape.up_axis)
            yield shape

    return Contents(
        chain(found.problems, shapes("train")),
        shapes("test"),
        sum(map(len, members.values())),
        tuple(name or "object" for name, label in labels.items() if label is not None),
        None if None not in labels.values() else (),
        tuple(found.differences),
        shapes("val"),
        up_axis or "y",
        (f"left out, as tables beside the folders: {name_a_few(found.tables)}",) if found.tables else (),
    )
