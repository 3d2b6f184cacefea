from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.data.dataset import Split
from harness.data.demo import demo_dataset
from harness.data.in_memory import from_arrays
from harness.data.overlap import shared_shapes, without
from harness.data.shapes import TO_Y_UP

DEMO = demo_dataset("demo-objects")
SAVED_AS = {
    "float64": lambda cloud: cloud,
    "float16": lambda cloud: cloud.astype(np.float16),
    "text": lambda cloud: np.char.mod("%.6g", cloud).astype(float),
    "repeated": lambda cloud: np.concatenate([cloud, cloud[:100]]),
    "zero-padded": lambda cloud: np.pad(cloud, ((0, 100), (0, 0))),
}


def meshes():
    ring = trimesh.creation.annulus(0.5, 1, 0.7).apply_scale([1, 1.5, 1])
    return [trimesh.creation.box([1, 2, 3]), trimesh.creation.box([1, 2, 4]), trimesh.creation.cone(1, 3), ring]


def sampled(count, seed):
    return [trimesh.sample.sample_surface(mesh, count, seed=seed)[0] for mesh in meshes()]


@pytest.mark.parametrize("form", SAVED_AS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), up=st.sampled_from(list(TO_Y_UP)), scale=st.sampled_from([0.01, 1, 300]))
def test_a_copy_is_found_however_it_was_saved_and_read(form, seed, up, scale):
    random, train = np.random.default_rng(seed), DEMO.train[::6]
    rows = random.choice(len(train), 4, replace=False).tolist()
    clouds = [(random.permutation(train.points[row]).astype(float) + 0.3) * scale for row in rows]
    copies = from_arrays([*map(SAVED_AS[form], clouds), *DEMO.test.points[:3]], up_axis=up).train
    assert shared_shapes(train, copies) == sorted(zip(rows, range(4), strict=True))


def test_every_one_of_many_copies_is_found():
    assert shared_shapes(DEMO.train[np.array([0, *[1] * 12])], DEMO.train[1:3]) == [(row, 0) for row in range(1, 13)]


@pytest.mark.parametrize("name", ["demo-objects", "demo-scans-hard", "demo-parts"])
def test_distinct_demo_shapes_raise_no_alarm(name):
    dataset = demo_dataset(name)
    assert shared_shapes(dataset.train, dataset.test) == []


def test_distinct_shapes_on_one_grid_raise_no_alarm():
    grid = np.argwhere(np.ones((22, 22, 22)))
    first, second = (from_arrays([np.random.default_rng(seed).permutation(grid)[:8192]]).train for seed in range(2))
    assert shared_shapes(first, second) == []


@pytest.mark.parametrize(("points", "kept"), [(2048, 1024), (30_000, 30_000)])
def test_a_thinned_copy_is_found(points, kept):
    clouds = sampled(points, 0)
    copies = from_arrays([cloud[::-1][:kept] for cloud in clouds], up_axis="z").train
    assert shared_shapes(from_arrays(clouds).train, copies) == [(row, row) for row in range(4)]


def test_two_samplings_of_a_mesh_count_if_their_files_have_one_name():
    first, second = from_arrays(sampled(8192, 0)).train, from_arrays(sampled(1024, 1), up_axis="z").train

    def pairs(first_names, second_names, order="abcd"):
        names = np.array([first_names.format(stem) for stem in "abcd"]), np.array([*map(second_names.format, order)])
        return shared_shapes(replace(first, names=names[0]), replace(second, names=names[1]))

    assert shared_shapes(first, second) == []
    assert pairs("{}.off", "pcd/test/{}.pcd") == [(row, row) for row in range(4)]
    assert pairs("{}.off", "pcd/test/{}.pcd", "badc") == pairs("train/{}.off", "test/{}.off") == []
    assert pairs("intact/{}.off", "dented/{}.off") == []


def test_empty_and_degenerate_splits():
    dots = Split(np.zeros((2, 5, 3), np.float32))
    assert shared_shapes(DEMO.train[:0], DEMO.test) == shared_shapes(dots, DEMO.test[:5]) == []


def test_dropping_rows_changes_the_fingerprint():
    assert without(DEMO, []) is DEMO
    assert len({without(DEMO, rows).fingerprint for rows in ([], [0], [1], [0, 1], [1, 0, 0])}) == 4
    np.testing.assert_array_equal(without(DEMO, [0, 1]).train.points, DEMO.train.points[2:])
