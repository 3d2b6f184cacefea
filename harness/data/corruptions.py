"""ModelNet-C's seven corruptions of one cloud (N, 3) in the unit ball, at strengths 1 to 5.

They draw as the official generator does. Its counts of points are for 1,024, and are scaled to other sizes.
"""

import numpy as np
from numpy.random import RandomState

OFFICIAL_POINTS = 1024
STRENGTHS = (1, 2, 3, 4, 5)


def _scaled(count: int, cloud: np.ndarray) -> int:
    return max(1, round(count * len(cloud) / OFFICIAL_POINTS))


def _shuffled(cloud: np.ndarray, random: RandomState) -> np.ndarray:
    return cloud[random.rand(len(cloud)).argsort()]


def _cluster_sizes(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    clusters = random.randint(1, 8)
    return np.bincount(random.randint(clusters, size=_scaled(100 * strength, cloud)), minlength=clusters)


def scale(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    most = 1.5 + 0.1 * strength
    cloud = cloud * random.uniform(1 / most, most, 3)
    cloud -= cloud.mean(0)
    return cloud / max(np.linalg.norm(cloud, axis=1).max(), 1e-12)


def jitter(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    return cloud + 0.01 * strength * random.randn(*cloud.shape)


def rotate(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    angles = np.radians(random.uniform(-6 * strength, 6 * strength, 3))
    (cx, cy, cz), (sx, sy, sz) = np.cos(angles), np.sin(angles)
    about_x, about_y, about_z = np.array(
        [
            [[1, 0, 0], [0, cx, -sx], [0, sx, cx]],
            [[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]],
            [[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]],
        ]
    )
    return cloud @ (about_z @ about_y @ about_x)


def dropout_global(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    return _shuffled(cloud, random)[: len(cloud) * (7 - strength) // 8]


def dropout_local(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    for size in _cluster_sizes(cloud, strength, random):
        cloud = _shuffled(cloud, random)
        cloud = cloud[np.square(cloud - cloud[0]).sum(1).argsort()[::-1][: len(cloud) - size]]
    return cloud


def add_global(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    count = _scaled(10 * strength, cloud)
    radii, heights = np.cbrt(random.uniform(0, 1, count)), random.uniform(-1, 1, count)
    azimuths, widths = random.uniform(0, 2 * np.pi, count), np.sqrt(1 - heights**2)
    return np.concatenate([cloud, (radii * [widths * np.cos(azimuths), widths * np.sin(azimuths), heights]).T])


def add_local(cloud: np.ndarray, strength: int, random: RandomState) -> np.ndarray:
    sizes, cloud = _cluster_sizes(cloud, strength, random), _shuffled(cloud, random)
    added = np.concatenate(
        [cloud[i] + random.uniform(0.075, 0.125) * random.randn(size, 3) for i, size in enumerate(sizes)]
    )
    # By the squared norm, as in the official sets.
    return np.concatenate([cloud, added / np.square(added).sum(1, keepdims=True).clip(min=1)])


CORRUPTIONS = {
    each.__name__: each for each in (scale, jitter, rotate, dropout_global, dropout_local, add_global, add_local)
}
