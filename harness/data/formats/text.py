"""Clouds as text: a row for each point, under any title, header or count of points."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import multimode

import numpy as np

from harness.data.formats.columns import UNIT, VERTICAL, from_columns, has_axes, plain, roles_in
from harness.data.shapes import MAX_POINTS, Shape, check_point_count, truncated
from harness.errors import HarnessError

MAX_LINES_ABOVE_POINTS = 200
MAX_COLUMNS = 4096
SAMPLE_ROWS = 5
COMMENT = re.compile(r"\s*(//|%|#(?!N/A|[A-Z/0]+[!?]))")  # #N/A and #VALUE! are a spreadsheet's failed cells
FILLER = ' \t\n,;|"\x1a'  # all that a spreadsheet's empty row holds
NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
COLUMN_NAME = re.compile("|".join([r"[a-z]\d?|.[xyz]|id|nr|index|time|lat|lon|l\w+itude|\w+ing|\w+wert", *VERTICAL]))
Line = tuple[int, str]  # its number and its text


def read_text(path: Path, columns: str | None) -> Shape:
    if path.stat().st_size > 6 * MAX_POINTS:  # counting lines is far quicker than parsing them
        with path.open("rb") as raw:
            check_point_count(
                sum(block.count(b"\n") for block in iter(lambda: raw.read(2**20), b"")) - MAX_LINES_ABOVE_POINTS
            )
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip(FILLER))
        above, sample, kinds = _find_points(lines)
        counts = [int(line) for line in (line.strip(FILLER) for line in above[-1:]) if line.isdecimal()]
        check_point_count(sum(counts))
        separator = _separator(sample[0][1])
        numeric = [place for place, kind in enumerate(kinds) if kind == "n"]
        header = _header(above, kinds, separator)
        if not header and not columns:
            _check_is_unambiguous(sample, numeric, separator)

        def fetch(places: list[int]) -> list[np.ndarray]:
            return _parse(chain(sample, lines), separator, len(kinds), places, counts, above)

        if _is_pandas_header(above[-1:]):
            header, numeric = None, numeric[-len(re.findall(r"\d+", above[-1].replace("Unnamed: 0", ""))) :]
        shape = from_columns(header or [""] * len(kinds), fetch, columns, numeric)
    if sum(counts) > len(shape.points):
        raise truncated(sum(counts), f"points and holds {len(shape.points):,}; if that is no count, remove its line")
    return shape


def _separator(line: str) -> str | None:
    """The character that divides a line's fields. None stands for any run of white space."""
    for separator in ";|":
        if separator in line:
            return separator
    cells = line.strip().split("\t")
    if len(cells) >= 3 and any(" " in cell.strip() and not NUMBER.match(cell.strip()) for cell in cells):
        return "\t"  # a name with a space in it is one cell
    spaced = [field.strip('"') for field in line.split()]
    has_decimal_commas = sum(bool(NUMBER.fullmatch(field)) and field[-1] != "," for field in spaced) >= 3
    if "," in line and not has_decimal_commas:
        return ","
    return "\t" if len(cells) >= 3 and " " not in line.strip() else None


def _fields(line: str, separator: str | None) -> list[str]:
    line = line.rstrip("\n") if separator else " ".join(line.split())
    return [field.strip(' "') for field in next(csv.reader([line], delimiter=separator or " "))]


def _kinds(line: str) -> str:
    """A letter for each field: n for a number, t for text, and a space if it is empty."""
    return "".join(
        "n" if NUMBER.fullmatch(field) else "t" if field else " " for field in _fields(line, _separator(line))
    )


def _is_pandas_header(lines: list[str]) -> bool:
    """Whether the lines read 0,1,2 and so on, as pandas heads a table without column names."""
    fields = re.findall(r"[^\s,;|\"]+", "".join(lines).replace("Unnamed: 0", ""))
    return len(fields) >= 3 and fields == list(map(str, range(len(fields))))


def _find_points(lines: Iterator[Line]) -> tuple[list[str], list[Line], str]:
    """The lines above the points, the first few points, and the kinds of field that most of those have."""
    seen: list[Line] = []
    rows: dict[int, str] = {}
    for number, line in islice(lines, MAX_LINES_ABOVE_POINTS):
        if "\0" in line:
            raise HarnessError("is binary or UTF-16; save it as UTF-8 text")
        if len(line) > MAX_COLUMNS * 32:
            raise HarnessError(f"has {len(line):,} characters on line {number}; write one point on each line")
        seen.append((number, line))
        # Two numbers are enough at the start of a row, so that a damaged first point is an error and not a title.
        if not COMMENT.match(line) and re.match("nn|ntn|tnn|.*nnn", (kinds := _kinds(line)).replace(" ", "")):
            rows[len(seen) - 1] = kinds
            if len(rows) == SAMPLE_ROWS:
                break
    if not rows:
        raise HarnessError("holds no rows of x, y, z")
    usual = max(multimode(rows.values()), key=lambda kinds: kinds.count("n"))
    has_fractions = any(re.search(r"\d\.\d|\d,\d+[\s;|]", seen[index][1].rstrip()) for index in list(rows)[1:])

    def is_title(index: int) -> bool:
        line, kinds = seen[index][1], rows[index].strip()
        if kinds == usual.strip() or _is_pandas_header([line]):
            is_dated = re.fullmatch(r"[^\W\d]+(\W\d\d?){2}\W\d{4}\s*", line)
            return has_fractions and bool(is_dated or _is_pandas_header([line]))
        is_whole = not re.search(r"\d\.\d", line) and (has_fractions or kinds == "nn")
        return (is_whole and ("t" in kinds or kinds == "nn")) or (kinds[0] == "t" and len(rows[index]) != len(usual))

    first = next((index for index in rows if not is_title(index)), min(rows))
    return [line for _, line in seen[:first]], seen[first:], usual


def _header(above: list[str], kinds: str, separator: str | None) -> list[str] | None:
    """The columns' names, from the nearest line that names x, y and z, or else the last if it looks like a header."""
    width, other_names = len(kinds), None
    for line in reversed(above):
        text = UNIT.sub("", line).lstrip("#/% ")
        own_separator = separator if separator and separator in text else _separator(text)
        names = _fields(text, own_separator) if text.strip(FILLER) else []
        if len(names) == width - 1 and (line[0] in '" ' or (separator is None and kinds[0] == "t")):
            names = ["", *names]  # R and pandas leave the column of row names unnamed
        if has_axes(roles := roles_in(names)):
            may_be_decimal_commas = separator == "," and kinds[len(names) :].strip()
            starts_with_axes = [roles[axis] for axis in "xyz"] == [0, 1, 2]
            if len(names) == width or (starts_with_axes and width >= 3 and not may_be_decimal_commas):
                return [*names, *[""] * width][:width]
            raise HarnessError(f"names {len(names)} columns in its header but has {width} in its first row")
        # A title may have a word for each column too. A header shares the rows' separator, or has usual names.
        is_divided = own_separator == separator is not None and all(names[1 : len(kinds.rstrip())])
        is_header = is_divided or (width > 3 and not COMMENT.match(line))
        is_header |= any(COLUMN_NAME.fullmatch(plain(name)) for name in names)
        if len(names) == width and is_header and line is above[-1] and "nn" not in _kinds(line):
            other_names = names
    return other_names


def _check_is_unambiguous(sample: list[Line], numeric: list[int], separator: str | None) -> None:
    """Refuses rows without a header unless their first three numbers are plainly x, y and z."""
    number, text = sample[0][0], "".join(line for _, line in sample)
    before = _fields(sample[0][1], separator)[: numeric[0]]  # names of points, or numbers that were not understood
    if (
        len(numeric) < 3
        or numeric[2] != numeric[0] + 2
        or any(re.fullmatch(r"\W*\d*[.,]\d+\W*", cell) for cell in before)
    ):
        raise HarnessError(
            f"line {number} does not start with x, y and z as plain numbers: {sample[0][1].strip()[:80]!r}"
        )
    if len(numeric) > 32 or len(sample) == 3 < len(numeric) - 4:
        raise HarnessError(
            f"has {len(numeric):,} values on line {number}, so it seems to be transposed; write one point on each "
            "line or, if it has that, name the columns with --columns x,y,z"
        )
    if separator == "," and "." not in text and len(numeric) >= 5 and re.search(r"\d,\d+, |-0,|,0\d", text):
        raise HarnessError("has commas both as decimal marks and between values; use decimal points or semicolons")


def _parse(
    lines: Iterator[Line], separator: str | None, width: int, places: list[int], counts: list[int], above: list[str]
) -> list[np.ndarray]:
    """The columns at `places`. Every row must be as wide as the first, which is how a file cut short is noticed.

    Where scans were joined, the header may recur, and each further count is added to `counts`.
    """
    number, line = 0, ""

    def rows() -> Iterator[str]:
        nonlocal number, line
        for number, line in islice(lines, MAX_POINTS + 1):  # noqa: B007 (the error below names the line)
            if counts and line.strip(FILLER).isdecimal():
                counts.append(int(line.strip(FILLER)))
            elif line[0] in "-0123456789" or not (COMMENT.match(line) or line in above):
                yield line if separator == "," else line.replace(",", ".")

    dtype = np.dtype([("", "f8" if place in places else "U1") for place in range(width)])
    try:
        table = np.loadtxt(rows(), dtype=dtype, delimiter=separator, quotechar='"', comments=None, ndmin=1)
    except ValueError as error:
        fault = "a value that is not a plain number"
        if (found := len(_fields(line, separator))) != width:
            fault = f"{found} values where the other points have {width}, so it is cut short or damaged"
        raise HarnessError(f"line {number} has {fault}: {line.strip()[:80]!r}") from error
    return [table[f"f{place}"] for place in places]
