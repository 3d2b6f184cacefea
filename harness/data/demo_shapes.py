"""Twelve families of objects, each assembled from primitives with random proportions. y is up."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

Number = float | np.ndarray  # one value, or one for each shape
Draw = Callable[[float, float], np.ndarray]


class Piece(NamedTuple):
    part: int
    kind: Literal["box", "tube", "cone", "ball", "ring"]
    centre: tuple[Number, Number, Number]
    half_size: tuple[Number, Number, Number]
    present: bool | np.ndarray = True


def _legs(
    part: int, x: Number, z: Number, height: Number, radius: Number, present: bool | np.ndarray = True
) -> list[Piece]:
    corners = [(a * x, height / 2, b * z) for a in (-1, 1) for b in (-1, 1)]
    return [Piece(part, "tube", corner, (radius, height / 2, radius), present) for corner in corners]


def _seat(u: Draw, x: Number, height: Number, back: Number, thickness: Number, arms: float) -> list[Piece]:
    z, has_arms = u(0.3, 0.5), u(0, 1) < arms
    return [
        Piece(0, "box", (0, height, 0), (x, thickness, z)),
        Piece(1, "box", (0, height + back, -z), (x, back, thickness)),
        *_legs(2, 0.9 * x, 0.9 * z, height, u(0.02, 0.06)),
        *(Piece(3, "box", (side * x, height + 0.7 * back, 0), (thickness, 0.04, z), has_arms) for side in (-1, 1)),
    ]


def chair(u: Draw) -> list[Piece]:
    return _seat(u, u(0.3, 0.55), u(0.5, 0.9), u(0.25, 0.55), u(0.03, 0.07), arms=0.4)


def bench(u: Draw) -> list[Piece]:
    return _seat(u, u(0.55, 1.3), u(0.4, 0.8), u(0.15, 0.35), u(0.02, 0.06), arms=0.4)


def sofa(u: Draw) -> list[Piece]:
    return _seat(u, u(0.5, 1.2), u(0.2, 0.45), u(0.2, 0.4), u(0.08, 0.18), arms=0.8)


def table(u: Draw) -> list[Piece]:
    x, z, height = u(0.4, 1), u(0.35, 0.7), u(0.4, 1)
    return [
        Piece(0, "box", (0, height, 0), (x, u(0.02, 0.06), z)),
        *_legs(1, 0.85 * x, 0.85 * z, height, u(0.02, 0.07)),
        Piece(2, "box", (0, 0.3 * height, 0), (0.85 * x, 0.02, 0.85 * z), u(0, 1) < 0.3),
    ]


def desk(u: Draw) -> list[Piece]:
    x, z, height, drawers = u(0.5, 1), u(0.3, 0.6), u(0.6, 1), u(0.12, 0.25)
    depth = u(0.15, 0.5) * height
    return [
        Piece(0, "box", (0, height, 0), (x, u(0.02, 0.06), z)),
        *_legs(1, 0.9 * x, 0.85 * z, height, u(0.02, 0.06)),
        Piece(2, "box", (x - drawers, height - depth, 0), (drawers, depth, 0.9 * z)),
    ]


def stool(u: Draw) -> list[Piece]:
    radius, height = u(0.25, 0.5), u(0.5, 1.3)
    return [
        Piece(0, "ball", (0, height, 0), (radius, u(0.04, 0.12), radius)),
        *_legs(1, 0.6 * radius, 0.6 * radius, height, u(0.02, 0.05)),
        Piece(2, "box", (0, 0.35 * height, 0), (0.6 * radius, 0.02, 0.6 * radius), u(0, 1) < 0.4),
    ]


def shelf(u: Draw) -> list[Piece]:
    x, z, height, boards = u(0.3, 0.8), u(0.15, 0.35), u(0.8, 1.8), u(3, 6).astype(int)
    return [
        *_legs(0, x, z, height, u(0.02, 0.05)),
        *(Piece(1, "box", (0, height * (i + 1) / boards, 0), (x, 0.015, z), i < boards) for i in range(5)),
    ]


def lamp(u: Draw) -> list[Piece]:
    height, shade, base = u(0.5, 1.5), u(0.2, 0.5), u(0.15, 0.35)
    return [
        Piece(0, "cone", (0, height, 0), (shade, u(0.15, 0.35), shade)),
        Piece(1, "tube", (0, height / 2, 0), (0.04, height / 2, 0.04)),
        Piece(2, "ball", (0, 0, 0), (base, u(0.03, 0.25), base)),
    ]


def _vessel(u: Draw, kind: Literal["tube", "ball"], neck: np.ndarray, neck_share: np.ndarray) -> list[Piece]:
    radius, height = u(0.2, 0.45), u(0.3, 0.6)
    return [
        Piece(0, kind, (0, 0, 0), (radius, height, radius)),
        Piece(1, "tube", (0, 0.9 * height + neck, 0), (neck_share * radius, neck, neck_share * radius)),
        Piece(2, "ring", (radius + 0.05, 0, 0), (u(0.12, 0.22), 0.5 * height, 0.03), u(0, 1) < 0.3),
    ]


def bottle(u: Draw) -> list[Piece]:
    return _vessel(u, "tube", u(0.08, 0.25), u(0.25, 0.6))


def vase(u: Draw) -> list[Piece]:
    return _vessel(u, "ball", u(0.05, 0.25), u(0.3, 0.8))


def mug(u: Draw) -> list[Piece]:
    radius, height = u(0.25, 0.45), u(0.3, 0.6)
    return [
        Piece(0, "tube", (0, 0, 0), (radius, height, radius)),
        Piece(0, "ball", (0, -height, 0), (radius, 0.02, radius)),
        Piece(1, "ring", (radius + 0.1, 0, 0), (u(0.15, 0.28), 0.6 * height, 0.04)),
    ]


def airplane(u: Draw) -> list[Piece]:
    length, body, span, fin, wings_at = u(0.7, 1.1), u(0.07, 0.18), u(0.5, 1.1), u(0.1, 0.25), u(-0.2, 0.3)
    has_engines = u(0, 1) < 0.6
    return [
        Piece(0, "ball", (0, 0, 0), (body, body, length)),
        Piece(1, "box", (0, 0, wings_at), (span, 0.015, u(0.08, 0.22))),
        Piece(2, "box", (0, fin, -0.85 * length), (0.015, fin, 0.1)),
        Piece(2, "box", (0, 0, -0.85 * length), (0.35 * span, 0.015, 0.08)),
        *(Piece(3, "ball", (side * span, -0.08, wings_at), (0.06, 0.06, 0.16), has_engines) for side in (-0.4, 0.4)),
    ]


FAMILIES = (airplane, bench, bottle, chair, desk, lamp, mug, shelf, sofa, stool, table, vase)


def _unit_surface(kind: str, count: int, random: np.random.Generator, half_sizes: np.ndarray) -> np.ndarray:
    """`count` points on the primitive that fills [−1, 1]³."""
    angle, height = random.uniform(0, 2 * np.pi, count), random.uniform(-1, 1, count)
    if kind == "box":
        points = random.uniform(-1, 1, (count, 3))
        # Picks a face in proportion to its area, which is the volume divided by the side perpendicular to it.
        face = (random.exponential(size=(count, 3)) * half_sizes).argmin(1)
        points[np.arange(count), face] = np.sign(height)
        return points
    if kind == "ring":
        return np.stack([np.cos(angle), np.sin(angle), height], 1)
    radius = {"tube": 1, "cone": 0.7 - 0.3 * height, "ball": np.sqrt(1 - height**2)}[kind]
    return np.stack([radius * np.cos(angle), height, radius * np.sin(angle)], 1)


def generate(family: int, shapes: int, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points (shapes, size, 3), spread by area, and their parts, counted from 0 within the family."""
    pieces = FAMILIES[family](lambda low, high: random.uniform(low, high, shapes))

    def per_shape(triple: tuple[Number, Number, Number]) -> np.ndarray:
        return np.stack([np.broadcast_to(value, shapes) for value in triple], 1)

    halves = [per_shape(piece.half_size) for piece in pieces]
    areas = [(half * np.roll(half, 1, 1)).sum(1) * piece.present for half, piece in zip(halves, pieces, strict=True)]
    limits = np.cumsum(areas, 0) / np.sum(areas, 0)
    piece_of = (random.random((shapes, size)) > limits[:-1, :, None]).sum(0)
    points = np.empty((shapes, size, 3), np.float32)
    for index, (piece, half) in enumerate(zip(pieces, halves, strict=True)):
        shape, point = np.nonzero(piece_of == index)
        surface = _unit_surface(piece.kind, len(shape), random, half[shape])
        points[shape, point] = surface * half[shape] + per_shape(piece.centre)[shape]
    return points, np.array([piece.part for piece in pieces])[piece_of]


def part_count(family: int) -> int:
    return 1 + max(piece.part for piece in FAMILIES[family](lambda low, high: np.array([low])))
