"""Which columns of a table are the coordinates, and which the part labels."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from harness.data.dataset import UNLABELLED
from harness.data.shapes import Shape, are_whole
from harness.errors import HarnessError

VERTICAL = ("elevation", "elev", "height", "altitude", "alt")
ROLES = {  # each one's names, best first
    "x": ("x", "easting", "east", "points0"),  # Points:0 is ParaView's
    "y": ("y", "northing", "north", "points1"),
    "z": ("z", *VERTICAL, "points2"),
    "part": ("part", "parts", "partid", "pid", "seg", "segment", "label", "labels"),
}
DECORATION = re.compile(
    r"^scalar_|^(pos|position|point|coord)[_. ]?(?=[xyz]\b)"
    r"|[_/ ]+(in )?([cmk]?m|ft|meters?|metres?|coord\w*|pos\w*)$|[\W_]"
)
UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])")
WIDTHS_ENDING_IN_PARTS = (4, 7)  # x y z part, and the same with normals or colours between
ADVICE = "name the columns with --columns, such as --columns id,x,y,z"
Fetch = Callable[[list[int]], list[np.ndarray]]  # reads the columns at those places


def plain(name: str) -> str:
    """A column's name without case, unit or prefix: `Position X (m)` gives `x`."""
    return DECORATION.sub("", UNIT.sub("", name).strip().lower())


def roles_in(names: Sequence[str]) -> dict[str, int]:
    """The place of each of x, y, z and part that the names give."""
    names = [plain(name) for name in names]
    found = {role: [names.index(name) for name in known if name in names] for role, known in ROLES.items()}
    return {role: places[0] for role, places in found.items() if places}


def has_axes(roles: dict[str, int]) -> bool:
    return {"x", "y", "z"} <= roles.keys()


def _roles_from_option(names: Sequence[str], columns: str) -> tuple[dict[str, int], Sequence[str]]:
    """The roles that `--columns` gives, and the columns' names. It lists them in order, or picks from a header."""
    words, own = [word.strip() for word in columns.split(",")], roles_in(names)
    if "=" not in columns and has_axes(listed := roles_in(words)):
        if has_axes(own) and any(own[axis] != listed[axis] for axis in "xyz"):
            return own, names  # a file that names its axes, among others that need the option
        if max(listed.values()) >= len(names):
            raise HarnessError(f"has {len(names)} columns, fewer than --columns {columns} names")
        return listed, [*words[: len(names)], *names[len(words) :]]
    pairs = [word.partition("=")[::2] for word in words] if "=" in columns else zip(ROLES, words, strict=False)
    known, roles = [UNIT.sub("", name).strip().lower() for name in names], dict(own)
    for role, word in pairs:
        name = UNIT.sub("", word).strip().lower()
        if name and name in known and role.strip() in ROLES:
            roles[role.strip()] = known.index(name)
        elif role not in own:
            raise HarnessError(f"has no column named {word!r} to be {role}; {ADVICE} or x=east,y=north,z=up,part=class")
    return roles, names


def from_columns(names: Sequence[str], fetch: Fetch, columns: str | None, numeric: Sequence[int] = ()) -> Shape:
    """A table as a shape. Without a header its `names` are empty, and `numeric` lists the columns of numbers."""
    roles, names = _roles_from_option(names, columns) if columns else (roles_in(names), names)
    is_guess = not columns and not any(names)
    if is_guess:
        roles = dict(zip("xyz", numeric, strict=False))
        roles |= {"part": numeric[-1]} if len(numeric) in WIDTHS_ENDING_IN_PARTS else {}
    if not has_axes(roles) or len(set(roles.values())) < len(roles):
        raise HarnessError(f"names no x, y and z among its columns ({', '.join(names)[:200]}); {ADVICE}")
    if "part" in roles and numeric and roles["part"] not in numeric:
        del roles["part"]
    places = sorted({*roles.values(), *(numeric[3:5] if is_guess else ())})
    values = dict(zip(places, fetch(places), strict=True))
    if is_guess:
        _check_no_ids([values[place] for place in numeric[:5]])
    points, parts = np.column_stack([values[roles[axis]] for axis in "xyz"]), None
    if "part" in roles:
        labels = np.where(np.isfinite(points[:, 0]), values[roles["part"]].astype(float), UNLABELLED)
        if are_whole(labels) and not (is_guess and labels.min(initial=0) < UNLABELLED):
            parts = labels
        else:
            del roles["part"]
    shown = [name or f"column {place + 1}" for place, name in enumerate(names)]
    reading = f"{', '.join(roles)} from {', '.join(shown[place] for place in roles.values())}"
    left_out = [name for place, name in enumerate(shown) if place not in roles.values()]
    is_survey = plain(names[roles["z"]]) in VERTICAL or plain(names[roles["x"]]).startswith("east")
    reading += f"; left out: {', '.join(left_out)[:200]}" if left_out else ""
    return Shape(points, parts, is_guess, reading=reading, up_axis="z" if is_survey else None)


def _check_no_ids(first_columns: list[np.ndarray]) -> None:
    """Refuses unnamed columns if one of the first three, which would be x, y and z, looks like the points' ids."""
    if len(first_columns[0]) < 4 * (2 if len(first_columns) == 3 else 1):
        return
    whole = [bool((column == np.floor(column)).all()) for column in first_columns]
    leads_fractions = whole[:4] == [True, False, False, False] or whole == [True, True, False, False, False]
    for place, column in enumerate(first_columns[:3]):
        if whole[place] and ((column[1:] > column[:-1]).all() or leads_fractions):
            raise HarnessError(f"has whole numbers in column {place + 1} that look like ids, not coordinates; {ADVICE}")


def from_records(records: np.ndarray, columns: str | None) -> Shape:
    names = records.dtype.names or ()
    return from_columns(names, lambda places: [records[names[place]].reshape(-1) for place in places], columns)
