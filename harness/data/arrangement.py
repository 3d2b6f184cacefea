"""The class and split of each file in a user's folder, from the folders' names and from lists such as train.txt."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.data.shapes import Problem
from harness.data.splitting import SEEDED_SPLIT, held_out
from harness.differences import Difference
from harness.words import name_a_few

SPLIT_WORD = re.compile(r"(?P<test>test(ing)?)|(?P<val>val(id(ation)?)?)|(?P<train>train(ing)?)")
FILLER = re.compile(r"(data|set|split|file|list|id|point|cloud|shape|scan|meshe?|sample|s|[\W\d_])*")
SPLITS = ("test", "val", "train")  # a file that is in two of them goes to the earlier
TABLES = (".txt", ".csv", ".tsv")
ONLY_CLASS = ""  # the class of files that lie in train/ and test/ with no class folder
Member = tuple[str, str]  # a file and its class


class Place(NamedTuple):
    """What a file's path says about it."""

    split: str | None
    folders: tuple[str, ...]  # the folders on its path that name no split; the first names its class


@dataclass
class Arrangement:
    """The files of each split, and what was left out or is wrong."""

    members: dict[str, list[Member]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    differences: list[Difference] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    splits: set[str | None] = field(default_factory=set)  # those that the user gave
    tables: list[str] = field(default_factory=list)  # text files beside the folders, which are not clouds

    def leave_out(self, kind: str, reason: str, files: list[str]) -> None:
        if files:
            self.differences.append(Difference("skipped", kind, f"{reason} were left out ({name_a_few(files, 3)})"))


def split_named(name: str, others: set[str]) -> str | None:
    """The split that a name stands for: test, test_data, or kitchen_test beside a kitchen_train; not test_tube."""
    for word in SPLIT_WORD.finditer(name):
        before, after = name[: word.start()], name[word.end() :]
        twins = {before + other + after for other in ("train", "training", "test", "testing")} - {name}
        if FILLER.fullmatch(before + after) or twins & others:
            return word.lastgroup
    return None


def places_of(files: list[str]) -> dict[str, Place]:
    """The split and class folders that each file's path gives."""
    parents = {file: file.rpartition("/")[0] for file in files}
    # ShapeNetPart's way is to keep the clouds in points/, beside points_label/.
    paths = {parent: [*filter(None, re.sub("(^|/)points$", "", parent).split("/"))] for parent in set(parents.values())}
    names = {name.lower() for path in paths.values() for name in path}
    splits = {name: split_named(name, names) for name in names}
    depth = 0  # how many folders only wrap the others
    while len(level := {path[depth] for path in paths.values() if path[depth:]}) == 1:
        if splits[level.pop().lower()] or not any(path[depth + 1 :] for path in paths.values()):
            break
        depth += 1
    if depth and all(len(path) == depth + 1 and splits[path[-1].lower()] for path in paths.values()):
        depth -= 1  # in mug/train/file, a lone mug/ is the class and no wrapper
    if {*splits.values()} == {None, "train"} and len(level) > 1 and all(len(p) <= depth + 1 for p in paths.values()):
        splits = dict.fromkeys(splits)  # train/ beside car/ and bus/ is a class

    def place(path: list[str]) -> Place:
        found = [splits[name.lower()] for name in path]
        at = next((found.index(split) for split in SPLITS if split in found), None)
        return Place(None, tuple(path)) if at is None else Place(found[at], (*path[:at][::-1], *path[at + 1 :]))

    by_parent = {parent: place(path[depth:]) for parent, path in paths.items()}
    return {file: by_parent[parent] for file, parent in parents.items()}


def arrange(places: dict[str, Place], lists: dict[Path, str]) -> Arrangement:
    """Sorts files into splits and classes. `lists` gives the split of each list file, such as train.txt."""
    found = Arrangement()
    places = _by_lists(places, lists, found) if lists else places
    splits = found.splits = {place.split for place in places.values()} - {None}
    # Tables about the data often lie beside its folders.
    nested = {file: place for file, place in places.items() if any(place) or not file.lower().endswith(TABLES)}
    inside = {place.folders[:1] for place in nested.values() if place.split}  # the class folders within splits
    outside = {place.folders[:1] for place in nested.values() if not place.split}
    if splits:
        has_classes = any(inside) if "train" in splits else all(outside) and inside <= outside
    else:  # the folders are classes despite a few stray files, but not if each holds only one scan
        shapes = {file.rpartition(".")[0] for file, place in nested.items() if len(place.folders) == 1}
        strays = sum(len(place.folders) != 1 for place in nested.values())
        has_classes = 1 < len(outside - {()}) < len(shapes) and strays <= max(2, len(nested) / 4)
        has_classes &= 2 * len(nested) >= len(places)
    if has_classes or "train" in splits:
        found.tables, places = [file for file in places if file not in nested], nested
    if has_classes and not splits:
        found.leave_out("strays", "files in no class folder", [file for file in places if not places[file].folders])
        places = {file: place for file, place in places.items() if place.folders}
    is_one_folder = len(set(places.values())) == 1 and len(next(iter(places.values())).folders) == 1
    for file, (split, folders) in places.items():
        if split is None and "train" in splits:
            found.problems.append(Problem(file, "is in neither a train nor a test folder, unlike the other files"))
        elif has_classes and not folders:
            found.problems.append(Problem(file, "is in no class folder, unlike the other files"))
        else:
            found.members[split or "train"].append((file, folders[0] if has_classes or is_one_folder else ONLY_CLASS))
    spellings = defaultdict(set)
    for members in found.members.values():
        members.sort(key=lambda member: member[::-1])
        for name in {name for _, name in members}:
            spellings[unicodedata.normalize("NFC", name).casefold().strip()].add(name)
    for first, *others in (sorted(names) for names in spellings.values() if len(names) > 1):
        found.problems.append(Problem(f"{first}/", f"is a class that is also spelled {others[0]}/; give both one name"))
    return found


def with_test_set(found: Arrangement) -> Arrangement:
    """Supplies a missing test set: the validation set, or else a seeded share of each class."""
    train, val, test = (found.members[split] for split in ("train", "val", "test"))
    if val and not test:
        found.members |= {"val": [], "test": val}
        found.differences.insert(0, Difference("split", "val", "the validation shapes are the test set"))
    elif not test:
        is_test = dict(zip(train, held_out([name for _, name in train], [file for file, _ in train]), strict=True))
        found.members |= {"train": [m for m in train if not is_test[m]], "test": [m for m in train if is_test[m]]}
        found.differences.insert(0, SEEDED_SPLIT)
    return found


def _by_lists(places: dict[str, Place], lists: dict[Path, str], found: Arrangement) -> dict[str, Place]:
    """The places that list files give. A line holds a file's path or the end of it, and perhaps then its class."""
    by_tail = defaultdict(list)
    for file in places:
        for steps in (file.split("/"), file.rpartition(".")[0].split("/")):
            for start in range(len(steps)):
                by_tail["/".join(steps[start:])].append(file)

    own_folders = {folder for file in places for folder in file.split("/")[:-1]}

    def named(entry: str, split: str) -> list[str]:
        steps = entry.strip(' "').replace("\\", "/").split("/")
        # A path may start with somebody else's folders, but a comment sign is not one.
        starts = [0] if entry.startswith("#") else range(len(steps))
        start = next((start for start in starts if "/".join(steps[start:]) in by_tail), 0)
        files = by_tail.get("/".join(steps[start:]), [])
        if start and steps[start - 1] in own_folders:  # a missing mug/1.npy is not cup/1.npy
            files = [file for file in files if steps[start - 1] in file.split("/")]
        return [file for file in files if places[file].split == split] or files

    has_class_folders = len({place.folders[:1] for place in places.values()} - {()}) > 1
    listed = {file: place for file, place in places.items() if place.split and place.split not in lists.values()}
    for path, split in sorted(lists.items(), key=lambda item: -SPLITS.index(item[1])):
        for line in filter(None, map(str.strip, path.read_text("utf-8-sig", "surrogateescape").splitlines())):
            labelled = None if named(line, split) else re.fullmatch(r"(.+?)[\s,;]+([^\s,;]+)", line)
            files = named(labelled[1] if labelled else line, split)
            if len({file.rpartition(".")[0] for file in files}) != 1 and not line.startswith("#"):
                reason = f"could be any of {name_a_few(files, 3)}" if files else "names no file"
                found.problems.append(Problem(f"{line} in {path.name}", reason))
            for file in files:
                folders = (labelled[2],) if labelled and not has_class_folders else places[file].folders
                listed[file] = Place("test" if places[file].split == "test" else split, folders)
    rest = [file for file in places if file not in listed]
    if "train" not in lists.values():
        return listed | {
            file: Place("test" if places[file].split == "test" else "train", places[file].folders) for file in rest
        }
    found.leave_out("unlisted", f"files in none of {', '.join(path.name for path in lists)}", rest)
    return listed
