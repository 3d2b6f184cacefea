"""A two-dimensional map of frozen features."""

from collections.abc import Sequence

import numpy as np

from harness.exhibits import Exhibit, Scatter

MOST_SHAPES = 3_000
LEAST_SHAPES = 50
PRINCIPAL_COMPONENTS = 50


def tsne(features: np.ndarray, labels: np.ndarray, class_names: Sequence[str]) -> dict[str, Exhibit]:
    """Empty where there is too little to map."""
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
