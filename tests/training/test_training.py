from typing import Literal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from harness.backbones.transformer import PointTransformer
from harness.backbones.weights import snapshot
from harness.data.batches import Batch
from harness.settings import Settings, TrainingSettings
from harness.training import svm
from harness.training.engine import Engine
from harness.training.loop import Trainer
from harness.training.monitor import effective_rank
from harness.training.supervised import Classification, Segmentation

NETWORK = PointTransformer.defaults("demo")


def classifier(tiny, **changes):
    recipe = PointTransformer.recipe(NETWORK, "classification", None, "demo").replace(**changes)
    model = Classification(PointTransformer(NETWORK), recipe, 12)
    return model, Trainer(model, recipe, tiny.train, Engine.choose("cpu"))


def test_frozen_epochs_hold_only_the_blocks_still(tiny):
    model, trainer = classifier(tiny, epochs=2, frozen=0.5)
    before = snapshot(model.backbone)
    for epoch in trainer.epochs("test"):
        moved = {
            key.partition(".")[0] for key, value in snapshot(model.backbone).items() if not value.equal(before[key])
        }
        assert moved == {"embedding", "position"} | ({"encoder"} if epoch else set())


def test_frozen_set_to_one_holds_the_whole_backbone_and_its_statistics_still(tiny):
    recipe = classifier(tiny)[0].recipe.override({"epochs": "1", "frozen": "1"})
    model, trainer = classifier(tiny, **recipe.model_dump())
    before = snapshot(model)
    list(trainer.epochs("test"))
    assert {key.partition(".")[0] for key, value in snapshot(model).items() if not value.equal(before[key])} == {"head"}
    assert recipe.override({"frozen": 1, "frozen_part": "blocks"}).frozen_part == "blocks"


@pytest.mark.parametrize("wholly", [False, True])
def test_a_backbones_constants_stay_still_unless_it_is_wholly_frozen(tiny, wholly):
    recipe = PointTransformer.recipe(NETWORK, "classification", None, "demo").replace(epochs=2, frozen=0.5)
    model = Classification(backbone := PointTransformer(NETWORK), recipe.replace(frozen_part="backbone"), 12)
    (backbone if wholly else backbone.position).requires_grad_(False)
    before = snapshot(backbone)
    list(Trainer(model, recipe, tiny.train, Engine.choose("cpu")).epochs("test"))
    moved = {key.partition(".")[0] for key, value in snapshot(backbone).items() if not value.equal(before[key])}
    assert moved == {"embedding", "encoder"} | ({"position"} if wholly else set())


def test_a_numeric_choice_is_set_from_text():
    class Choices(Settings):
        views: Literal[2, 4] = 2

    assert Choices().override({"views": "4"}).views == 4


def test_warming_up_changes_nothing(tiny):
    model, trainer = classifier(tiny, batch_size=32)
    before, random = snapshot(model), torch.get_rng_state()
    trainer.warm_up()
    assert all(value.equal(before[key]) for key, value in snapshot(model).items())
    assert torch.get_rng_state().equal(random) and all(p.grad is None for p in model.parameters())


@given(st.integers(1, 300), st.integers(1, 50), st.floats(0, 0.9), st.sampled_from(["after-warmup", "whole-run"]))
def test_the_rate_stays_within_its_bounds(epochs, steps_per_epoch, warmup, cosine):
    settings, steps = TrainingSettings(epochs=epochs, warmup=warmup, cosine=cosine), epochs * steps_per_epoch
    rates = [settings.learning_rate(step, steps) for step in range(0, steps, 1 + steps // 200)]
    assert min(rates) >= 1e-6 - 1e-12 and max(rates) <= 1e-3 + 1e-12


def test_segmentation_draws_only_a_shapes_real_points():
    recipe = PointTransformer.recipe(NETWORK, "segmentation", None, "demo").replace(normalise=False)
    model, parts = Segmentation(PointTransformer(NETWORK), recipe, 2, 300).eval(), torch.arange(300).expand(2, -1)
    batch = Batch(parts[..., None].expand(-1, -1, 3).float(), torch.tensor([1, 0]), parts, torch.tensor([5, 300]))
    points, category, drawn = model.prepare(batch)
    assert points[..., 0].equal(drawn.float()) and category.tolist() == [[0, 1], [1, 0]]
    assert set(drawn[0].tolist()) == set(range(5)) and drawn[1].max() > 250


@pytest.mark.parametrize("gram_limit", [0, 10_000])
def test_the_svm_predicts_as_scikit_learns_linear_kernel(monkeypatch, gram_limit):
    monkeypatch.setattr(svm, "MOST_SHAPES_FOR_GRAM", gram_limit)
    random = np.random.default_rng(0)
    labels = random.integers(7, size=900)
    features = (0.4 * random.normal(size=(7, 30))[labels] + random.normal(size=(900, 30)) + 5).astype(np.float32)
    ours = svm.svm_predictions(features[:500], labels[:500], features[500:], [0.012, 1])
    for predictions, c in zip(ours, [0.012, 1], strict=True):
        theirs = SVC(C=c, kernel="linear").fit(features[:500], labels[:500]).predict(features[500:])
        assert (predictions == theirs).mean() >= 0.995


def test_standardising_uses_training_statistics_and_survives_constant_channels():
    train = np.array([[1, 5], [3, 5]], np.float32)
    assert [part.tolist() for part in svm.standardise(train, np.array([[4, 5]]))] == [[[-1, 0], [1, 0]], [[2, 0]]]


def test_effective_rank():
    line = np.outer(np.arange(50), [1.0, 2, 3])
    assert effective_rank(line) == pytest.approx(1)
    assert effective_rank(np.concatenate([np.eye(6), -np.eye(6)])) == pytest.approx(6)


def test_an_indexings_gradient_repeats_on_several_threads():
    rows, flowing = torch.randint(4, (200_000,)), torch.randn(200_000, 2)

    def gradient():
        x = torch.zeros(4, 2, requires_grad=True)
        return torch.autograd.grad(x[rows], x, flowing)[0]

    with Engine(torch.device("cpu"), threads=4).configured():
        assert all(gradient().equal(gradient()) for _ in range(5))
