"""What a method may take into its own hands."""

import pytest
import torch
from scipy.stats import ks_2samp, special_ortho_group
from torch import nn

from harness import Method, TrainingSettings
from harness.backbones.pointnet import PointNet
from harness.backbones.transformer import PointTransformer
from harness.data import augment
from harness.layers.attention import Block
from harness.training.engine import Engine
from harness.training.pretraining import Pretraining
from harness.training.teacher import Teacher
from tests import oracles


def test_a_teacher_follows_its_students_statistics_and_copies_its_other_buffers():
    student = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    student.register_buffer("mask", torch.tensor([0, -torch.inf]))
    teacher, points = Teacher(student).train(), 5 + torch.randn(16, 3)
    student(points)
    teacher.follow(student, 0.75)
    norm = teacher.model[1]
    torch.testing.assert_close(norm.running_mean, 0.25 * student[1].running_mean)
    torch.testing.assert_close(norm.running_var, 0.75 + 0.25 * student[1].running_var)
    assert norm.num_batches_tracked == 1 and teacher.model.mask.equal(student.mask)
    teacher.follow(student, 0)
    torch.testing.assert_close(teacher(points), student.eval()(points))


def test_a_teacher_in_training_mode_uses_the_batchs_statistics():
    teacher, points = Teacher(nn.BatchNorm1d(3), training_mode=True), 5 + torch.randn(16, 3)
    assert teacher(points).mean().abs() < 1e-5 and teacher.eval()(points).mean() > 3


class Particular(Method):
    def __init__(self, backbone, settings):
        super().__init__(backbone, settings)
        self.teacher, self.head, self.seen = Teacher(backbone), nn.Linear(backbone.feature_width, 1), {}

    def parameter_groups(self, settings):
        return [{"params": self.backbone.parameters()}, {"params": self.head.parameters(), "lr": 10 * settings.lr}]

    def scored_backbone(self):
        return self.teacher.model

    def before_step(self, step, steps, optimiser):
        optimiser.param_groups[0]["weight_decay"] = step / steps
        self.step, self.groups = step, optimiser.param_groups

    def prepare(self, batch):
        self.seen[self.step] = batch, [(group["lr"], group["weight_decay"]) for group in self.groups]
        return batch.points

    def forward(self, points):
        return self.head(self.backbone(points)).square().mean()


def test_own_groups_schedules_indices_and_scored_network(tiny, monkeypatch):
    settings, engine = TrainingSettings(epochs=2, batch_size=12), Engine.choose("cpu")
    pretraining = Pretraining(Particular, settings, PointNet, PointNet.defaults("demo"), tiny)
    method = pretraining.build(engine)
    monkeypatch.setattr(Pretraining, "build", lambda *_: method)
    initial = method.backbone.fuse.linear.weight.clone()
    weights = pretraining.run(engine)[1]
    assert weights.state["fuse.linear.weight"].equal(initial) and not method.backbone.fuse.linear.weight.equal(initial)
    assert list(method.seen) == list(range(6)) and method.shape_count == 36
    for step, (batch, groups) in method.seen.items():
        rate = settings.learning_rate(step, 6)
        assert groups == [(rate, step / 6), (pytest.approx(10 * rate), 0.05)]
        assert batch.points.equal(torch.from_numpy(tiny.train.points)[batch.indices])


@pytest.mark.parametrize("rows", [None, slice(2, None)], ids=["all rows", "some rows"])
@pytest.mark.parametrize("shape", [(5, 5), (8, 5, 5)], ids=["shared", "per cloud"])
def test_masked_attention_equals_the_plain_form(formulation, shape, rows):
    torch.manual_seed(0)
    block, x = Block(12, 2, 0.4, 0, 0, True).double(), torch.randn(8, 5, 12).double()
    mask, results = (torch.rand(shape) < 0.5) | torch.eye(5, dtype=torch.bool), []
    for forward in (Block.forward, oracles.block):
        torch.manual_seed(1)
        results.append(forward(block, x, rows, mask))
    torch.testing.assert_close(*results)


def test_a_small_crop_takes_fewer_patches():
    backbone, crops = PointTransformer(PointTransformer.defaults("demo")), torch.rand(2, 14, 3)
    assert backbone.centres(crops, 4).shape == (2, 4, 3)
    assert backbone(crops, groups=4).shape == (2, backbone.feature_width)


def test_rotations_are_uniform():
    torch.manual_seed(0)
    ours, theirs = augment.uniform_rotations(2000, torch.ones(1).double()), special_ortho_group.rvs(3, 2000, 0)
    torch.testing.assert_close(ours @ ours.mT, torch.eye(3).double().expand_as(ours))
    assert ours.det().min() > 0.999 and ks_2samp(ours.flatten(1), theirs.reshape(-1, 9)).pvalue.min() > 1e-3
    assert ks_2samp(ours.diagonal(0, 1, 2).sum(1), theirs.trace(0, 1, 2)).pvalue > 1e-3


def test_a_crop_is_one_piece_and_a_cutout_leaves_one_hole():
    torch.manual_seed(0)
    line = torch.arange(100.0)[None, :, None].expand(50, -1, 3)
    cropped = augment.crop(line, 10, (0.3, 0.3))[..., 0].sort().values
    assert cropped.diff().min() >= 1 and 25 < (cropped[:, -1] - cropped[:, 0]).max() < 30
    assert augment.crop(line, 10, (0.01, 0.01))[..., 0].sort().values.diff().eq(1).all()
    gaps = augment.cutout(line, 70, (0.5, 0.5))[..., 0].sort().values.diff()
    assert set(gaps.unique().tolist()) == {1, 31} and gaps.eq(31).sum(1).max() == 1
