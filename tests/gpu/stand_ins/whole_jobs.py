"""Whole commands on the disguised device."""

import random

import pytest
import torch

import harness
from harness.authoring.api import BRIEF
from harness.backbones.transformer import PointTransformer
from harness.contracts.protocol import Setup
from harness.plugins.discovery import discover
from harness.training import engine
from harness.training.loop import Trainer
from harness.training.supervised import Classification
from tests.gpu.stand_ins.card import BACKBONES, METHODS, PAIRS, depths
from tests.gpu.stand_ins.disguise import disguised
from tests.gpu.steps import as_vector


@pytest.fixture
def card(monkeypatch, request):
    monkeypatch.setattr(engine, "STEPS_THAT_REPAY_CAPTURING", 2)
    with disguised(monkeypatch, getattr(request, "param", (9, 0))) as mode:
        yield mode


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.numpy(),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_cuda_does(card, fault):
    x = torch.ones(3, device="cuda")
    assert (x + torch.ones(())).tolist() == [2, 2, 2]
    with pytest.raises((RuntimeError, TypeError)):
        fault(x)


def run(tiny, tmp_path, method, backbone, protocols, settings):
    network, own = BACKBONES[backbone].defaults("demo"), METHODS[method].defaults("demo", backbone)
    settings = settings | depths(own) | {f"backbone.{key}": value for key, value in depths(network).items()}
    options = {"dataset": tiny, "pretrain_data": tiny, "preset": "demo", "seeds": 1, "results": tmp_path}
    return harness.run(method, protocols, backbone=backbone, settings=settings, device="cuda", **options)


@pytest.mark.parametrize(("method", "backbone"), PAIRS)
def test_every_method_pretrains(card, tiny, tmp_path, method, backbone):
    scores = run(tiny, tmp_path, method, backbone, "linear-probe,timing", {"epochs": 1, "batch_size": 18})
    assert {"svm", "measured"} <= set(scores["setting"])
    assert set(harness.scores(tmp_path)["hardware"]) == {"Stand-in"}


@pytest.mark.parametrize("card", [(9, 0), (7, 5)], ids=["bfloat16", "float16"], indirect=True)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_protocol_scores(card, tiny, tmp_path, capsys, backbone):
    for name, plugin in discover("protocol").items():
        if not (protocol := plugin.load(harness.Protocol)).measures_pretraining:
            network = BACKBONES[backbone]
            keys = type(protocol(Setup(tiny, network, network.defaults("demo"), "demo", 1)).defaults()).model_fields
            brief = BRIEF | {"batch_size": 8, "queries": 1}
            assert len(
                run(tiny, tmp_path, "untrained", backbone, name, {f"{name}.{k}": brief[k] for k in brief if k in keys})
            )
    assert card.replays and "Going on without" not in capsys.readouterr().err


def tuned(tiny, compile, precision="bfloat16", backbone=PointTransformer):
    """Two epochs, the first frozen."""
    torch.manual_seed(0)
    network = PointTransformer.defaults("demo")
    recipe = PointTransformer.recipe(network, "classification", None, "paper")
    recipe = recipe.replace(epochs=2, frozen=0.5, batch_size=8)
    model = Classification(backbone(network.replace(**recipe.backbone)), recipe, 12)
    trainer = Trainer(model, recipe, tiny.train[:16], engine.Engine.choose("cuda", precision, compile))
    list(trainer.epochs("test"))
    return trainer, (as_vector(model.state_dict().values()).tolist(), trainer.curves["loss"])


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_replayed_training_equals_ordinary_training_through_the_thaw(card, tiny, precision):
    (trainer, replayed), (_, ordinary) = (tuned(tiny, compile, precision) for compile in ("auto", "never"))
    assert trainer.acceleration == {"compiled": "no", "cuda_graph": "yes"}
    assert card.replays == 4 + 2 and replayed == ordinary  # each of two graphs is checked once


def test_replayed_pretraining_equals_ordinary_pretraining(card, tiny):
    def pretrained(method, compile):
        torch.manual_seed(0)
        network, settings = BACKBONES["pointnet"], method.defaults("demo", "pointnet").replace(epochs=2, batch_size=8)
        model = method(network(network.defaults("demo")), settings)
        trainer = Trainer(model, settings, tiny.train[:16], engine.Engine.choose("cuda", compile=compile))
        list(trainer.epochs("test"))
        return trainer.acceleration.get("cuda_graph"), as_vector(model.state_dict().values()).tolist()

    class MayHaveASchedule(METHODS["point-jem"]):
        pass

    ordinary = pretrained(METHODS["point-jem"], "never")
    assert pretrained(METHODS["point-jem"], "auto") == ("yes", ordinary[1])
    assert pretrained(MayHaveASchedule, "auto") == ordinary


class Waits(PointTransformer):
    def forward(self, points):
        return super().forward(points / points.abs().max().item())


class DrawsOnHost(PointTransformer):
    def forward(self, points):
        return super().forward(points * (1 + 0 * random.random()))


def fail_capture(patch):
    patch.setattr(torch.cuda, "graph", lambda *_, **__: 1 / 0)


def replay_nothing(patch):
    patch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)


@pytest.mark.parametrize(
    ("backbone", "fault", "cause"),
    [
        (Waits, None, "synchronizing"),
        (DrawsOnHost, None, "on the host"),
        (PointTransformer, fail_capture, "ZeroDivisionError"),
        (PointTransformer, replay_nothing, "differs"),
    ],
)
def test_a_graph_that_cannot_be_trusted_changes_nothing(card, tiny, monkeypatch, capsys, backbone, fault, cause):
    if fault:
        fault(monkeypatch)
    (trainer, found), (_, ordinary) = (tuned(tiny, compile, backbone=backbone) for compile in ("auto", "never"))
    assert trainer.acceleration["cuda_graph"] == "failed" and found == ordinary
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
