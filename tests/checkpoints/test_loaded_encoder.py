"""`load_backbone` gives the features that were scored."""

import pytest
import torch

import harness
from harness.backbones.weights import Weights
from harness.plugins.discovery import find


@pytest.fixture(params=["pointnet", "dgcnn", "transformer"])
def path(request, tmp_path):
    backbone = find("backbone", request.param).load(harness.Backbone)
    torch.manual_seed(0)
    Weights.of(backbone(backbone.defaults("demo"))).save(tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


def test_it_samples_larger_clouds_as_the_probe_does(path, tiny):
    encoder, clouds = harness.load_backbone(path), torch.from_numpy(tiny.train.points)
    first, second = (torch.from_numpy(harness.embed(tiny, checkpoint=path, seed=s)["features"][:36]) for s in (0, 1))
    with torch.no_grad():
        features = encoder(clouds)
        assert features.equal(encoder(clouds))
    assert (features - first).norm() <= 1.2 * (second - first).norm() + 1e-4  # no further than another seed


def test_it_takes_clouds_of_many_sizes_as_pos_and_batch(path):
    encoder, clouds = harness.load_backbone(path), [torch.rand(size, 3) for size in (50, 128, 300)]
    batch = torch.cat([torch.full((len(cloud),), index) for index, cloud in enumerate(clouds)])
    expected = torch.cat([encoder(cloud[None]) for cloud in clouds])
    torch.testing.assert_close(encoder(torch.cat(clouds), batch), expected, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(encoder(pos=torch.cat(clouds), batch=batch), expected, atol=1e-5, rtol=1e-4)


def test_it_exports(path):
    encoder, clouds = harness.load_backbone(path), torch.rand(3, 200, 3)
    exported = torch.export.export(encoder, (torch.rand(3, 200, 3),)).module()
    torch.testing.assert_close(exported(clouds), encoder(clouds), atol=1e-4, rtol=1e-3)
