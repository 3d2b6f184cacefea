import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.data import augment
from harness.data.catalog import BENCHMARKS, DEMO_DATASETS
from harness.data.demo import demo_dataset


@pytest.mark.parametrize("name", DEMO_DATASETS)
def test_demo_datasets_are_repeatable_normalised_and_under_their_own_names(name):
    dataset = demo_dataset(name)
    assert name not in BENCHMARKS and dataset.fingerprint == demo_dataset(name).fingerprint
    np.testing.assert_allclose(np.linalg.norm(dataset.train.points, axis=2).max(1), 1, rtol=1e-5)
    assert not {cloud.tobytes() for cloud in dataset.train.points} & {cloud.tobytes() for cloud in dataset.test.points}


def test_every_point_has_a_part_of_its_own_category():
    dataset = demo_dataset("demo-parts")
    for category, own in enumerate(dataset.category_parts):
        assert set(np.unique(dataset.train.parts[dataset.train.labels == category])) == set(own)


@given(st.integers(1, 50), st.integers(1, 120))
def test_random_samples_repeat_no_point_before_they_must(size, count):
    index = augment.random_indices(torch.zeros(2, size, 3), count)
    assert index.shape == (2, count) and len(index[0].unique()) == min(size, count)


def test_rotation_keeps_heights_and_distances():
    points = torch.randn(4, 9, 3)
    turned = augment.rotate_about_up(points)
    torch.testing.assert_close(turned[..., 1], points[..., 1])
    torch.testing.assert_close(turned.norm(dim=2), points.norm(dim=2))
    assert not torch.allclose(turned, points)
