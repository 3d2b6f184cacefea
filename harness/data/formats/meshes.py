"""Meshes, sampled evenly over their surface, and the formats that hold little else: OFF, OBJ and STL."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.data.shapes import STORED_POINTS, Shape, check_point_count, checked, truncated
from harness.errors import HarnessError

Polygons = Sequence[Sequence[int]] | np.ndarray


def triangles_of(polygons: Polygons, vertices: np.ndarray, in_order: bool = False) -> np.ndarray:
    """Polygons cut into triangles (T, 3). Their order decides which points are sampled, and so the fingerprint."""
    if isinstance(polygons, np.ndarray):
        groups = {polygons.shape[1]: (np.arange(len(polygons)), polygons.astype(np.int64))}
    else:
        sizes = np.array([len(polygon) for polygon in polygons])
        members = {size: np.flatnonzero(sizes == size) for size in np.unique(sizes)}
        groups = {
            size: (rows, np.array([polygons[row] for row in rows.tolist()], int)) for size, rows in members.items()
        }
    triangles, sources = [np.empty((0, 3), int)], [np.empty(0, int)]
    for size, (rows, corners) in groups.items():
        if size < 3 or not len(rows):  # a line or a point
            continue
        if corners.min() < 0 or corners.max() >= len(vertices):
            raise HarnessError("has a face that names a vertex which is not there")
        fans = corners[:, [(0, 1, 2), (2, 3, 0)] if size == 4 else [(0, i, i + 1) for i in range(1, size - 1)]]
        if size > 3:
            normals = np.cross(*(vertices[fans[..., i]] - vertices[fans[..., 0]].astype(float) for i in (1, 2)))
            for face in np.flatnonzero(((normals * normals.sum(1, keepdims=True)).sum(2) < 0).any(1)):
                fans[face] = _ears(corners[face].tolist(), vertices, normals[face].sum(0))
        triangles.append(fans.swapaxes(0, 1).reshape(-1, 3))
        sources.append(np.tile(rows, size - 2))
    order = np.argsort(np.concatenate(sources), kind="stable") if in_order and len(groups) > 1 else slice(None)
    return np.concatenate(triangles)[order]


def _ears(corners: list[int], vertices: np.ndarray, normal: np.ndarray) -> list[list[int]]:
    """Cuts a concave polygon, which a fan would overshoot, into triangles that hold no other corner."""

    def is_ear(i: int) -> bool:
        ear = vertices[[corners[i - 2], corners[i - 1], corners[i]]].astype(float)
        inward = np.cross(normal, np.roll(ear, -1, axis=0) - ear)
        offsets = vertices[corners][:, None] - ear
        inside = ((offsets * inward).sum(2) >= 0).all(1) & offsets.any(2).all(1)
        return inward[0] @ (ear[2] - ear[0]) >= 0 and not inside.any()

    ears = []
    while len(corners) >= 3:
        i = next(filter(is_ear, range(len(corners))), 0)
        ears.append([corners[i - 2], corners[i - 1], corners[i]])
        del corners[i - 1]
    return ears


def surface(vertices: Shape, triangles: np.ndarray) -> Shape:
    """Points sampled from a mesh, each with its nearest corner's part. A mesh without faces gives its vertices."""
    if not len(triangles):
        return vertices
    import trimesh

    vertices = checked(vertices)
    mesh = trimesh.Trimesh(vertices.points, triangles, process=False)
    if not mesh.area > 0:
        raise HarnessError("has faces without any area")
    points, sampled = trimesh.sample.sample_surface(mesh, STORED_POINTS, seed=0)[:2]
    parts, corners = vertices.parts, triangles[sampled]
    if parts is not None:
        nearest = np.linalg.norm(vertices.points[corners] - points[:, None], axis=2).argmin(axis=1)
        parts = parts[corners[np.arange(len(points)), nearest]]
    return replace(vertices, points=points, parts=parts, reading="points sampled from the surface of a mesh")


def _vertices(rows: list[str]) -> Shape:
    return Shape(np.loadtxt(rows, usecols=(0, 1, 2), ndmin=2), reading="the vertices of a mesh without faces")


def read_off(path: Path, _columns: str | None) -> Shape:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        rows = filter(None, (line.partition("#")[0].strip() for line in file))
        # ModelNet has the counts straight after OFF, and the format allows a file without that word.
        counts = re.sub(r"^[A-Z]*OFF", "", next(rows), flags=re.IGNORECASE) or next(rows)
        count, faces = map(int, counts.split()[:2])
        check_point_count(count)
        body = list(rows)
    polygons = [row.split() for row in body[count : count + faces]]
    if len(body) < count + faces or any(len(polygon) <= int(polygon[0]) for polygon in polygons[-1:]):
        raise truncated(count + faces, "vertices and faces")
    shape = _vertices(body[:count])
    return surface(shape, triangles_of([list(map(int, row[1 : int(row[0]) + 1])) for row in polygons], shape.points))


def read_obj(path: Path, _columns: str | None) -> Shape:
    rows: list[str] = []
    material, polygons = "", defaultdict(list)
    for line in path.read_text(encoding="utf-8-sig", errors="replace").replace("\\\n", " ").splitlines():
        keyword, *words = line.partition("#")[0].split() or [""]
        if keyword == "v":
            rows.append(" ".join(words))
        elif keyword == "usemtl":
            material = " ".join(words)
        elif keyword == "f":  # a negative index counts back from the vertices so far
            indices = (int(word.partition("/")[0]) for word in words)
            polygons[material].append([index + len(rows) if index < 0 else index - 1 for index in indices])
    shape = _vertices(rows)
    pieces = [triangles_of(each, shape.points, in_order=True) for each in reversed(polygons.values())]
    return surface(shape, np.concatenate(pieces)) if pieces else shape


def read_stl(path: Path, _columns: str | None) -> Shape:
    content = path.read_bytes()
    count = int.from_bytes(content[80:84], "little")
    if 0 < 50 * count <= len(content) - 84:  # text there would announce gigabytes
        points = np.frombuffer(content, [("normal", "<3f4"), ("corners", "<9f4"), ("", "u2")], count, 84)["corners"]
    elif re.search(rb"(?i)endsolid[^\n]*\s*$", content[-1024:]):
        points = np.array(re.findall(rb"(?im)^\s*vertex\s+(\S+)\s+(\S+)\s+(\S+)", content.replace(b"\r", b"\n")))
    else:
        raise HarnessError("is truncated, or is no STL file")
    points = points.astype(float).reshape(-1, 3)
    return surface(Shape(points), np.arange(len(points)).reshape(-1, 3))
