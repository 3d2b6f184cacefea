import pytest
import torch
from torch import nn

from harness import kernels
from harness.backbones.adapter import as_backbone
from harness.backbones.dgcnn import DGCNN
from harness.backbones.rms_transformer import RmsTransformer
from harness.backbones.transformer import PointTransformer
from harness.backbones.weights import Weights
from harness.training.engine import Engine
from harness.training.sizes import sizes_of


def count(backbone, preset, **changes):
    weights = Weights.of(backbone(backbone.defaults(preset).replace(**changes)))
    random = torch.get_rng_state()
    sizes = sizes_of(weights, Engine.choose("cpu"))
    assert torch.get_rng_state().equal(random) and kernels.ENABLED
    return sizes


@pytest.mark.parametrize(
    ("backbone", "changes", "millions"),
    [
        (DGCNN, {}, 1.8),
        (PointTransformer, {"class_token": True}, 22.1),
        (RmsTransformer, {"pooling": "class-mean-max"}, 22.2),
    ],
)
def test_the_published_classifiers_have_their_published_sizes(backbone, changes, millions):
    sizes = count(backbone, "paper", **changes)
    assert (round(sizes["parameters"] / 1e6, 1), round(sizes["macs"] / 1e9, 2)) == (millions, 2.39)


class Plain(nn.Module):
    def __init__(self, fails: bool = False):
        super().__init__()
        self.fails, self.feature_width = fails, 8
        self.lift, self.block = nn.Conv1d(3, 8, 1), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, points):
        assert not self.fails
        return self.block(self.lift(points.mT).mT).amax(1)


def test_a_plain_module_is_counted_and_one_that_fails_keeps_its_parameters():
    backbone = as_backbone(Plain, "plain", points=10)
    sizes = count(backbone, "demo")
    assert sizes["macs"] == 10 * (3 * 8 + 4 * 8 * 8 + 2 * 8 * 16) + 8 * 4 + 4 * 40
    assert count(backbone, "demo", fails=True) == {"parameters": sizes["parameters"]}


def test_a_pretraining_records_its_sizes_and_timing_does_not_score_them(quick, records):
    scores = quick(protocol="knn,timing", backbone="pointnet")
    (details,) = (record.details for record in records() if not record.job.protocol)
    assert details["macs"] > details["parameters"] > 0
    assert "measured" in set(scores["setting"]) and not {"macs", "parameters"} & set(scores["metric"])
