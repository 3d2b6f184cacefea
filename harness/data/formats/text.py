"""Clouds as text: a row for each point, under any title, header or count of points."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from harness.data.formats.columns import WIDTHS_ENDING_IN_PARTS, axis_columns, part_column, with_guessed_parts
from harness.data.shapes import MAX_POINTS, Shape, checked
from harness.errors import HarnessError

MAX_LINES_ABOVE_POINTS = 200
MAX_COLUMNS = 4096
COMMENT = re.compile(r"\s*(//|%|#(?!N/A|[A-Z/0]+[!?]))")  # #N/A and #VALUE! are a spreadsheet's failed cells
FILLER = ' \t\n,;|"\x1a'  # all that a spreadsheet's empty row holds
NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])")
Line = tuple[int, str]  # its number and its text


def read_text(path: Path) -> Shape:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip(FILLER))
        above, first = _find_first_point(lines)
        shape = _read_points(above, first, lines)
    count = above[-1].strip(FILLER) if above else ""
    if count.isdecimal() and len(count) < 10 and int(count) > len(shape.points):
        raise HarnessError(f"is truncated: it announces {int(count):,} points and holds {len(shape.points):,}")
    return shape


def read_labels(path: Path) -> np.ndarray:
    """A file of one number for each point."""
    try:
        return np.array(path.read_text(encoding="utf-8-sig").split(), dtype=np.float64)
    except OSError as error:
        raise HarnessError(f"has no readable part labels in {path.name} ({error.strerror})") from error
    except ValueError as error:
        raise HarnessError(f"has part labels in {path.name} that are not numbers") from error


def _separator(line: str) -> str | None:
    """None stands for any run of white space."""
    for separator in ";|":
        if separator in line:
            return separator
    cells = line.strip().split("\t")
    if len(cells) >= 3 and any(" " in cell.strip() and not NUMBER.match(cell.strip()) for cell in cells):
        return "\t"  # a name with a space in it is one cell
    spaced = line.split()
    has_decimal_commas = len(spaced) >= 3 and all(NUMBER.fullmatch(field.strip('"')) for field in spaced[:3])
    if "," in line and not (has_decimal_commas and not spaced[0].endswith(",")):
        return ","
    return "\t" if len(cells) >= 3 and " " not in line.strip() else None


def _fields(line: str, separator: str | None) -> list[str]:
    split = np.loadtxt([line], dtype=str, delimiter=separator, quotechar='"', comments=None, ndmin=1)
    return [field.strip(' "') for field in split.tolist()]


def _is_point(line: str) -> bool:
    """Two numbers are enough at the start of a row, so that a damaged first point is an error and not a title."""
    kinds = "".join("n" if NUMBER.fullmatch(field) else "t" for field in _fields(line, _separator(line)) if field)
    return not COMMENT.match(line) and (kinds.startswith(("nn", "ntn", "tnn")) or "nnn" in kinds)


def _is_numbered_header(line: str) -> bool:
    """pandas heads a table that has no names with 0,1,2."""
    fields = line.strip().removeprefix(",").split(",")
    return len(fields) >= 3 and fields == [str(index) for index in range(len(fields))]


def _find_first_point(lines: Iterator[Line]) -> tuple[list[str], list[Line]]:
    above: list[str] = []
    for number, line in islice(lines, MAX_LINES_ABOVE_POINTS):
        if "\0" in line:
            raise HarnessError("is binary or UTF-16; save it as UTF-8 text")
        if len(line) > MAX_COLUMNS * 32:
            raise HarnessError(f"has {len(line):,} characters on line {number}; write one point on each line")
        if not _is_point(line):
            above.append(line)
            continue
        first = [(number, line), *islice(lines, 1)]
        return above, first[1:] if _is_numbered_header(line) and "." in first[-1][1] else first
    raise HarnessError("holds no rows of x, y, z")


def _header(above: list[str], sample: list[str], separator: str | None) -> list[str] | None:
    width = len(sample)
    for line in reversed(above):
        text = UNIT.sub("", line).lstrip("#/% ")
        names = _fields(text, _separator(text)) if text.strip(FILLER) else []
        if axes := axis_columns(names):
            if len(names) == width - 1 and line.startswith('"'):  # R leaves its column of row names unnamed
                return ["", *names]
            may_be_decimal_commas = separator == "," and any(sample[len(names) :])
            if len(names) == width or (axes == [0, 1, 2] and width >= 3 and not may_be_decimal_commas):
                return names[:width]
            raise HarnessError(f"names {len(names)} columns in its header but has {width} in its first row")
    return None


def _read_points(above: list[str], first: list[Line], rest: Iterator[Line]) -> Shape:
    separator = _separator(first[0][1])
    sample = _fields(first[0][1], separator)
    header = _header(above, sample, separator)
    filled = [index for index, field in enumerate(sample) if field]
    if header:
        axes, extra = axis_columns(header) or [], part_column(header)
        if extra is not None and not NUMBER.fullmatch(sample[extra]):
            extra = None
        numeric = axes + ([] if extra is None else [extra])
    elif len(filled) < 3:
        raise HarnessError(f"has only {len(filled)} values on line {first[0][0]}, where x, y and z are needed")
    else:
        start = 0 if separator == "," else filled[0]
        axes, extra = [start, start + 1, start + 2], None
        numeric = axes + [
            index for index in {start + 3, filled[-1]} if index in filled and NUMBER.fullmatch(sample[index])
        ]

    table = _parse(chain(first, rest), separator, len(sample), set(numeric))
    if not header and axes[2] + 1 in numeric and _counts_rows(table[f"f{axes[0]}"]):
        axes, filled = [axis + 1 for axis in axes], filled[1:]
    shape = checked(
        np.column_stack([table[f"f{axis}"] for axis in axes]), None if extra is None else table[f"f{extra}"]
    )
    if not header and len(filled) in WIDTHS_ENDING_IN_PARTS and filled[-1] in numeric:
        return with_guessed_parts(shape, table[f"f{filled[-1]}"])
    return shape


def _counts_rows(column: np.ndarray) -> bool:
    return len(column) > 3 and column[0].is_integer() and bool((np.diff(column) == 1).all())


def _parse(lines: Iterator[Line], separator: str | None, width: int, numeric: set[int]) -> np.ndarray:
    """Every row must be as wide as the first, which is how a file cut short is noticed."""
    number, line = 0, ""

    def rows() -> Iterator[str]:
        nonlocal number, line
        for number, line in islice(lines, MAX_POINTS + 1):  # noqa: B007 (the error below names the line)
            if line[0] in "-0123456789" or not COMMENT.match(line):
                yield line if separator == "," else line.replace(",", ".")

    dtype = np.dtype([(f"f{index}", "f8" if index in numeric else "U1") for index in range(width)])
    try:
        return np.loadtxt(rows(), dtype=dtype, delimiter=separator, quotechar='"', comments=None, ndmin=1)
    except ValueError as error:
        fault = "a value that is not a plain number"
        if (found := len(_fields(line, separator))) != width:
            fault = f"{found} values where the first point has {width}, so it is truncated or damaged"
        raise HarnessError(f"line {number} has {fault}: {line.strip()[:80]!r}") from error
