import re
from pathlib import Path

import pytest

import harness
from harness import Backbone, Method
from harness.authoring.checks import Checks
from harness.errors import HarnessError
from harness.execution.pairings import Pairing
from harness.plugins.discovery import discover, find
from harness.training.engine import Engine

GUIDE = (Path(__file__).parents[2] / "docs/adding-a-method.md").read_text(encoding="utf-8")


def failures(name, backbone=None):
    table = harness.check(name, backbone)
    assert set(discover("protocol")) <= set(table["check"])
    assert "runs" in table.set_index("check")["detail"]["few-shot"]
    return table[~table["passed"]].to_dict("records")


@pytest.mark.slow
@pytest.mark.parametrize("name", discover("method"))
def test_every_discovered_method_passes(name):
    assert not failures(name)


@pytest.mark.parametrize("name", sorted(discover("method").keys() - {"untrained"}))
def test_the_short_checks(name, tmp_path):
    plugin = find("method", name)
    pairing = Pairing(plugin, find("backbone", plugin.load(Method).default_backbone).load(Backbone), None)
    checks = Checks(pairing, tmp_path, Engine.choose("cpu")).all()
    passed = {title for title, check in checks if title != "no collapse" and check()}
    drawn = {"exhibits"} if name in ("point-jem", "point-jepa") else set()
    assert passed == {"settings", "finite loss", "gradients", "same seed", "save and load", "resume"} | drawn


@pytest.mark.slow
def test_point_jem_passes_on_the_transformer():
    assert not failures("point-jem", "transformer")


def test_a_new_method_passes(write):
    harness.new_method("my-idea")
    assert not failures("my-idea")


@pytest.mark.slow
def test_the_manuals_plugins(write, tiny):
    """Writes each file that the page shows, and uses it."""
    files = dict(re.findall(r"```python\n# (\w+/\w+\.py)\n(.*?)```", GUIDE, re.DOTALL))
    assert len(files["methods/contrast.py"].splitlines()) < 60
    for name, source in files.items():
        write(name, source)
    assert not failures("contrast")
    scores = harness.run("contrast,untrained", "nearest-neighbour", seeds=1, device="cpu").query("metric == 'accuracy'")
    accuracy = scores.set_index("method")["value"]
    assert accuracy["contrast"] > accuracy["untrained"] + 5
    own = harness.run("graph-contrast", dataset=tiny, pretrain_data=tiny, preset="demo", settings={"epochs": 1})
    assert set(own["backbone"]) == {"graph-net"}


@pytest.mark.parametrize(
    ("check", "body", "advice"),
    [
        ("finite_loss", "return (self.backbone(points).mean() * 0).log()", "not finite"),
        ("finite_loss", "return self.backbone(points).mean(0)", "scalar"),
        ("gradients", "return self.backbone.layers(points).mean()", "No gradient reaches fuse"),
        ("same_seed", "return self.backbone(points * random.random()).sub(random.random()).square().mean()", "torch"),
        (
            "resume",
            "self.n = getattr(self, 'n', 0) + 1; return self.backbone(points).sub(self.n).square().mean()",
            "buffer",
        ),
        ("no_collapse", "return self.backbone(points).var(0).mean()", "collapse"),
    ],
)
def test_a_planted_fault_is_found(write, tmp_path, check, body, advice):
    source = (
        f"import random\nfrom harness import Method\nclass Faulty(Method):\n  def forward(self, points):\n    {body}"
    )
    write("methods/faulty.py", source)
    plugin = find("method", "faulty")
    checks = Checks(
        Pairing(plugin, find("backbone", "transformer" if check == "no_collapse" else "pointnet").load(Backbone), None),
        tmp_path,
        Engine.choose("cpu"),
    )
    with pytest.raises(HarnessError, match=advice):
        getattr(checks, check)()


@pytest.mark.slow
def test_the_manuals_dino_passes_on_its_own_backbone(write):
    reference = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")
    for name, source in re.findall(r"```python\n# (\w+/\w+\.py)\n(.*?)```", GUIDE + reference, re.DOTALL):
        write(name, source)
    assert not failures("dino", "pointnet2")
