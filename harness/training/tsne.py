"""A two-dimensional map of frozen features."""

import time
from collections.abc import Sequence
from functools import cache

import numpy as np

from harness.exhibits import Exhibit, Scatter

MOST_SHAPES = 3_000
LEAST_SHAPES = 50
SHAPES_TIMED = 200
PRINCIPAL_COMPONENTS = 50


def tsne(features: np.ndarray, labels: np.ndarray, class_names: Sequence[str]) -> dict[str, Exhibit]:
    """A t-SNE map of the features, or nothing where there is too little to map."""
    if (
        len(features) < LEAST_SHAPES
        or len(np.unique(labels)) < 2
        or features.shape[1] < 2
        or not np.ptp(features, 0).any()
    ):
        return {}
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    shown = np.sort(np.random.default_rng(0).permutation(len(features))[:MOST_SHAPES])
    reduced = PCA(min(PRINCIPAL_COMPONENTS, features.shape[1]), random_state=0).fit_transform(features[shown])
    places = TSNE(perplexity=min(30, len(shown) / 4), random_state=0).fit_transform(reduced)
    title = "t-SNE of the frozen features of test shapes"
    return {"tsne": Scatter(title=title, points=places, groups=labels[shown], legend=list(class_names))}


@cache
def _seconds_for(shapes: int) -> float:
    import sklearn.manifold  # noqa: F401  slow to import, which is not to be scaled up

    started = time.perf_counter()
    tsne(np.random.default_rng(0).normal(size=(shapes, 8)), np.arange(shapes) % 2, ["", ""])
    return time.perf_counter() - started


def tsne_seconds(shapes: int) -> float:
    """An estimate of the time that `tsne` takes, from a small map. Barnes-Hut takes n log n."""
    timed, shown = min(shapes, SHAPES_TIMED), min(shapes, MOST_SHAPES)
    return _seconds_for(timed) * shown * float(np.log(shown) / np.log(timed)) / timed if shapes >= LEAST_SHAPES else 0
