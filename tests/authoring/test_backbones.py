"""Networks in ./backbones."""

import shutil

import pytest
import safetensors.torch
import torch

import harness
from harness.backbones.weights import backbone_in
from harness.errors import HarnessError
from harness.plugins.discovery import discover, find
from harness.runs.store import Store

WIDE_NET = '''
"""A wide PointNet."""
from torch import nn
from wide_layers import Layer

class Unused(nn.Module):
    pass

class WideNet(nn.Module):
    def __init__(self, width=24, hidden=[8, 8], rate: float = 0, activation=nn.ReLU):
        super().__init__()
        sizes = [3] + hidden + [width]
        self.layers = nn.Sequential(*(Layer(a, b, activation) for a, b in zip(sizes, sizes[1:])))
        self.local_width = width

    def features(self, points):
        local = self.layers(points)
        return local.amax(1), local

    def forward(self, points):
        return self.features(points)[0]
'''
LAYERS = """
from torch import nn

class Layer(nn.Sequential):
    def __init__(self, inputs, outputs, activation):
        super().__init__(nn.Linear(inputs, outputs), activation())
"""


def network(body="return self.layer(points).amax(1)", arguments="", more=""):
    return f"""
import torch

class Net(torch.nn.Module):
    def __init__(self, {arguments}):
        super().__init__()
        self.layer = torch.nn.Linear(3, 8)
        {more}

    def forward(self, points):
        {body}
"""


@pytest.fixture
def wide_net(write):
    write("backbones/wide_net.py", WIDE_NET)
    write("backbones/wide_layers.py", LAYERS)


def test_a_plain_module_is_listed_with_its_arguments_and_its_helper_is_not(wide_net, quick):
    assert discover("backbone")["wide-net"].summary() == "A wide PointNet."
    settings = harness.settings_of("wide-net", "demo").set_index("key")["value"].to_dict()
    assert settings == {
        "backbone.points": "128",
        "backbone.width": "24",
        "backbone.hidden": "8,8",
        "backbone.rate": "0.0",
    }
    with pytest.raises(HarnessError, match=r"wide_layers\.py counts as a helper, as it has no class named like it"):
        quick(backbone="wide-layers")


def test_it_is_pretrained_tuned_and_loaded_in_another_project(wide_net, quick, records, tmp_path, monkeypatch):
    settings = {"backbone.width": "12", "backbone.hidden": "5", "backbone.rate": "0.5", "part-seg.epochs": 1}
    scores = quick("point-jem", "linear-probe,part-seg", settings, backbone="wide_net")
    assert set(scores["backbone"]) == {"wide-net"} and set(scores["protocol"]) == {"linear-probe", "part-seg"}
    [path] = (Store(tmp_path / "results").weights_path(each.job.id) for each in records() if each.job.pretrains)
    clouds, here = torch.rand(2, 128, 3), harness.load_backbone(path)
    assert here(clouds).shape == (2, 12)

    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    with pytest.raises(HarnessError, match=r"need the backbone wide-net\. Copy its file to \./backbones"):
        harness.load_backbone(path)
    assert harness.load_backbone(path, type(here.encoder))(clouds).equal(here(clouds))
    shutil.copytree(tmp_path / "backbones", "backbones")
    assert harness.load_backbone(path)(clouds).equal(here(clouds))
    plain, tensors = type(here.encoder)(12, [5]), safetensors.torch.load_file(path)
    plain.load_state_dict({key.removeprefix("backbone.encoder."): tensor for key, tensor in tensors.items()})
    assert plain(clouds).equal(here(clouds))


def test_an_edit_to_it_or_its_helper_is_a_new_job(wide_net, write, quick, records):
    for name, source in (
        ("wide_net", WIDE_NET),
        ("wide_net", WIDE_NET.replace("A wide", "A broad")),
        ("wide_net", WIDE_NET.replace("amax", "mean")),
        ("wide_layers", LAYERS.replace("outputs),", "outputs, False),")),
    ):
        write(f"backbones/{name}.py", source)
        quick("untrained", backbone="wide-net")
    assert sum(record.job.kind == "pretrain" for record in records()) == 3


def test_a_subclass_serves_the_methods_of_its_base_under_its_own_name(write, quick):
    write("backbones/mine.py", "from harness.backbones.transformer import PointTransformer as P\nclass Own(P): ...")
    assert set(quick("point-mae", backbone="mine")["backbone"]) == {"mine"}


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (network(arguments="width"), "needs a default for its argument `width`"),
        (network("return self.layer(points)"), "one row of features a cloud"),
        (network("raise RuntimeError('CPU not supported')"), "set `self.feature_width`"),
        (network() + network().replace("Net", "Other"), "Name the backbone's class BadNet"),
        (network(more="1 / 0"), "ZeroDivisionError"),
    ],
    ids=["argument", "output", "device", "two", "constructor"],
)
def test_a_faulty_one_says_what_to_do_and_stops_no_other(write, quick, records, source, advice):
    write("backbones/bad_net.py", source)
    with pytest.raises(HarnessError, match=advice):
        quick("untrained", backbone="bad-net,pointnet")
    assert {record.job.backbone for record in records()} == {"pointnet"}


def test_one_that_declares_its_width_is_never_run_on_the_cpu_to_measure_it(write):
    write("backbones/gpu_only.py", network("raise RuntimeError('CPU not supported')", more="self.feature_width = 8"))
    backbone = backbone_in(find("backbone", "gpu-only"))
    assert backbone(backbone.defaults("demo")).feature_width == 8
    with pytest.raises(HarnessError, match="Device 'cuda:99' is not available"):
        harness.check("point-jem", "gpu-only", device="cuda:99")


@pytest.mark.slow
def test_the_default_recipe_trains_a_transformer(write):
    layer = "torch.nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True)"
    more = f"self.layer, self.blocks = torch.nn.Linear(3, 64), torch.nn.Sequential(*({layer} for _ in range(4)))"
    write("backbones/attending.py", network("return self.blocks(self.layer(points[:, :64])).amax(1)", more=more))
    options = {"backbone": "attending", "dataset": "demo-objects", "split": "val", "seeds": 1, "device": "cpu"}
    scores = harness.run("untrained", "finetune", preset="demo", **options)
    assert scores.query("metric == 'accuracy' and selection == 'last'")["value"].item() > 50  # chance is 8
