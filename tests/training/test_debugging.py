"""What a pretraining says when it goes wrong."""

import pytest

from harness.errors import HarnessError

METHOD = """
import torch
from harness import Method, TrainingSettings

class Mine(Method):
    default_backbone = "pointnet"
    steps = 0

    @classmethod
    def defaults(cls, preset, backbone):
        return TrainingSettings(batch_size=4, weight_decay=0)

    def after_step(self, step, steps):
        self.steps = step + 1

    def forward(self, points):
        size = self.backbone(points).square().mean()
        return RESULT
"""


@pytest.fixture
def run(quick, tmp_path):
    def call(result, **options):
        (tmp_path / "mine.py").write_text(METHOD.replace("RESULT", result))
        quick(str(tmp_path / "mine.py"), **options)

    return call


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("size / 0", "loss was not finite at step 1. Look for a log"),
        (
            "{'loss': size + (t := torch.tensor(3.0 - self.steps).log()), 'size': size, 'log': t}",
            "log was not finite at step 4. Look",
        ),
        ("size * (1 if self.steps < 10 else torch.nan)", "loss was not finite at step 11. Try a lower lr"),
    ],
)
def test_a_loss_that_is_not_finite_names_its_step_and_term(run, result, words):
    with pytest.raises(HarnessError, match=words):
        run(result, settings={"epochs": 2})


def test_collapse_is_measured_against_a_reading_before_the_first_epoch(run, capsys):
    run("size", settings={"epochs": 10, "lr": 0.1})
    output = capsys.readouterr().err
    assert output.index("epoch 0: feature spread") < output.index("the features have collapsed")


def test_an_error_starts_with_the_plugins_own_frames(run, capsys):
    with pytest.raises(HarnessError, match=r"RuntimeError: .* \(mine.py, line 18\)"):
        run("size.view(7)")
    assert "mine.py" in capsys.readouterr().err.partition("Traceback")[2].splitlines()[1]
