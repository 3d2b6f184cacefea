from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data import dataset as datasets
from harness.data.catalog import load_dataset
from harness.data.demo import demo_dataset
from harness.data.in_memory import from_arrays
from harness.data.overlap import shared_shapes
from harness.data.splitting import for_validation, held_out
from harness.errors import UnsupportedError
from tests.data.builders import build, clouds


@given(sizes=st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_each_class_gives_a_fifth_whatever_the_order(sizes):
    classes = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    keys = [f"{name}/{index}" for index, name in enumerate(classes)]
    is_test = held_out(classes, keys)
    assert held_out(classes[::-1], keys[::-1]) == is_test[::-1]
    for label, size in enumerate(sizes):
        count = sum(chosen for name, chosen in zip(classes, is_test, strict=True) if name == str(label))
        assert count == (0 if size == 1 else max(1, round(size / 5)))


def test_the_hold_out_is_fixed_disjoint_and_large_enough_for_few_shot():
    dataset = demo_dataset("demo-objects")
    validation = for_validation(dataset)
    assert (set(np.bincount(validation.train.labels)), set(np.bincount(validation.test.labels))) == ({30}, {20})
    assert shared_shapes(validation.train, validation.test) == shared_shapes(dataset.test, validation.test) == []
    assert validation.name == dataset.name
    assert dataset.fingerprint != validation.fingerprint == for_validation(dataset).fingerprint
    assert for_validation(replace(dataset, train=dataset.train[::2])).fingerprint != validation.fingerprint


def test_a_shape_saved_twice_is_not_on_both_sides():
    validation = for_validation(from_arrays([*clouds(10), *clouds(10)], [0, 1] * 10, clouds(2, seed=50), [0, 1]))
    assert len(validation.train) < 16
    assert shared_shapes(validation.train, validation.test) == []


@pytest.mark.parametrize("arguments", [(clouds(9),), (clouds(2), [0, 1], clouds(2, seed=5), [0, 1])])
def test_no_validation_without_labels_or_shapes_to_spare(arguments):
    with pytest.raises(UnsupportedError, match="validation"):
        for_validation(from_arrays(*arguments))


@pytest.mark.parametrize("layout", ["shapenetpart-text", "shapenetpart-hdf5"])
def test_shapenetpart_validates_on_its_own_list(tmp_path, layout):
    dataset = load_dataset(build(tmp_path, layout)[0], tmp_path)
    validation = for_validation(dataset)
    assert validation.test.names.tolist() == dataset.validation.names.tolist()
    assert sorted([*validation.train.names, *validation.test.names]) == sorted(dataset.train.names)


def test_a_large_memory_map_stays_on_disk(monkeypatch):
    dataset = from_arrays(clouds(20), [0, 1] * 10)
    copied = for_validation(dataset)
    monkeypatch.setattr(datasets, "MOST_BYTES_TO_COPY", 0)
    mapped = for_validation(dataset)
    assert (type(mapped.train.points), mapped.fingerprint) == (datasets.Rows, copied.fingerprint)
    for index in (3, np.s_[:], np.s_[1::2, :5], np.s_[2, :5], np.s_[..., 0], np.array([4, 0])):
        np.testing.assert_array_equal(mapped.train.points[index], copied.train.points[index])
