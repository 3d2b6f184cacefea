from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from harness.backbones.dgcnn import DGCNN
from harness.backbones.transformer import PointTransformer
from harness.backbones.weights import Weights
from harness.plugins.loading import afresh
from harness.training import features
from harness.training.engine import Engine

NETWORK = PointTransformer.defaults("demo")
VIEW = PointTransformer.probe_recipe(NETWORK)


@pytest.fixture
def ask(tiny, monkeypatch):
    """`dataset_features` with some arguments changed. Gives the features, and whether they were extracted."""
    extract, calls = features.extract_features, []
    monkeypatch.setattr(features, "extract_features", lambda *arguments: calls.append(1) or extract(*arguments))
    usual = {"weights": Weights.of(PointTransformer(NETWORK)), "view": VIEW, "dataset": tiny, "seed": 0}

    def call(**changes):
        calls.clear()
        return np.concatenate(features.dataset_features(engine=Engine.choose("cpu"), **usual | changes)), bool(calls)

    return call


def test_features_are_extracted_once_and_nothing_shows_it(ask):
    with afresh():
        state = torch.get_rng_state()
        first, extracted = ask()
        assert extracted and torch.get_rng_state().equal(state)
        again, extracted = ask(view=VIEW.replace(svm_c=5))
        assert not extracted and np.array_equal(first, again)
    torch.rand(1)
    with afresh():
        ask(seed=1)
        later, extracted = ask()
        assert extracted and np.array_equal(first, later)


def test_other_arguments_never_get_the_kept_features(ask, tiny):
    others = {"weights": Weights.of(PointTransformer(NETWORK)), "view": VIEW.replace(normalise=False), "seed": 1}
    with afresh():
        ask()
        for name, value in (others | {"dataset": replace(tiny, train=tiny.train[:5])}).items():
            assert ask(**{name: value})[1], name


def test_kept_features_are_bounded(ask, monkeypatch):
    with afresh():
        monkeypatch.setattr(features, "MOST_BYTES_KEPT", ask()[0].nbytes)
        assert [ask(seed=seed)[1] for seed in (1, 1, 0)] == [True, False, True]


@pytest.mark.parametrize(("gigabytes", "batch_size", "expected"), [(80, 32, 64), (80, 4, 8), (8, 32, 32)])
def test_a_cards_test_batch_follows_its_memory_and_the_training_batch(monkeypatch, gigabytes, batch_size, expected):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 2**30))
    recipe = DGCNN.recipe(DGCNN.defaults("paper").for_segmentation(), "segmentation", None, "paper")
    assert (
        features.evaluation_batch_size(recipe.replace(batch_size=batch_size), Engine(torch.device("cuda"))) == expected
    )
