"""Each geometry function, and the SVM, beside its plain form."""

import pytest
import torch
from sklearn.svm import SVC

from harness import geometry
from harness.geometry import operators, plain
from harness.training.engine import Engine
from harness.training.svm import made_up_features, svm_predictions
from tests import oracles

pytestmark = pytest.mark.speed
both_forms = pytest.mark.parametrize("form", ["harness", "baseline"])

CLOUDS = 8


def random(*shape):
    return torch.randn(CLOUDS, *shape, device=Engine.choose().device)


def start():
    return random().long() * 0


def neighbours(size):
    points = random(size, 3)
    return geometry.knn(points, points, 20)


def plain_chamfer(first, second):
    squared = torch.cdist(first, second).square()
    return squared.amin(2).mean(1) + squared.amin(1).mean(1)


CASES = {
    "farthest_points": (operators.farthest_points, plain.farthest_points, lambda n: (random(n, 3), n // 8, start())),
    "greedy_path": (operators.greedy_path, plain.greedy_path, lambda n: (random(n // 16, 3), start())),
    "knn of patches": (geometry.knn, plain.knn, lambda n: (random(n // 16, 3), random(n, 3), 32)),
    "knn of features": (geometry.knn, plain.knn, lambda n: (random(n, 64)[:2], random(n, 64)[:2], 40)),
    "neighbour_max": (
        geometry.neighbour_max,
        lambda values, index: plain.gather(values, index).max(2).values,
        lambda n: (random(n, 64), neighbours(n)),
    ),
    "neighbour_sum": (
        geometry.neighbour_sum,
        lambda values, index: plain.gather(values, index).sum(2),
        lambda n: (random(n, 64), neighbours(n)),
    ),
    "interpolate": (
        geometry.interpolate,
        oracles.interpolate,
        lambda n: (random(n, 3), random(128, 3), random(128, 384), 1e-3),
    ),
    "chamfer": (geometry.chamfer, plain_chamfer, lambda n: (random(n // 4, 3), random(n // 4, 3))),
}


@both_forms
@pytest.mark.parametrize("size", [512, 2048, 8192])
@pytest.mark.parametrize("name", CASES)
def test_geometry(benchmark, name, size, form):
    engine = Engine.choose()
    engine.start_job(0)
    function, arguments = CASES[name][form == "baseline"], CASES[name][2](size)
    benchmark.group = f"{name}, {size} points"
    result, _ = benchmark.pedantic(lambda: (function(*arguments), engine.now()), rounds=3, warmup_rounds=1)
    assert len(result) == len(arguments[0])


@both_forms
def test_svm(benchmark, form):
    features, labels = made_up_features(9840 + 2468, 2048, 40)
    train, known, test = features[:9840], labels[:9840], features[9840:]
    fits = {
        "harness": lambda: svm_predictions(train, known, test, [0.1])[0],
        "baseline": lambda: SVC(C=0.1, kernel="linear").fit(train, known).predict(test),
    }
    benchmark.group = "svm"
    benchmark.extra_info["accuracy"] = accuracy = (benchmark.pedantic(fits[form]) == labels[9840:]).mean()
    assert accuracy > 0.5
