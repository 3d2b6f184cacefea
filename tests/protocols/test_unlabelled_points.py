"""Part label -1 marks a point that is neither trained on nor scored."""

import pytest
import torch

from harness.backbones.pointnet import PointNet
from harness.training.supervised import Supervised
from protocols.part_seg import shape_ious

LOGITS = torch.randn(2, 40, 3, generator=torch.Generator().manual_seed(0))
TRUTH = (torch.arange(80) % 3).view(2, 40).masked_fill(torch.arange(40) >= 25, -1)


@pytest.mark.parametrize("restricted", [True, False])
def test_they_are_not_scored(restricted):
    own = torch.ones(2, 3, dtype=torch.bool)
    expected = shape_ious(LOGITS[:, :25], TRUTH[:, :25], own, restricted)
    torch.testing.assert_close(shape_ious(LOGITS, TRUTH, own, restricted), expected)
    assert shape_ious(LOGITS[:, 25:], TRUTH[:, 25:], own, restricted).tolist() == [0, 0]


def test_they_are_not_trained_on():
    model = Supervised(PointNet.recipe(PointNet.defaults("demo"), "segmentation", None, "demo"))
    model.logits = lambda logits: logits
    torch.testing.assert_close(model(LOGITS, TRUTH), model(LOGITS[:, :25], TRUTH[:, :25]))
    assert model(LOGITS[:, 25:], TRUTH[:, 25:]) == 0
