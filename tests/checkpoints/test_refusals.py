import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import HarnessError, load_backbone
from harness.backbones.weights import Weights
from harness.checkpoints.checkpoint import read_checkpoint
from tests.checkpoints.files import layers, prefixed, saved, tiny, without


def refusal(path, **settings):
    with pytest.raises(HarnessError) as caught:
        load_backbone(path, **settings)
    message = str(caught.value)
    assert message.isprintable() and str(path) in message
    return message


@pytest.fixture
def state():
    return tiny("dgcnn")[1]


@given(network=st.sampled_from(["dgcnn", "dgcnn-segmentation", "pointnet", "transformer"]), data=st.data())
def test_any_missing_tensor_is_named(tmp_path_factory, network, data):
    state = tiny(network)[1]
    lost = data.draw(st.sampled_from([key for key in state if "num_batches" not in key]))
    message = refusal(saved(tmp_path_factory.mktemp("missing") / "x.pth", without(state, lost)))
    # The first block says whether there is a qkv bias, so without its own the next block's is the stray.
    assert lost.replace("0.attn.qkv.bias", "1.attn.qkv.bias") in message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"attention.weight": torch.ones(2)}, "Unknown: attention.weight"),
        ({"conv2.0.bias": torch.ones(16)}, "Unknown: conv2.0.bias"),
        ({"evil\n\x1b[2J": torch.ones(2)}, r"Unknown: evil\n\x1b[2J"),
        ({"conv2.1.weight": torch.zeros(16)}, "conv2.1.weight and bn2.weight"),
        ({"conv1.0.weight": torch.ones(16, 12, 1, 1)}, "conv1.0.weight is (16, 12, 1, 1) for (16, 6)"),
        ({"conv3.0.weight": torch.ones(32, 32, 3, 3)}, "conv3.0.weight is (32, 32, 3, 3)"),
        ({"bn1.bias": torch.ones(16, dtype=torch.int8)}, "real numbers: bn1.bias"),
        (
            {"bn1.bias": torch.full((16,), torch.nan)},
            "NaN or infinite values, so try an earlier epoch's file: bn1.bias",
        ),
        ({"bn1.running_var": torch.full((16,), torch.inf)}, "bn1.running_var"),
        ({"conv5.0.weight": torch.ones(1).expand(10**9, 128)}, "over the limit"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(tmp_path, state, changes, words):
    assert words in refusal(saved(tmp_path / "x.pth", state | changes))


def test_nan_statistics_are_reset_and_named(tmp_path, state):
    for name in ("running_mean", "running_var"):
        state[f"bn2.{name}"][3] = torch.nan
        state[f"conv2.1.{name}"] = state[f"bn2.{name}"]
    path = saved(tmp_path / "x.pth", state)
    assert "reset: bn2.running_mean, bn2.running_var" in read_checkpoint(path).differences()[-1].text
    with pytest.warns(UserWarning, match="were reset"):
        norm = load_backbone(path).edges[1].first.norm
    assert norm.running_mean.eq(0).all() and norm.running_var.eq(1).all()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (prefixed("module.", layers("transformer_q.reduce_dim", "transformer_q.norm")), "Point-BERT"),
        (prefixed("module.", layers("feat.conv1", "feat.bn1", "feat.stn.fc1", "folding1.0")), "T-Nets"),
        (prefixed("module.", layers("conv1.0", "bn1", "conv6.0", "conv9")), "S3DIS"),
        (layers("transform_net.bn5", "conv1.0", "conv11"), "OcCo's part segmentation"),
        (layers("conv1", "bn1", "layer1.0.conv1", "fc"), "none of the layouts"),
    ],
)
def test_other_networks_are_refused_with_the_reason(tmp_path, keys, words):
    assert words in refusal(saved(tmp_path / "x.pth", keys))


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (torch.ones(3), "holds a Tensor"),
        ([1, 2], "holds a list"),
        ({"net": {"a": torch.ones(1)}}, "Its entries: net"),
        (torch.nn.Linear(2, 2), "Python object (torch.nn.modules.linear.Linear)"),
        ({"model": torch.nn.Linear(2, 2)}, "Python object (torch.nn.modules.linear.Linear)"),
    ],
)
def test_other_contents_are_refused(tmp_path, contents, words):
    assert words in refusal(saved(tmp_path / "x.pth", contents))


@pytest.mark.parametrize("form", ["zip", "legacy", "pickle"])
@pytest.mark.parametrize("protocol", [2, 5])
def test_code_in_a_file_never_runs(tmp_path, state, form, protocol):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path, contents = tmp_path / "x.pth", {"extra": Payload(), "state_dict": state}
    if form == "pickle":
        path.write_bytes(pickle.dumps(contents, protocol))
    else:
        saved(path, contents, pickle_protocol=protocol, _use_new_zipfile_serialization=form == "zip")
    assert "could run code" in refusal(path)
    assert not (tmp_path / "ran").exists()


@given(form=st.sampled_from(["zip", "legacy", "safetensors"]), share=st.floats(0, 0.999))
def test_a_truncated_file_gets_one_line(tmp_path_factory, form, share):
    (backbone, state), path = tiny("pointnet"), tmp_path_factory.mktemp("cut") / f"x.{form}"
    if form == "safetensors":
        Weights.of(backbone).save(path)
    else:
        saved(path, state, _use_new_zipfile_serialization=form == "zip")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert "again" in refusal(path)


def test_a_flipped_bit_in_our_own_weights_is_noticed(tmp_path):
    Weights.of(tiny("pointnet")[0]).save(path := tmp_path / "x.safetensors")
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    assert "damaged" in refusal(path)


def test_what_is_no_checkpoint(tmp_path):
    (tmp_path / "page.ckpt").write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    assert "damaged, or is not" in refusal(tmp_path / "page.ckpt")
    assert "not a file" in refusal(tmp_path / "absent.ckpt")
    assert "is a folder" in refusal(tmp_path)


@pytest.mark.parametrize("change", [{"width": 32}, {"trunk": "segmentation"}])
def test_a_setting_cannot_change_the_shapes(tmp_path, state, change):
    assert "would change the shapes" in refusal(saved(tmp_path / "x.pth", state), **change)


def test_a_width_that_six_heads_do_not_divide_needs_the_heads(tmp_path):
    path = saved(tmp_path / "x.pth", tiny("transformer", width=16)[1])
    assert "multiple of heads (6)" in refusal(path)
    assert load_backbone(path, heads=2).settings.heads == 2
