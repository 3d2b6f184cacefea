"""What a replay cannot show: full-length schedules, initial weights, drop rates and the spread of augmented clouds."""

import json
from collections import defaultdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.overrides import TorchFunctionMode

from harness.data.batches import Batch
from tests.known_answers.cases import DATA, Case
from tests.known_answers.published import Published

SCHEDULES, LAWS, DROP_RATES = (
    json.loads((DATA / f"training/{name}.json").read_text())
    for name in ("schedules", "initial-distributions", "drop-rates")
)
RATES, CLOUDS = (dict(np.load(DATA / f"training/{name}.npz")) for name in ("schedules", "augmentation"))
LEAST_P = 1e-5


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name):
    settings = Published.named(name).settings
    ours = {"frozen": 0, "smoothing": 0} | settings.model_dump()
    ours["frozen_epochs"] = round(ours["frozen"] * settings.epochs)
    assert {key: ours[key] for key in SCHEDULES[name]} == SCHEDULES[name]
    steps = 81 * settings.epochs
    for first in (0, 80):  # each epoch's first step, and its last
        rates = [settings.learning_rate(step, steps) for step in range(first, steps, 81)]
        np.testing.assert_allclose(rates, RATES[name], rtol=1e-12)


def follows(values, law):
    if law["law"] in ("constant", "identity"):
        return (values == law.get("value", np.eye(3).flatten())).all()
    bound, sigma = law.get("bound", np.inf), law.get("std_before_truncation", law.get("sigma"))
    if law["law"] == "uniform":
        distribution = stats.uniform(-bound, 2 * bound)
    else:
        distribution = stats.truncnorm(-bound / sigma, bound / sigma, scale=sigma)
    sample = values[:: 1 + len(values) // 10_000]
    return abs(values).max() <= bound * (1 + 1e-6) and stats.kstest(sample, distribution.cdf).pvalue > LEAST_P


@pytest.mark.parametrize("name", LAWS)
def test_initial_weights(name):
    published = Published.named(name)
    case, state = Case(f"training/{name}", renames=published.renames), published.model().state_dict()
    for key, law in LAWS[name].items():
        tensors = [state[case.our_key(key.replace("#", str(block)))] for block in range(law["tensors"])]
        assert tensors[0].numel() == np.prod(law["shape"]), key
        assert follows(torch.stack(tensors).flatten().numpy(), law), key
    for key in (key for key in state if key.startswith("teacher.")):
        assert state[key].equal(state[key.replace("teacher.model", "backbone.encoder")])


def batch_of(points):
    return Batch(points, torch.zeros(len(points), dtype=torch.long), torch.zeros(points.shape[:2], dtype=torch.long))


class DropRates(TorchFunctionMode):
    """Notes each rate as torch is asked to apply it. Drop path compares one random number a cloud with its rate."""

    def __init__(self):
        super().__init__()
        self.applied = defaultdict(list)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, kind, rate = keywords or {}, None, 0
        if function is F.dropout and keywords["training"]:
            kind, rate = "dropout", keywords["p"]
        elif function is F.scaled_dot_product_attention:
            kind, rate = "attention", keywords.get("dropout_p", arguments[4] if arguments[4:] else 0)
        elif function.__name__ in ("ge", "__ge__") and isinstance(arguments[1], float):
            kind, rate = "path", arguments[1]
        if rate:
            self.applied[kind].append(round(rate, 6))
        return function(*arguments, **keywords)


@pytest.mark.parametrize("name", DROP_RATES)
def test_drop_rates(name, monkeypatch):
    monkeypatch.setattr("harness.kernels.ENABLED", False)  # the CPU's kernels drop without asking torch
    narrow = {"points": 64, "groups": 16, "patch_width": 8, "width": 12, "predictor_width": 12, "embedding": 16}
    model = Published.named(name).change(**narrow).model()
    for phase, modules in DROP_RATES[name].items():
        theirs = defaultdict(list)
        for rates in modules.values():
            for kind, values in rates.items():
                theirs[kind] += values
        model.train(phase != "test").before_epoch(0 if phase == "frozen" else 1000)
        inputs = model.prepare(batch_of(torch.rand(2, 64, 3)))
        with DropRates() as ours:
            model(*inputs)
        assert ours.applied == theirs, phase


def statistics(pair):
    points = pair[0]
    deviations = pair.std(1)
    z = (points - points.mean(0)) / deviations[0]
    rows = torch.from_numpy(z)
    distances = torch.cdist(rows[torch.randperm(len(z))[:64]], rows).topk(2, largest=False).values
    return [
        *points.mean(0),
        *deviations[0],
        (z[:, 0] * z[:, 2]).mean(),
        np.linalg.norm(points, axis=1).max(),
        distances[:, 1].mean().item(),
        len(np.unique(points @ [1, np.e, np.pi])) / len(points),
        *z[0],
        abs(np.log(deviations[0] / deviations[1])).mean(),
    ]


class Seen(Exception):
    """Carries out the points that a method is about to cut into patches."""


def view_of(published, phase):
    """A function from stored clouds to the points that the backbone receives."""
    model = published.change(width=12, depth=1, predictor_depth=1, patch_width=8).model().train(phase == "train")
    if phase == "probe":
        return published.backbone.probe_recipe(published.network).for_testing
    if phase == "vote":
        return lambda clouds: published.settings.for_training(clouds, voting=True)
    if published.purpose != "pretrain":
        return lambda clouds: model.prepare(batch_of(clouds))[0]

    def stop(points):
        raise Seen(points)

    def view(clouds):
        with pytest.raises(Seen) as seen:
            model.inputs(clouds)
        return seen.value.args[0]

    model.backbone.centres = stop
    return view


@pytest.mark.parametrize("name", [name for name in CLOUDS if "." in name])
def test_augmented_clouds(name):
    recipe, phase = name.split(".")
    view, cloud = view_of(Published.named(recipe), phase), CLOUDS["part_cloud" if "partseg" in name else "cloud"]
    pair = torch.from_numpy(cloud).float().expand(2, -1, -1).contiguous()
    rows = np.array([statistics(view(pair).double().numpy()) for _ in range(120)]).round(4)
    for column, ours, theirs in zip(CLOUDS["statistics"], rows.T, CLOUDS[name].T.astype(float).round(4), strict=True):
        if column.startswith("first") and not recipe.startswith("point-mae"):
            continue  # only Point-MAE's patches start at the first point
        if np.ptp(theirs) < 1e-3:
            assert ours.mean() == pytest.approx(theirs.mean(), abs=2e-4), column
        else:
            assert stats.ks_2samp(ours, theirs).pvalue > LEAST_P, column
