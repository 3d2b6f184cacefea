from dataclasses import replace

import numpy as np
import pytest
import torch

import harness
from harness.training.features import extract_features
from tests.execution.test_fair_comparison import save


@pytest.fixture
def embed(quick, tmp_path):
    quick("untrained", backbone="pointnet")
    return lambda shapes: harness.embed(shapes, method="untrained", results=tmp_path / "results", device="cpu")


def test_each_shape_has_one_row(embed, tiny, tmp_path):
    held = np.arange(36) % 6 == 0
    for name, split in {"train": tiny.train[~held], "val": tiny.train[held], "test": tiny.test}.items():
        save(tmp_path / "scans" / name, split, tiny.class_names)
    arrays = embed(tmp_path / "scans")
    assert arrays["split"].tolist() == ["train"] * 30 + ["test"] * 18 + ["val"] * 6
    assert len(arrays["features"]) == len(arrays["labels"]) == len(set(arrays["names"])) == 54
    # A benchmark's validation shapes are among its training shapes.
    assert len(embed(replace(tiny, validation=tiny.train[held]))["features"]) == 54


def test_features_are_never_computed_in_tf32(embed, tiny, monkeypatch):
    def checked(*arguments):
        assert torch.backends.cudnn.conv.fp32_precision != "tf32"
        return extract_features(*arguments)

    monkeypatch.setattr("harness.execution.embedding.extract_features", checked)
    embed(tiny)
