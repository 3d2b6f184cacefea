"""The class and split of each file in a user's folder, from its path alone."""

from dataclasses import dataclass, replace

from harness.data.shapes import Problem
from harness.data.splitting import SPLIT_NOTE, held_out

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
ONLY_CLASS = ""  # of files in train/ and test/ with no class folder
Member = tuple[str, str]  # a file and its class


@dataclass(frozen=True)
class Arrangement:
    train: list[Member]
    test: list[Member]
    notes: tuple[str, ...] = ()
    misplaced: tuple[Problem, ...] = ()


def arrange(files: list[str]) -> Arrangement | None:
    """None for a folder whose paths do not name classes."""
    # Lists and tables of the data often lie beside its folders.
    nested = [file for file in files if "/" in file or not file.lower().endswith((".txt", ".csv"))]
    places = {file: _place(file) for file in nested}
    if any(split for split, _ in places.values()):
        return _by_split_folders(places)
    if 2 * len(nested) >= len(files) and all(name for _, name in places.values()):
        arrangement = _by_seeded_split([(file, name or "") for file, (_, name) in places.items()])
        return arrangement if arrangement.test else None  # one folder for each scan is not one class for each
    return None


def _place(file: str) -> tuple[str | None, str | None]:
    """Split and class, each None where the path does not give it."""
    folders = file.split("/")[:-1]
    if folders[-1:] == ["points"]:  # with labels in points_label/
        folders.pop()
    if folders and (split := SPLITS.get(folders[0].lower())):
        return split, folders[1] if len(folders) > 1 else ONLY_CLASS
    if len(folders) > 1 and (split := SPLITS.get(folders[1].lower())):
        return split, folders[0]
    return None, folders[0] if len(folders) == 1 else None


def _by_split_folders(places: dict[str, tuple[str | None, str | None]]) -> Arrangement:
    has_classes = any(split and name for split, name in places.values())
    members: dict[str, list[Member]] = {"train": [], "val": [], "test": []}
    misplaced = []
    for file, (split, name) in places.items():
        if split is None:
            misplaced.append(Problem(file, "is in neither a train nor a test folder, unlike the other files"))
        elif has_classes and not name:
            misplaced.append(Problem(file, "is in no class folder, unlike the other files"))
        else:
            members[split].append((file, name or ONLY_CLASS))

    train, val, test = (sorted(group, key=lambda member: member[::-1]) for group in members.values())
    if val and test:
        arrangement = Arrangement(train + val, test, ("the validation shapes are trained on",))
    elif val:
        arrangement = Arrangement(train, val, ("the validation shapes are the test set",))
    else:
        arrangement = Arrangement(train, test) if test else _by_seeded_split(train)
    return replace(arrangement, misplaced=tuple(misplaced))


def _by_seeded_split(members: list[Member]) -> Arrangement:
    # Keyed without the ending, so that one shape saved in two formats cannot fall on both sides.
    is_test = held_out([name for _, name in members], [file.rpartition(".")[0] for file, _ in members])
    train = [member for member, chosen in zip(members, is_test, strict=True) if not chosen]
    test = [member for member, chosen in zip(members, is_test, strict=True) if chosen]
    return Arrangement(train, test, (SPLIT_NOTE,))
