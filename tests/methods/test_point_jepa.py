from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import load_backbone
from harness.backbones.transformer import PointTransformer
from methods.point_jepa import JepaSettings, PointJEPA, sample_context, sample_targets

ratios = st.tuples(st.floats(0, 1), st.floats(0, 1)).map(sorted).map(tuple)


@given(st.integers(0, 2**16), st.integers(1, 6), ratios, ratios, st.booleans(), st.booleans())
def test_the_context_sees_no_target(seed, blocks, target_ratio, context_ratio, random, rest):
    torch.manual_seed(seed)
    settings = JepaSettings(
        targets=blocks,
        target_ratio=target_ratio,
        context_ratio=context_ratio,
        target_sampling="random" if random else "contiguous",
        context_sampling="rest" if rest else "contiguous",
    )
    targets = sample_targets(64, settings)
    context, covered = sample_context(64, targets, settings).tolist(), set(targets.flatten().tolist())
    assert len(targets) == blocks and covered <= set(range(64))
    assert random or targets.diff().eq(1).all()
    if len(covered) == 64:
        assert len(context) == 1
    else:
        assert context and not covered & set(context)
        assert not rest or len(context) + len(covered) == 64


@pytest.mark.parametrize("trained", [True, False])
def test_the_positional_mlp_can_be_held_still(quick, tmp_path, records, trained):
    quick("point-jepa", settings={"train_positions": trained, "epochs": 2})
    stored = load_backbone(next((tmp_path / "results/weights").iterdir()))
    torch.manual_seed(0)
    assert stored.position[0].weight.equal(PointTransformer(stored.settings).position[0].weight) != trained
    assert ("the positional MLP is trained" in map(str, records()[0].job.differences)) == trained


def test_the_teacher_follows_the_student_and_has_no_dropout():
    network = PointTransformer.defaults("demo").replace(dropout=0.5)
    method = PointJEPA(PointTransformer(network), JepaSettings(ema_decay=(0.9, 0.9), ema_steps=0)).train()
    student, teacher = method.backbone.encoder.norm.weight, method.teacher.model.norm.weight
    student.data.fill_(2)
    method.after_step(5, 100)
    assert teacher.tolist() == pytest.approx([1.1] * len(teacher))
    assert not any(module.training for module in method.teacher.modules())


def test_a_shorter_run_shortens_the_teachers_memory():
    assert 1 - JepaSettings().decay(2, 4050) == pytest.approx(0.005, rel=1e-3)


@given(st.integers(0, 2**16), st.integers(5, 20), ratios)
def test_padding_changes_neither_the_loss_nor_a_gradient(seed, groups, target_ratio):
    torch.manual_seed(seed)
    network = PointTransformer.defaults("demo").replace(groups=groups, points=32)
    settings = PointJEPA.defaults("demo", "transformer").replace(target_ratio=target_ratio)
    method, clouds = PointJEPA(PointTransformer(network), settings).double(), torch.rand(2, 32, 3).double()
    passes = []
    for on_kernels in (True, False):
        torch.manual_seed(seed)
        with patch("harness.kernels.ENABLED", on_kernels):
            inputs = method.inputs(clouds)
        assert (inputs[-1] is None) == on_kernels
        loss = method(*inputs)
        passes.append((loss, *torch.autograd.grad(loss, [p for p in method.parameters() if p.requires_grad])))
    torch.testing.assert_close(*passes)
