"""No numbers were recorded from STRL's code, so it is held to a plain form of its definition."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.backbones.dgcnn import DGCNN
from harness.backbones.pointnet import PointNet
from harness.backbones.weights import snapshot
from harness.training.engine import Engine
from harness.training.loop import Trainer
from methods.strl import STRL

DEMO = STRL.defaults("demo", "pointnet")


def plain(mlp):
    return nn.Sequential(mlp[0].linear, mlp[0].norm, nn.ReLU(), mlp[1])


def test_steps_equal_byol_written_plainly(tiny, monkeypatch):
    monkeypatch.setattr("harness.kernels.ENABLED", False)
    torch.manual_seed(0)
    settings = DEMO.replace(epochs=100, batch_size=8, trust=1e-4, ema_decay=0.6)
    method = STRL(PointNet(PointNet.defaults("demo")), settings).double()
    trainer, views = Trainer(method, settings, tiny.train, Engine.choose("cpu")), torch.randn(2, 8, 32, 3).double()
    method.inputs = lambda clouds: tuple(views)
    online = copy.deepcopy(nn.Sequential(method.backbone, plain(method.projector), plain(method.predictor)))
    target, adam, limited = copy.deepcopy(online[:2]), torch.optim.Adam(online.parameters(), 1e-3), 0
    for step in range(3):
        codes = [F.normalize(online(view)) for view in views], [F.normalize(target(view)).detach() for view in views]
        loss = sum(2 - 2 * (codes[0][i] * codes[1][1 - i]).sum(1).mean() for i in range(2))
        adam.zero_grad()
        loss.backward()
        for p in online.parameters():
            if p.norm() > 0:
                factor = min(1, (1e-4 * p.norm() / (1e-3 * (p.grad.norm() + 1e-8))).item())
                p.grad, limited = p.grad * factor, limited + (factor < 1)
        adam.step()
        kept, followed = 1 - 0.4 * (1 + math.cos(math.pi * step / trainer.steps)) / 2, online.state_dict()
        for key, tensor in target.state_dict().items():
            tensor.copy_(kept * tensor + (1 - kept) * followed[key] if tensor.is_floating_point() else followed[key])
        assert trainer.step(next(trainer.endless_batches()))["loss"].item() == pytest.approx(loss.item(), rel=1e-6)
    assert limited
    torch.testing.assert_close(snapshot(method.backbone), snapshot(online[0]))
    torch.testing.assert_close(snapshot(method.teacher.model[0]), snapshot(target[0]))


def test_only_pretraining_has_its_own_points_and_neighbours(tiny):
    settings = DEMO.replace(view_points=40, neighbours=5, batch_size=4)
    method, seen = STRL(DGCNN(DGCNN.defaults("demo")), settings), []
    for network in (method.backbone, method.teacher.model[0]):
        network.edges[0].register_forward_pre_hook(lambda layer, inputs: seen.append((inputs[0].shape[1], layer.k)))
    trainer = Trainer(method, settings, tiny.train, Engine.choose("cpu"))
    trainer.step(next(trainer.endless_batches()))
    assert seen == [(40, 5)] * 4 and {layer.k for layer in method.backbone.edges} == {8}
