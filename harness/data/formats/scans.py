"""The formats whose header declares the points' fields: PLY, PCD, LAS and LAZ."""

import io
import struct
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from harness.data.formats.columns import from_columns
from harness.data.formats.meshes import surface, triangles_of
from harness.data.shapes import Shape, check_point_count, truncated
from harness.errors import HarnessError

MAX_HEADER_LINES = 10_000
PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
Property = tuple[str, np.dtype, np.dtype | None]  # its name, its type and, for a list, the type of its length


def _opened(path: Path) -> IO[bytes]:
    """The file, with line feeds where it is text that has only carriage returns."""
    with path.open("rb") as file:
        start = file.read(1024)
    is_text = b"ascii\r" in start.replace(b"ascii 1.0", b"ascii") and b"\n" not in start
    return io.BytesIO(path.read_bytes().replace(b"\r", b"\n")) if is_text else path.open("rb")


def _header(file: IO[bytes], last_word: str) -> list[list[str]]:
    """The words of each line, leaving the file at the first byte of its body."""
    lines = []
    for _ in range(MAX_HEADER_LINES):
        if words := file.readline(2**16).decode("utf-8-sig", "replace").split():
            lines.append([words[0].lower(), *words[1:]])
            if lines[-1][0] == last_word:
                return lines
    raise HarnessError(f"is truncated, or of another format: its header has no {last_word} line")


def _text_columns(rows: Any, count: int, types: list[np.dtype], places: list[int]) -> list[np.ndarray]:
    """The columns at `places` of the next `count` rows. The last column is read too, to notice a row cut short."""
    table = np.loadtxt(islice(rows, count), usecols=[*places, len(types) - 1], ndmin=2, encoding="latin-1")
    if len(table) < count:
        raise truncated(count, "points")
    floats = [column for column, place in zip(table.T, places, strict=False) if types[place].char == "f"]
    ends = np.array([(np.fmin.reduce(column), np.fmax.reduce(column)) for column in floats] or [(0, 0)])
    # Columns declared as float32 are rounded to it, except survey coordinates, which would move by half a metre.
    for column in floats if np.abs(ends).max() < 1000 * np.ptp(ends, axis=1).max() else ():
        column[:] = column.astype(np.float32)
    return list(table.T[:-1])


def _ply_type(name: str, order: Any) -> np.dtype:
    return np.dtype(PLY_TYPES.get(name, name)).newbyteorder(order)


def _ply_binary(file: IO[bytes], count: int, properties: list[Property]) -> list[Any]:
    """A column for each property. Rows are read in one go, or one by one if their lists differ in length."""
    start = file.tell()

    def row() -> list[Any]:
        def take(kind: np.dtype, number: int) -> tuple[Any, ...]:
            return struct.unpack(
                f"{kind.str[0].replace('|', '<')}{number}{kind.char}", file.read(number * kind.itemsize)
            )

        return [take(kind, take(length, 1)[0]) if length else take(kind, 1)[0] for _, kind, length in properties]

    fields: list[tuple[Any, ...]] = []
    for place, ((_, kind, length), value) in enumerate(zip(properties, row(), strict=True)):
        fields += [(f"n{place}", length), (f"{place}", kind, (len(value),))] if length else [(f"{place}", kind)]
    file.seek(start)
    layout, lengths = np.dtype(fields), [name for name, *_ in fields if name[0] == "n"]
    table = np.fromfile(file, layout, min(count, (Path(file.name).stat().st_size - start) // layout.itemsize))
    if len(table) == count and all((table[name] == table[name][0]).all() for name in lengths):
        return [table[str(place)] for place in range(len(properties))]
    if not lengths:
        raise truncated(count, "rows")
    file.seek(start)
    return list(zip(*(row() for _ in range(count)), strict=True))


def _ply_text(rows: Any, count: int, properties: list[Property]) -> list[Any]:
    def row(line: bytes) -> list[Any]:
        values = map(float, line.split())
        return [
            [next(values) for _ in range(int(next(values)))] if length else next(values) for *_, length in properties
        ]

    table = [row(line) for line in islice(rows, count)]
    if len(table) < count:
        raise truncated(count, "rows")
    return list(zip(*table, strict=True))


def read_ply(path: Path, columns: str | None) -> Shape:
    with _opened(path) as file:
        elements: list[tuple[str, int, list[Property]]] = []
        for keyword, *words in _header(file, "end_header"):
            if keyword == "format":
                is_text, order = words[0] == "ascii", ">" if "big" in words[0] else "<"
            elif keyword == "element":
                elements.append((words[0].lower(), int(words[1]), []))
                check_point_count(elements[-1][1] if elements[-1][0] == "vertex" else 0)
            elif keyword == "property":
                length, kind, *name = words[1:] if words[0] == "list" else ("", *words)
                elements[-1][2].append(
                    (" ".join(name), _ply_type(kind, order), _ply_type(length, order) if length else None)
                )
            elif not keyword.replace("_", "").isalpha():
                raise HarnessError(f"has a line in its header that starts with {keyword[:40]!r}, which is no keyword")
        rows, shape, polygons = filter(bytes.strip, file), Shape(np.empty((0, 3))), []
        for element, count, properties in (each for each in elements if each[1] and each[2]):
            names, types, lengths = map(list, zip(*properties, strict=True))
            if element == "vertex" and is_text and not any(lengths):
                shape = from_columns(names, lambda at: _text_columns(rows, count, types, at), columns)  # noqa: B023
                continue
            table = _ply_text(rows, count, properties) if is_text else _ply_binary(file, count, properties)
            if element == "vertex":
                shape = from_columns(names, lambda at: [np.asarray(table[place]) for place in at], columns)  # noqa: B023
            elif element == "face" and any(lengths):
                polygons = table[next((i for i, name in enumerate(names) if name.startswith("vertex_ind")), 0)]
    return surface(shape, triangles_of(polygons, shape.points))


def read_pcd(path: Path, columns: str | None) -> Shape:
    with _opened(path) as file:
        header = {keyword: words for keyword, *words in _header(file, "data")}
        fields, height = header.get("fields") or header["columns"], int(header.get("height", "1")[0])
        count = int(header["points"][0]) if "points" in header else int(header["width"][0]) * height
        check_point_count(count)
        kinds, sizes = header.get("type", "F" * len(fields)), header.get("size", "4" * len(fields))
        repeats = header.get("count", "1" * len(fields))
        blocks = [
            np.dtype((f"<{k.lower()}{size}", (int(n),))) for k, size, n in zip(kinds, sizes, repeats, strict=True)
        ]
        layout = np.dtype([("", block) for block in blocks])

        def fetch(places: list[int]) -> list[np.ndarray]:
            if header["data"][0] == "ascii":
                types = [block.base for block in blocks for _ in range(block.shape[0])]
                starts = [sum(map(int, repeats[:place])) for place in places]
                return _text_columns(filter(bytes.strip, file), count, types, starts)
            if header["data"][0] == "binary":
                table = np.fromfile(file, layout, min(count, path.stat().st_size))
                if len(table) < count:
                    raise truncated(count, "points")
                return [table[f"f{place}"][:, 0] for place in places]
            import lzf

            packed_size, size = struct.unpack("<II", file.read(8))
            body = io.BytesIO(lzf.decompress(file.read(packed_size), size))  # field after field, not point after point
            values = [np.frombuffer(body.read(count * block.itemsize), block.base) for block in blocks]
            return [values[place].reshape(count, int(repeats[place]))[:, 0] for place in places]

        return replace(from_columns(fields, fetch, columns), is_image=height > 1) if count else Shape(np.empty((0, 3)))


def read_las(path: Path, columns: str | None) -> Shape:
    import laspy

    with laspy.open(path) as file:
        check_point_count(count := file.header.point_count)
        names = [name.lower() if name in "XYZ" else name for name in file.header.point_format.dimension_names]

        def fetch(places: list[int]) -> list[np.ndarray]:
            chunks = [[np.array(chunk[names[place]]) for place in places] for chunk in file.chunk_iterator(2**20)]
            if sum(len(chunk[0]) for chunk in chunks) < count:
                raise truncated(count, "points")
            return [np.concatenate(column) for column in zip(*chunks, strict=True)]

        return replace(from_columns(names, fetch, columns), up_axis="z") if count else Shape(np.empty((0, 3)))
