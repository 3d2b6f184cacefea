"""The class and split of each file in a user's folder, from its path alone."""

import os
import re
from dataclasses import dataclass, field

from harness.data.shapes import Problem
from harness.data.splitting import SEEDED_SPLIT, held_out
from harness.differences import Difference

SPLIT_WORD = re.compile(r"(?P<test>test(ing)?)|(?P<val>val(id(ation)?)?)|(?P<train>train(ing)?)")
FILLER_WORDS = re.compile(r"(data|set|split|file|point|cloud|shape|scan|meshe?|sample|s|[\W\d_])*")
ONLY_CLASS = ""  # of files in train/ and test/ with no class folder
Member = tuple[str, str]  # a file and its class


@dataclass
class Arrangement:
    train: list[Member] = field(default_factory=list)
    val: list[Member] = field(default_factory=list)
    test: list[Member] = field(default_factory=list)
    differences: tuple[Difference, ...] = ()
    misplaced: list[Problem] = field(default_factory=list)


def arrange(files: list[str]) -> Arrangement | None:
    """None for a folder whose paths name neither classes nor splits."""
    # Lists and tables of the data often lie beside its folders.
    nested = [file for file in files if "/" in file or not file.lower().endswith((".txt", ".csv"))]
    places = _places(nested)
    if any(split for split, _ in places.values()):
        return _by_split_folders(places)
    if 2 * len(nested) >= len(files) and all(len(folders) == 1 for _, folders in places.values()):
        arrangement = _by_seeded_split([(file, folders[0]) for file, (_, folders) in places.items()])
        return arrangement if arrangement.test else None  # one folder for each scan is not one class for each
    return None


def _split_named(name: str, others: set[str]) -> str | None:
    """`test` for test, test_data, or scans_a_test where there is a scans_a_train; but not for test_tube."""
    for word in SPLIT_WORD.finditer(name):
        before, after = name[: word.start()], name[word.end() :]
        twins = {before + other + after for other in ("train", "training", "test", "testing")} - {name}
        if FILLER_WORDS.fullmatch(before + after) or twins & others:
            return word.lastgroup
    return None


def _places(files: list[str]) -> dict[str, tuple[str | None, list[str]]]:
    """Each file's split, and its other folders, starting with the one that names its class."""
    paths = {file: file.removesuffix(file.rpartition("/")[2]).removesuffix("/") for file in files}
    folders = {path: re.sub("(^|/)points$", "", path).split("/") for path in paths.values()}  # beside points_label/
    names = {name.lower() for path in folders.values() for name in path}
    splits = {name: _split_named(name, names) for name in names}
    wrapping = os.path.commonprefix([path[:-1] for path in folders.values()])  # noqa: RUF071 (of lists)
    depth = next((depth for depth, name in enumerate(wrapping) if splits[name.lower()]), len(wrapping))
    # A folder that holds nothing but the split folders wraps them if they hold classes, and is the class otherwise.
    if depth and all(len(path) == depth + 1 and splits[path[-1].lower()] for path in folders.values()):
        depth -= 1

    def place(path: list[str]) -> tuple[str | None, list[str]]:
        found = [splits[name.lower()] for name in path]
        for split in ("test", "val", "train"):
            if split in found:
                return split, path[: found.index(split)][::-1] + path[found.index(split) + 1 :]
        return None, path

    by_path = {path: place([name for name in inner[depth:] if name]) for path, inner in folders.items()}
    return {file: by_path[path] for file, path in paths.items()}


def _by_split_folders(places: dict[str, tuple[str | None, list[str]]]) -> Arrangement:
    has_train = any(split == "train" for split, _ in places.values())
    scored, rest = ({tuple(f[:1]) for split, f in places.values() if bool(split) == side} for side in (True, False))
    has_classes = any(scored) if has_train else all(rest) and scored <= rest
    found = Arrangement()
    for file, (split, folders) in places.items():
        if split is None and has_train:
            found.misplaced.append(Problem(file, "is in neither a train nor a test folder, unlike the other files"))
        elif has_classes and not folders:
            found.misplaced.append(Problem(file, "is in no class folder, unlike the other files"))
        else:
            getattr(found, split or "train").append((file, folders[0] if has_classes else ONLY_CLASS))
    for members in (found.train, found.val, found.test):
        members.sort(key=lambda member: member[::-1])
    if found.val and not found.test:
        found.val, found.test = [], found.val
        found.differences = (Difference("split", "val", "the validation shapes are the test set"),)
    elif not found.test:
        seeded = _by_seeded_split(found.train)
        found.train, found.test, found.differences = seeded.train, seeded.test, seeded.differences
    return found


def _by_seeded_split(members: list[Member]) -> Arrangement:
    is_test = held_out([name for _, name in members], [file for file, _ in members])
    train = [member for member, chosen in zip(members, is_test, strict=True) if not chosen]
    test = [member for member, chosen in zip(members, is_test, strict=True) if chosen]
    return Arrangement(train, [], test, (SEEDED_SPLIT,))
