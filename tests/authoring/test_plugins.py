import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from harness.errors import HarnessError
from harness.plugins.discovery import discover

METHOD = '''
"""Spreads the features."""
from harness import Method

class Spread(Method):
    default_backbone = "pointnet"

    def forward(self, points):
        return -self.backbone(points).std(0).mean()
'''
GEOMETRIC = """
import torch
from torch_geometric.nn import MLP, global_max_pool
from harness import Method, as_backbone

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = MLP([3, 16, 24])

    def forward(self, pos, batch):
        return global_max_pool(self.mlp(pos), batch)

Backbone = as_backbone(Net, "my-net")
"""


def pretrainings(records):
    return sorted(record.job.method for record in records() if record.job.protocol is None)


def test_local_files_are_found_and_helpers_beside_them_are_not_run(write):
    write("methods/my_idea.py", METHOD)
    write("methods/__init__.py", "raise SystemExit")
    write("methods/script.py", "import harness\nraise SystemExit")
    assert discover("method")["my-idea"].summary() == "Spreads the features."
    assert {"script", "point-jepa"} & discover("method").keys() == {"point-jepa"}


def test_a_method_by_its_path(write, quick):
    write("elsewhere/idea.py", METHOD)
    assert set(quick("elsewhere/idea.py")["method"]) == {"idea"}


def test_entry_points(write, quick, tmp_path):
    write("site/lab/__init__.py", "")
    write("site/lab/idea.py", METHOD)
    write("site/lab-1.dist-info/METADATA", "Name: lab\nVersion: 1")
    write("site/lab-1.dist-info/entry_points.txt", "[pointssl_bench.methods]\nlab-idea = lab.idea\ngone = lab.gone")
    sys.path.append(str(tmp_path / "site"))
    assert set(quick("lab-idea")["method"]) == {"lab-idea"}
    assert discover("method")["gone"].summary().startswith("Broken")


@pytest.mark.parametrize("fault", ["import no_such_package", "def broken(:"])
def test_a_broken_plugin_shows_its_own_traceback_and_breaks_no_other(write, quick, records, fault):
    write("methods/bad.py", f"{fault}\n{METHOD}")
    write("methods/good.py", METHOD)
    with pytest.raises(HarnessError, match=r'(?s)bad failed to import.*bad\.py", line 1') as caught:
        quick("bad,good")
    assert "discovery.py" not in str(caught.value) and pretrainings(records) == ["good"]


def test_two_of_one_name_is_an_error(write, quick):
    write("methods/point-jem.py", METHOD)
    with pytest.raises(HarnessError, match=r"Two methods are named point-jem: .*point_jem\.py and .*point-jem\.py"):
        quick("point-jem")


def test_an_edit_reruns_that_methods_jobs_alone_and_is_never_pooled(write, quick, records, tmp_path):
    write("methods/a.py", f"import spread_helper\n{METHOD}")
    write("methods/spread_helper.py", "WEIGHT = 1")
    write("methods/b.py", METHOD)
    quick("a,b")
    write("methods/a.py", f"import spread_helper  # why\n\n{METHOD.replace('Spreads', 'Scatters')}")
    quick("a,b")
    assert pretrainings(records) == ["a", "b"]
    write("methods/spread_helper.py", "WEIGHT = 2")
    quick("a,b")
    write("methods/a.py", METHOD.replace("std", "var"))
    quick("a,b")
    assert pretrainings(records) == ["a", "a", "a", "b"]
    rows = harness.scores(tmp_path / "results", all=True).query(
        "method == 'a' and setting == 'svm' and metric == 'accuracy'"
    )
    assert rows["n"].tolist() == [1, 1, 1] and rows["variant"].nunique() == 3


def test_a_method_brings_a_torch_geometric_backbone_and_the_control_follows(write, quick, tiny, tmp_path, capsys):
    write("methods/mine.py", GEOMETRIC + METHOD.replace('"pointnet"', "Backbone"))
    scores = quick("mine,untrained", "linear-probe,finetune,part-seg", {"finetune.epochs": 1, "part-seg.epochs": 1})
    assert set(scores["backbone"]) == {"my-net"} and set(scores["method"]) == {"mine", "untrained"}
    assert "my-net backbone gives no per-point features" in capsys.readouterr().err
    assert harness.embed(tiny, method="mine", results=tmp_path / "results")["features"].shape == (54, 24)


def test_an_encoder_alone_in_a_file(write, tiny):
    write("methods/plain.py", GEOMETRIC)
    assert set(harness.run("plain", dataset=tiny, preset="demo", seeds=1)["method"]) == {"plain"}


def test_an_encoder_object_is_scored_with_its_weights_and_left_unchanged(tiny, tmp_path, records):
    class Encoder(torch.nn.Linear):
        def forward(self, clouds):
            return super().forward(clouds).relu().amax(1)

    encoder, options = Encoder(3, 32), {"dataset": tiny, "preset": "demo", "seeds": 1, "results": tmp_path / "results"}
    before = encoder.weight.detach().clone()
    for _ in range(2):
        harness.run(protocol="finetune", encoder=encoder, name="mine", settings={"finetune.epochs": 1}, **options)
    assert len(records()) == 2 and encoder.weight.equal(before)
    torch.nn.init.zeros_(encoder.weight)
    scores = harness.run(encoder=encoder, name="mine", **options).query("metric == 'accuracy'")
    assert len(records()) == 4 and np.allclose(scores["value"], 100 / 6)


def test_an_encoder_with_the_wrong_output_is_told_so():
    with pytest.raises(HarnessError, match=r"one row of features a cloud. For 2 clouds it gave \(2, 128, 8\)"):
        harness.as_backbone(torch.nn.Linear(3, 8), "pointwise")


def test_new_method_replaces_nothing(write):
    assert harness.new_method("my-idea") == Path("methods/my_idea.py")
    for name, expected in (
        ("my_idea", "already"),
        ("point-jepa", "already"),
        ("../x", "cannot name"),
        ("A b", "cannot"),
    ):
        with pytest.raises(HarnessError, match=expected):
            harness.new_method(name)


class Dropping(torch.nn.Linear):
    def __init__(self, rate=0.0):
        super().__init__(3, 32)
        self.rate = rate
        torch.nn.init.zeros_(self.weight)

    def forward(self, clouds):
        return torch.nn.functional.dropout(super().forward(clouds).relu().amax(1), self.rate, self.training)


def test_an_encoder_that_differs_only_in_training_is_scored_again(quick, records):
    for rate in (0.0, 0.9):
        torch.manual_seed(0)
        quick("untrained", encoder=Dropping(rate), name="mine")
    assert pretrainings(records).count("mine") == 2


def test_an_encoders_control_is_its_own_network_with_new_weights(quick):
    scores = quick("untrained", encoder=Dropping, name="mine").query("setting == 'standardised'")
    accuracy = scores.groupby("method")["value"].mean()
    assert set(scores["backbone"]) == {"Dropping"} and accuracy["untrained"] > accuracy["mine"] + 10


def test_a_lone_input_and_a_logged_number_are_taken_as_meant(write, quick, tmp_path):
    source = METHOD.replace(
        "return -self.backbone(points).std(0).mean()", "return {'loss': self.backbone(points).mean(), 'n': 2.5}"
    )
    write("methods/loose.py", source + "\n    def inputs(self, clouds):\n        return clouds\n")
    quick("loose")
    assert harness.curves(tmp_path / "results")["n"].tolist() == [2.5]


def test_a_helper_that_is_asked_for_says_why_it_is_one(write, quick):
    write("methods/losses.py", "WEIGHT = 1")
    with pytest.raises(HarnessError, match=r"losses\.py counts as a helper, as it has no subclass of harness\.Method"):
        quick("losses")


def test_a_method_that_exits_fails_alone(write, quick, records):
    write("methods/exits.py", "import sys" + METHOD.replace("return -self", "sys.exit(3)  # "))
    write("methods/good.py", METHOD)
    with pytest.raises(HarnessError, match="failed"):
        quick("exits,good")
    assert {record.job.method for record in records() if record.outcome.scores} == {"good"}


def test_a_setting_may_choose_among_numbers(write):
    source = """
from typing import Literal
from harness import Method, TrainingSettings
class MineSettings(TrainingSettings):
    views: Literal[2, 4] = 2
class Mine(Method):
    @classmethod
    def defaults(cls, preset, backbone):
        return MineSettings()
"""
    write("methods/mine.py", source)
    assert harness.settings_of("mine").set_index("key").loc["views"].tolist() == ["2", "2 or 4."]
