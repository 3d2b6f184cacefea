from functools import partial

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import harness
from harness import HarnessError
from harness.cli import app
from harness.data.demo import demo_dataset
from tests.checkpoints.files import lightning, saved, tiny

embed = partial(harness.embed, settings={"backbone.points": 128}, device="cpu")


def test_the_command_writes_features_that_load_without_pickle(tmp_path, checkpoint):
    out, demo = tmp_path / "new" / "features.npz", demo_dataset("demo-objects")
    options = ["--dataset", "demo-objects", "--set", "backbone.points=32", "--out", str(out)]
    CliRunner().invoke(app, ["embed", "--checkpoint", str(checkpoint), *options], catch_exceptions=False)
    arrays = dict(np.load(out, allow_pickle=False))
    assert arrays["features"].shape == (len(demo.train) + len(demo.test), 128)
    assert arrays["labels"][arrays["split"] == "test"].tolist() == demo.test.labels.tolist()
    assert tuple(arrays["class_names"]) == demo.class_names
    assert list(out.parent.iterdir()) == [out]


def test_rows_are_the_backbones_features_in_order(checkpoint, shapes):
    clouds = torch.tensor(np.concatenate([shapes.train.points, shapes.test.points]))
    expected = harness.load_backbone(checkpoint, points=128)(clouds).detach().numpy()
    np.testing.assert_allclose(embed(shapes, checkpoint=checkpoint)["features"], expected, atol=1e-5)


def test_arrays_and_folders_without_labels(tmp_path, checkpoint):
    clouds = np.random.default_rng(0).normal(size=(3, 128, 3))
    (tmp_path / "clouds").mkdir()
    for index, cloud in enumerate(clouds):
        np.save(tmp_path / "clouds" / f"{index}.npy", cloud)
    from_array, from_folder = (embed(source, checkpoint=checkpoint) for source in (clouds, tmp_path / "clouds"))
    assert "labels" not in from_array and from_array["split"].tolist() == ["train"] * 3
    np.testing.assert_allclose(from_array["features"], from_folder["features"], atol=1e-5)


def test_the_seed_fixes_the_draws(tmp_path, shapes):
    checkpoint = saved(tmp_path / "x.ckpt", lightning(tiny("transformer")[1]))
    first, again, other = (
        embed(shapes, checkpoint=checkpoint, settings={"backbone.points": 64}, seed=seed)["features"]
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_pretrained_method_is_found_among_the_results(tmp_path, shapes):
    stored = partial(embed, shapes, method="untrained", results=tmp_path)
    with pytest.raises(HarnessError, match="It has: none"):
        stored()
    pretrain = partial(harness.run, "untrained", dataset=shapes, pretrain_data=shapes, preset="demo", results=tmp_path)
    pretrain(backbone="pointnet,dgcnn")
    pretrain(backbone="dgcnn", settings={"backbone.trunk": "segmentation"})
    with pytest.raises(HarnessError, match=r"has 2 pretrainings(.|\n)*\.safetensors  dgcnn, demo preset"):
        stored()
    assert stored(backbone="dgcnn")["features"].shape == (24, 2 * 64)  # the segmentation trunk would give 64
    pretrain(backbone="pointnet", settings={"backbone.width": 8})
    with pytest.raises(HarnessError, match=r"backbone\.width=8"):
        stored(backbone="pointnet")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "untrained"}, "in one way"),
        ({"checkpoint": None}, "in one way"),
        ({"preset": "paper"}, "Leave them out"),
        ({"settings": {"epochs": 1}}, "backbone.KEY"),
        ({"settings": {"backbone.heads": 1}}, "Unknown setting"),
        ({"out": "released.ckpt"}, r"ends in \.npz"),
        ({"out": "released.ckpt/x.npz"}, "Cannot write"),
        ({"seed": -1}, "--seed"),
    ],
)
def test_bad_options_get_one_line(monkeypatch, checkpoint, shapes, options, words):
    monkeypatch.chdir(checkpoint.parent)
    with pytest.raises(HarnessError, match=words):
        embed(shapes, **{"checkpoint": checkpoint} | options)
