import h5py
import numpy as np
import pytest

from harness.data.catalog import load_dataset
from harness.data.overlap import shared_shapes
from harness.data.splitting import for_validation


def test_modelnet40(shared_data):
    dataset = load_dataset("modelnet40", shared_data / "real")
    assert (dataset.train.points.shape, len(dataset.test)) == ((9840, 1024, 3), 2468)
    assert [each.fact for each in dataset.differences] == ["modelnet40.points=1024", "modelnet40.spacing=uneven"]
    assert dataset.fingerprint == "6dc2df373a582354"  # stored results are matched by it
    assert shared_shapes(dataset.train, dataset.test) == []
    with h5py.File(shared_data / "real" / "modelnet40_ply_hdf5_2048" / "ply_data_test1.h5") as shard:
        np.testing.assert_array_equal(dataset.test.points[2048:], shard["data"])


def test_cars_with_parts(shared_data):
    dataset = load_dataset("shapenetpart", shared_data / "real")
    assert (len(dataset.train), len(dataset.test)) == (118, 40)
    assert np.unique(dataset.train.parts).tolist() == [8, 9, 10, 11]
    assert "shapenetpart has training shapes in 1 of 16 classes" in map(str, dataset.differences)
    validation = for_validation(dataset)
    assert (len(validation.train), len(validation.test)) == (100, 18)


def test_fingerprints_stay_as_stored_results_know_them(shared_data):
    found = [load_dataset(sample, None, "z").fingerprint for sample in sorted((shared_data / "samples").iterdir())]
    assert found == ["cf07c3c89b53bed0", "14bd6410de675ba2", "f589ba4d6f9bf5a1", "7b6fd81bbfbe61c6"]


@pytest.mark.parametrize(
    ("sample", "benchmark_name", "shapes", "flat_class"),
    [
        ("modelnet40_normal_resampled", "modelnet40", (6, 3), None),
        ("shapenetcore_partanno_segmentation_benchmark_v0_normal", "shapenetpart", (2, 2), "Skateboard"),
        ("shapenetpart_pts_seg", "shapenetpart", (16, 0), "Airplane"),
        ("meshes", None, (9, 3), "bed"),
    ],
)
def test_each_sample_loads_with_y_up(shared_data, sample, benchmark_name, shapes, flat_class):
    dataset = load_dataset(shared_data / "samples" / sample, None, up_axis="z")
    assert (dataset.benchmark, (len(dataset.train), len(dataset.test))) == (benchmark_name, shapes)
    np.testing.assert_allclose(np.linalg.norm(dataset.train.points, axis=2).max(axis=1), 1, atol=1e-5)
    assert not any(each.key.endswith(".spacing") for each in dataset.differences)
    if flat_class:
        flat = dataset.train.points[dataset.train.labels == dataset.class_names.index(flat_class)]
        assert flat.std(axis=1).mean(axis=0).argmin() == 1
