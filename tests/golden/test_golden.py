"""Stored loss curves and scores of tiny runs, so that an unintended change to what is computed fails.

After an intended change, store the new values, read their diff, and say why in the commit:

    POINTSSL_UPDATE_GOLDEN=1 scripts/test tests/golden
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import harness

STORED = Path(__file__).with_name("values.json")
CLASSES, SHAPES = 4, 96

# Another processor or order of summation rounds differently, which moves a loss slightly and can tip a shape that lies
# between two classes. The tolerances are about twice the most that such noise in the weights was seen to cause.
LOSS_TOLERANCE = {"pretraining": 3e-4, "tuning": 3e-3}  # relative
DGCNN_TUNING_TOLERANCE = 2e-2  # rounding changes its neighbours in feature space
FEATURE_TOLERANCE = 1e-3  # relative
ACCURACY_TOLERANCE = 3.5 * 100 / SHAPES
MIOU_TOLERANCE = 0.6

PRETRAINING = {"epochs": 2, "batch_size": 32}
# BatchNorm's statistics need some 70 steps, or all shapes get one class. Over so many, Adam or a high rate would
# magnify rounding errors into whole points. The known answers hold the published optimisers and rates.
BRIEF = {"epochs": 6, "batch_size": 8, "optimiser": "sgd", "lr": 2e-5, "final_lr": 1e-6}
TUNING = {
    "linear-probe": {},
    "finetune": BRIEF | {"voting_rounds": 2, "votes": 2},
    "few-shot": BRIEF | {"ways": (4,), "shots": (22,), "queries": SHAPES // CLASSES},
    "label-fraction": BRIEF | {"percents": (90,)},
    "part-seg": BRIEF,
    "knn": {},
    "few-shot-probe": {"ways": (4,), "shots": (22,), "queries": SHAPES // CLASSES},
    "robustness": BRIEF,
}
# Method, backbone, protocol, and whose recipe tunes the backbone. DGCNN and PointNet are tuned from scratch, as the
# rounding errors of their pretraining would grow in a second training.
CASES = [
    "point-jepa transformer linear-probe backbone",
    "point-jepa transformer finetune backbone",
    "point-jepa transformer few-shot backbone",
    "point-jepa transformer part-seg backbone",
    "point2vec transformer linear-probe backbone",
    "point2vec transformer finetune method",
    "point-mae transformer linear-probe backbone",
    "point-mae transformer finetune method",
    "point-mae transformer part-seg method",
    "point-jem dgcnn linear-probe backbone",
    "untrained dgcnn finetune backbone",
    "untrained dgcnn part-seg backbone",
    "point-jem pointnet linear-probe backbone",
    "untrained pointnet label-fraction backbone",
    "strl pointnet linear-probe backbone",
    "pcp-mae transformer finetune method",
    "point-gpt causal-transformer finetune method",
    "point-gpt causal-transformer part-seg method",
    "asym-dsd rms-transformer linear-probe backbone",
    "asym-dsd rms-transformer part-seg method",
    "untrained transformer linear-probe backbone",
    "untrained dgcnn linear-probe backbone",
    "untrained pointnet knn backbone",
    "untrained pointnet few-shot-probe backbone",
    "untrained pointnet robustness backbone",
]


def ellipsoids(count, seed):
    """Clouds, classes and parts. The classes overlap, so that a score has room to move."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % CLASSES
    points = random.normal(size=(count, 320, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    parts = 2 * labels[:, None] + (points[..., 1] > 0.2)
    radii = np.array([[1, 1, 1], [1, 0.5, 1], [0.5, 1, 0.5], [1, 0.5, 0.5]])[labels]
    return points * (radii * random.uniform(0.6, 1.4, (count, 3)))[:, None], labels, parts


@pytest.fixture(scope="module")
def shapes():
    (train, train_labels, train_parts), (test, test_labels, test_parts) = ellipsoids(SHAPES, 0), ellipsoids(SHAPES, 1)
    return harness.from_arrays(train, train_labels, test, test_labels, train_parts=train_parts, test_parts=test_parts)


@pytest.fixture
def step_losses(monkeypatch):
    """The loss behind each optimiser step, as `harness.curves` has pretraining's only."""
    seen, stepped, backward = [], [], torch.Tensor.backward
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: (seen.append(loss.item()), backward(loss)))
    with register_optimizer_step_post_hook(lambda *_: stepped.append(seen[-1])):
        yield stepped


def measure(case, shapes, results, step_losses):
    method, backbone, protocol, recipe = case.split()
    settings = {f"{protocol}.{key}": value for key, value in TUNING[protocol].items()}
    settings |= {} if method == "untrained" else PRETRAINING
    options = {"dataset": shapes, "pretrain_data": shapes, "preset": "demo", "seeds": 1, "device": "cpu", "jobs": 1}
    scores = harness.run(
        method, protocol, backbone=backbone, recipe=recipe, settings=settings, results=results, **options
    )
    values = {
        " ".join(filter(None, (row.metric, row.setting, row.selection))): row.value
        for row in scores.itertuples()
        if row.metric in ("accuracy", "instance_miou")
    }
    if method != "untrained":
        values |= {f"loss pretraining {row.epoch}": row.loss for row in harness.curves(results).itertuples()}
        del step_losses[: PRETRAINING["epochs"] * SHAPES // PRETRAINING["batch_size"]]
    else:  # the probe's view of a cloud, whose changes can leave an accuracy within its tolerance
        features = harness.embed(shapes, method=method, results=results, device="cpu")["features"]
        values |= {f"feature norm {shape}": float(np.linalg.norm(features[shape])) for shape in range(CLASSES)}
    if "epochs" in TUNING[protocol]:
        epochs = np.reshape(step_losses, (BRIEF["epochs"], -1)).mean(1)
        values |= {f"loss tuning {epoch}": loss for epoch, loss in enumerate(epochs, 1)}
    return values


def approximately(case, name, value):
    if name.startswith("loss tuning") and "dgcnn" in case:
        return pytest.approx(value, rel=DGCNN_TUNING_TOLERANCE)
    if name.startswith("feature"):
        return pytest.approx(value, rel=FEATURE_TOLERANCE)
    if name.startswith("loss"):
        return pytest.approx(value, rel=LOSS_TOLERANCE[name.split()[1]])
    return pytest.approx(value, abs=ACCURACY_TOLERANCE if name.startswith("accuracy") else MIOU_TOLERANCE)


@pytest.mark.parametrize("case", CASES)
def test_a_tiny_run_gives_its_stored_curves_and_scores(case, shapes, tmp_path, step_losses):
    values, stored = measure(case, shapes, tmp_path, step_losses), json.loads(STORED.read_text())
    if os.environ.get("POINTSSL_UPDATE_GOLDEN"):
        stored[case] = {name: float(f"{value:.6g}") for name, value in sorted(values.items())}
        STORED.write_text(json.dumps({each: stored[each] for each in CASES if each in stored}, indent=1) + "\n")
    assert values == {name: approximately(case, name, value) for name, value in stored[case].items()}
