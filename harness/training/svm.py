"""The papers' linear SVM (libsvm, one against one), fed a Gram matrix from BLAS."""

import time
from collections.abc import Sequence

import numpy as np

# Larger training sets use libsvm's own kernel, which needs no n × n matrix (12 bytes an entry: 4.8 GB here).
MOST_SHAPES_FOR_GRAM = 20_000
# Squared distances between standardised features grow with their number, so these are divided by it.
C_CANDIDATES = (1, 3, 10, 30, 100)
MOST_SHAPES_TIMED = 5_000


def svm_predictions(features: np.ndarray, labels: np.ndarray, queries: np.ndarray, cs: Sequence[float]) -> np.ndarray:
    """The predictions of `SVC(kernel="linear")` for each C: (len(cs), len(queries))."""
    from sklearn import config_context
    from sklearn.svm import SVC

    # Neither changes the solution. Centring keeps float32 products accurate; sorting keeps each class's rows together.
    order, centre = np.argsort(labels, kind="stable"), features.mean(0)
    features, labels, queries, kernel = features[order] - centre, labels[order], queries - centre, "linear"
    if len(features) <= MOST_SHAPES_FOR_GRAM:
        features, queries = (features @ features.T).astype(np.float64), (queries @ features.T).astype(np.float64)
        kernel = "precomputed"
    with config_context(assume_finite=True):
        # A numeric gamma spares the variance of the whole matrix, which the default computes and no linear kernel uses.
        return np.stack([SVC(C=c, kernel=kernel, gamma=1).fit(features, labels).predict(queries) for c in cs])


def standardise(features: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardises both by the statistics of the first, without blowing up a channel that is all but constant."""
    mean, spread = features.mean(0), features.std(0)
    spread = np.maximum(spread, max(1e-3 * spread.mean(), 1e-12))
    return (features - mean) / spread, (queries - mean) / spread


def held_out(labels: np.ndarray, seed: int) -> np.ndarray:
    """A mask of a fifth of each class, rounded down."""
    random, mask = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        mask[random.choice(members, len(members) // 5, replace=False)] = True
    return mask


def held_out_accuracies(features: np.ndarray, labels: np.ndarray, cs: Sequence[float], seed: int) -> np.ndarray:
    """Percent correct for each C on shapes left out of the fit; zeros where no class can spare one."""
    mask = held_out(labels, seed)
    if not mask.any():
        return np.zeros(len(cs))
    fitted, queries = standardise(features[~mask], features[mask])
    return 100 * (svm_predictions(fitted, labels[~mask], queries, cs) == labels[mask]).mean(1)


def choose_c(features: np.ndarray, labels: np.ndarray, seed: int) -> float:
    """The best C for standardised features, from training data alone. Ties go to the smaller."""
    cs = [c / features.shape[1] for c in C_CANDIDATES]
    return cs[held_out_accuracies(features, labels, cs, seed).argmax()]


def made_up_features(shapes: int, width: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Features and labels to time a fit with. They vary in few directions and overlap, as learnt ones do."""
    random, labels = np.random.default_rng(0), np.arange(shapes) % classes
    hidden = 0.55 * random.normal(size=(classes, 64))[labels] + random.normal(size=(shapes, 64))
    return np.maximum(hidden @ random.normal(size=(64, width)) / 8, 0).astype(np.float32), labels


def fit_seconds(shapes: int, width: int, classes: int) -> float:
    """The time of one fit and of predicting a quarter as many shapes, scaled up from made-up features."""
    timed = min(shapes, MOST_SHAPES_TIMED)
    features, labels = made_up_features(timed, width, classes)
    svm_predictions(features[[0, -1]], np.arange(2), features[:1], [1])  # loads libsvm
    started = time.perf_counter()
    svm_predictions(features, labels, features[: timed // 4 + 1], [10 / width])
    return (time.perf_counter() - started) * (shapes / timed) ** 2
