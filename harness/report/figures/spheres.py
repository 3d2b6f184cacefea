"""A point cloud as lit spheres. One view of a shape serves every colouring of it."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

PIXELS = 400  # along the longer side
TURN_DEGREES, TILT_DEGREES, STEEPEST_DEGREES = 30, 18, 40
LIGHT = np.array([-0.35, 0.6, 0.72])  # from the upper left; z points at the viewer
MOST_POINTS = 20_000


@dataclass(frozen=True)
class View:
    point: np.ndarray  # (height, width): which point each pixel shows, or -1
    light: np.ndarray  # (height, width)

    def coloured(self, colours: np.ndarray) -> np.ndarray:
        """An image on white, from each point's RGB."""
        light = self.light[..., None]
        lit = colours[self.point] * np.minimum(light, 1) + np.maximum(light - 1, 0)
        return (255 * np.where(self.point[..., None] < 0, 1, lit.clip(0, 1))).astype(np.uint8)


def _turned(points: np.ndarray, degrees: float) -> np.ndarray:
    return Rotation.from_euler("y", degrees, degrees=True).apply(points)


def _squaring_turn(points: np.ndarray) -> float:
    """The turn that sets the shape's upright mirror plane on an axis. One that is nearly so already stays."""
    centred = points - points.mean(0)
    tree, some = KDTree(centred), centred[:: len(points) // 200 + 1]
    turns = np.arange(0, 180, 5)
    gaps = [tree.query(_turned(_turned(some, turn) * [-1, 1, 1], -turn))[0].mean() for turn in turns.tolist()]
    return float(turns[np.argmin(gaps * np.where(turns % 90, 1, 0.85))] % 90)


def _facing_the_viewer(points: np.ndarray) -> np.ndarray:
    """A three-quarter view of the longer side, from higher up the flatter the shape is."""
    points = _turned(points, _squaring_turn(points))
    length, height, depth = np.ptp(points, axis=0)
    turn = TURN_DEGREES + 90 * (depth > 1.2 * length)
    tilt = np.interp(height / (min(length, depth) or 1), [0.3, 0.6], [STEEPEST_DEGREES, TILT_DEGREES])
    return Rotation.from_euler("yx", [turn, tilt], degrees=True).apply(points)


def _radius(points: np.ndarray) -> float:
    """Large enough for neighbours to suggest a surface, as a share of the picture."""
    distinct = np.unique(points, axis=0)
    gaps = KDTree(distinct).query(distinct, [min(4, len(distinct))])[0]
    return float(np.clip(0.48 * np.median(gaps), 0.006, 0.028))


def view(points: np.ndarray) -> View:
    shown = np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).astype(int)
    turned = _facing_the_viewer(points[shown]) * [1, -1, 1]  # rows of an image count downwards
    turned = (turned - turned.min(0)) / (np.ptp(turned[:, :2], axis=0).max() or 1)
    radius = _radius(turned) * PIXELS
    reach = int(radius) + 1
    centres = turned * PIXELS + [reach + 1, reach + 1, 0]
    columns, rows = (centres[:, :2].max(0) + reach + 3).astype(int)

    # The pixels of one sphere, stamped at every point. Of those that meet, the nearest wins.
    down, right = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    inside = down**2 + right**2 < radius**2
    down, right = down[inside], right[inside]
    bulge = np.sqrt(radius**2 - down**2 - right**2)
    x, y = centres[:, :2].round().astype(int).T
    pixels = ((y[:, None] + down) * columns + x[:, None] + right).ravel()
    heights = (centres[:, 2:] + bulge).ravel()
    depth = np.zeros(rows * columns)
    np.maximum.at(depth, pixels, heights)
    winners = np.flatnonzero(heights == depth[pixels])
    sphere, spot = np.divmod(winners, len(bulge))

    facing = (np.column_stack([right, -down, bulge]) @ LIGHT / radius).clip(0)
    point, light = np.full(rows * columns, -1), np.zeros(rows * columns)
    point[pixels[winners]], light[pixels[winners]] = shown[sphere], (0.6 + 0.47 * facing + 0.15 * facing**24)[spot]
    point, light, depth = (each.reshape(rows, columns) for each in (point, light, depth))
    return View(point, light * _openness(depth, point >= 0, radius))


def _openness(depth: np.ndarray, covered: np.ndarray, radius: float) -> np.ndarray:
    """Darkens what lies behind its surroundings, which is what makes a cloud read as a solid."""
    around = gaussian_filter(depth, 2 * radius) / np.maximum(gaussian_filter(covered.astype(float), 2 * radius), 1e-9)
    return 1 - 0.4 * np.clip((around - depth) / (0.15 * PIXELS), 0, 1)
