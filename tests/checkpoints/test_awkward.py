"""Checkpoints as their sources save them, with generated weights."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import HarnessError, load_backbone
from harness.checkpoints.checkpoint import read_checkpoint
from harness.checkpoints.reading import read_foreign
from tests.checkpoints.files import layers, prefixed, saved, strl, tiny

FOLDER = Path(__file__).with_name("awkward")


@pytest.mark.parametrize(
    ("name", "layout", "labelled"),
    [
        ("crosspoint_finetuned_segmenter.t7", "CrossPoint part segmentation", True),
        ("mae_part_seg.pth", "Point-MAE part segmentation", True),
        ("mae_compiled.pth", "Point-MAE pretraining", False),
        ("strl_training.ckpt", "STRL pretraining", False),
    ],
)
def test_each_loads_as_what_it_is(name, layout, labelled):
    checkpoint = read_checkpoint(FOLDER / name)
    assert (checkpoint.layout, checkpoint.found.provenance.labelled) == (layout, labelled)
    assert load_backbone(FOLDER / name)(torch.randn(2, 256, 3)).isfinite().all()


def test_a_fine_tuned_classifier_that_kept_its_projector_saw_labels(tmp_path):
    state = tiny("dgcnn")[1] | layers("inv_head.0", "linear1", "linear3", "bn6")
    assert read_checkpoint(saved(tmp_path / "x.t7", state)).found.provenance.labelled


def test_strl_has_its_own_neighbours_and_points(tmp_path):
    found = load_backbone(FOLDER / "strl_training.ckpt").settings
    assert (found.k, found.points) == (40, 2048)
    halved = load_backbone(saved(tmp_path / "x.ckpt", strl(tiny("dgcnn-segmentation")[1]) | {"hparams": {}})).settings
    assert (halved.k, halved.points) == (20, 1024)  # part segmentation doubles them


def test_stored_settings_win_or_are_refused_by_name(tmp_path):
    with pytest.raises(HarnessError, match=r"ball query \(tokenizer_group_radius\) and positions added only once"):
        load_backbone(path := FOLDER / "jepa_with_hyper_parameters.ckpt")
    contents = torch.load(path)
    contents["hyper_parameters"] |= {"tokenizer_group_radius": None, "encoder_add_pos_at_every_layer": True}
    found = load_backbone(saved(tmp_path / "x.ckpt", contents), group_size=8).settings
    assert (found.heads, found.groups, found.group_size) == (2, 128, 8)


@pytest.mark.parametrize("prefix", ["module._orig_mod.", "_orig_mod.module."])
def test_wrappers_in_either_order(tmp_path, prefix):
    state = tiny("pointnet")[1]
    assert read_foreign(saved(tmp_path / "x.pth", prefixed(prefix, state)))[0].keys() == state.keys()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    protocol=st.integers(1, 5),
    is_zip=st.booleans(),
    kind=st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64]),
    start=st.integers(0, 4),
)
def test_every_format_gives_the_tensors_that_were_saved(tmp_path_factory, protocol, is_zip, kind, start):
    whole = torch.arange(24).reshape(4, 6).to(kind)
    state = torch.nn.BatchNorm1d(2).state_dict(keep_vars=True)
    state |= {"view": whole[start:, ::2], "turned": whole.T, "empty": torch.empty(0)}
    extras = {"args": Namespace(k=7, out=Path("logs")), "scores": [np.ones(3), np.float32(1), {2}, torch.device("cpu")]}
    path = tmp_path_factory.mktemp("formats") / "x.pth"
    saved(path, {"model": state, **extras}, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    tensors, stored = read_foreign(path)
    torch.testing.assert_close(tensors, state, rtol=0, atol=0)
    assert stored["k"] == 7
