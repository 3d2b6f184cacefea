"""Meshes, sampled evenly over their surface, and the PLY and OBJ files that hold points alone."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from harness.data.formats.columns import from_named, from_records
from harness.data.shapes import STORED_POINTS, Shape, checked
from harness.errors import HarnessError


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Third-party parsers raise whatever the damage happens to cause."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (HarnessError, OSError, ImportError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:120]
        raise HarnessError(f"is truncated, or not a valid {kind} file ({detail})") from error


def surface(vertices: Shape, faces: np.ndarray | None) -> Shape:
    """Each sampled point takes the part of the nearest corner of its triangle."""
    import trimesh

    if faces is None or len(faces) == 0:
        return vertices
    triangles = np.asarray(trimesh.geometry.triangulate_quads(faces))
    if triangles.min() < 0 or triangles.max() >= len(vertices.points):
        raise HarnessError("has a face that names a vertex which is not there")
    mesh = trimesh.Trimesh(vertices.points, triangles, process=False)
    if not mesh.area > 0:
        raise HarnessError("has faces without any area")
    points, sampled = trimesh.sample.sample_surface(mesh, STORED_POINTS, seed=0)[:2]
    if vertices.parts is None:
        return Shape(points)
    corners = triangles[sampled]
    nearest = np.linalg.norm(vertices.points[corners] - points[:, None], axis=2).argmin(axis=1)
    return Shape(points, vertices.parts[corners[np.arange(len(points)), nearest]])


def read_off(path: Path) -> Shape:
    from trimesh.exchange.off import load_off

    text = re.sub("#.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))
    with parsing("OFF"):
        rows = [row for row in text.partition("OFF")[2].splitlines() if row.strip()]
        vertices, faces = map(int, rows[0].split()[:2])
        # trimesh accepts a file that ends among its faces.
        last = rows[vertices + faces].split() if len(rows) > vertices + faces else []
        if not last or (faces and len(last) <= int(last[0])):
            raise HarnessError(f"is truncated: it announces {vertices:,} vertices and {faces:,} faces")
        mesh = load_off(io.StringIO(text))
        return surface(checked(mesh["vertices"]), mesh["faces"])


def read_ply(path: Path) -> Shape:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file, parsing("PLY"):
        mesh = load_ply(file, fix_texture=False, skip_materials=True)
        elements = mesh["metadata"]["_ply_raw"]
        for name, element in elements.items():
            table = element.get("data", ())
            columns = table.values() if isinstance(table, dict) else [table]
            if any(len(column) != element["length"] for column in columns):
                raise HarnessError(f"is truncated: it announces {element['length']:,} {name} rows")
        if "vertices" not in mesh:
            raise HarnessError("holds no points")
        table = elements["vertex"]["data"]
        return surface(from_named(table) if isinstance(table, dict) else from_records(table), mesh.get("faces"))


def read_obj_or_stl(path: Path) -> Shape:
    import trimesh

    kind = path.suffix[1:].lower()
    with path.open("rb") as file, parsing(kind.upper()):
        pieces = list(trimesh.load_scene(file, kind, process=False, skip_materials=True).geometry.values())
        if not pieces:
            raise HarnessError("is truncated, or holds no points")
        starts = np.cumsum([0] + [len(piece.vertices) for piece in pieces[:-1]])
        faces = [piece.faces + start for piece, start in zip(pieces, starts, strict=True) if hasattr(piece, "faces")]
        vertices = checked(np.concatenate([piece.vertices for piece in pieces]))
        return surface(vertices, np.concatenate(faces) if faces else None)
