"""The layouts of PointGPT, PCP-MAE and AsymDSD."""

import pytest
import torch

from harness.checkpoints.checkpoint import read_checkpoint
from harness.data import augment
from tests.checkpoints.files import lightning, official, prefixed, saved
from tests.known_answers.cases import Case


def base_model(state):
    return {"base_model": prefixed("module.", state)}


def older_names(state):
    return lightning(
        {k.replace("self_attn", "attn_module").replace(".ffn.", ".ffn_module."): v for k, v in state.items()}
    )


@pytest.mark.parametrize(
    ("name", "wrap", "layout", "changes"),
    [
        ("pointgpt-pretrain", base_model, "PointGPT pretraining", {}),
        ("pointgpt-classifier", base_model, "PointGPT classifier", {}),
        ("pcp-mae-pretrain", base_model, "PCP-MAE pretraining", {}),
        ("pcp-mae-classifier", base_model, "PCP-MAE fine-tuning", {}),
        ("asymdsd-pretrain", lightning, "AsymDSD pretraining", {"groups": 64}),
        ("asymdsd-pretrain", older_names, "AsymDSD pretraining", {"groups": 64}),
        ("asymdsd-classifier", lightning, "AsymDSD classifier", {"pooling": "class-mean-max"}),
    ],
)
def test_they_give_the_recorded_features(tmp_path, name, wrap, layout, changes):
    checkpoint, case = read_checkpoint(saved(tmp_path / "x.pth", wrap(official(name)))), Case(name, torch.float32)
    assert checkpoint.layout == layout and checkpoint.found.provenance.labelled == ("classifier" in name)
    backbone = checkpoint.weights({"groups": 32, "group_size": 16, "random_start": False} | changes).build().eval()
    points = case["global_points"][:, 0] if name == "asymdsd-pretrain" else case["points"]
    if name.startswith("asymdsd"):  # the recorded clouds have z up
        points = augment.normalise(points)[..., [1, 2, 0]]
    with torch.no_grad():
        case.check("eval_features", backbone(points))
