import torch

from harness import load_backbone
from harness.plugins.discovery import discover


def test_statistics_are_those_of_the_training_shapes(quick, tiny, tmp_path):
    quick("untrained", backbone="pointnet", settings={"backbone.points": 256})
    first = load_backbone(next((tmp_path / "results/weights").iterdir())).layers[0]
    outputs = first.linear(torch.from_numpy(tiny.train.points)).flatten(0, 1)
    torch.testing.assert_close(first.norm.running_var, outputs.var(0), rtol=1e-3, atol=1e-6)


def test_it_follows_the_other_methods_backbones_or_takes_all(quick):
    assert set(quick("untrained,point-jem")["backbone"]) == {"dgcnn"}
    assert set(quick("untrained")["backbone"]) == set(discover("backbone"))
