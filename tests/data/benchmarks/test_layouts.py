import numpy as np
import pytest

from harness.data.catalog import load_dataset
from harness.errors import HarnessError, MissingDataError
from tests.data import builders
from tests.data.builders import LAYOUTS, build, cloud, clouds, unit_sphere, write_h5


def load(root, layout):
    return load_dataset(build(root, layout)[0], root)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "scanobjectnn"])
def test_a_layout_is_found_by_name_and_by_path_and_left_untouched(tmp_path, layout):
    name, folder = build(tmp_path, layout)
    before = sorted(tmp_path.rglob("*"))
    by_name, by_path = load_dataset(name, tmp_path), load_dataset(folder, None)
    assert (by_name.name, by_name.benchmark, len(by_name.train), len(by_name.test)) == (name, name, 4, 2)
    assert (by_path.benchmark, by_path.fingerprint) == (name, by_name.fingerprint)
    assert (by_name.train.points.dtype, by_name.train.labels.dtype) == (np.float32, np.int64)
    assert any("has 4 training and 2 test shapes, not" in phrase.text for phrase in by_name.differences)
    assert sorted(tmp_path.rglob("*")) == before


def test_hdf5_keeps_its_coordinates_and_order(tmp_path):
    dataset = load(tmp_path, "modelnet-hdf5")
    np.testing.assert_array_equal(dataset.train.points, clouds(4))
    assert [dataset.class_names[label] for label in dataset.test.labels] == ["chair", "flower_pot"]
    assert "modelnet40 has 32 points a shape, not 2,048" in map(str, dataset.differences)
    assert dataset.train.sizes is None


def test_a_copy_of_the_official_size_has_no_differences(tmp_path):
    for split, count in (("training", 2309), ("test", 581)):
        points = np.random.default_rng(count).integers(0, 99, (count, 2048, 3), np.uint8)
        write_h5(tmp_path / "main_split" / f"{split}_objectdataset.h5", data=points, label=np.arange(count) % 15)
    assert load_dataset("scanobjectnn-obj-bg", tmp_path).differences == ()


@pytest.mark.parametrize("layout", ["modelnet-text", "modelnet-dat"])
def test_resampled_modelnet_is_normalised_in_list_order(tmp_path, layout):
    dataset = load(tmp_path, layout)
    np.testing.assert_allclose(dataset.train.points[1], unit_sphere(cloud(1, columns=6)), atol=1e-5)
    assert dataset.train.labels.tolist() == [8, 15, 8, 15]
    assert dataset.differences[0].fact == "modelnet40.release=normal_resampled"


def test_modelnet_meshes_are_turned_from_z_up(tmp_path):
    extents = np.ptp(load(tmp_path, "modelnet-off").train.points[0], axis=0)
    np.testing.assert_allclose(extents / extents[0], [1, 30, 2], rtol=0.01)


def test_the_hdf5_release_is_preferred(tmp_path):
    build(tmp_path, "modelnet-text")
    np.testing.assert_array_equal(load(tmp_path, "modelnet-hdf5").train.points, clouds(4))


def test_own_meshes_with_modelnet_class_names_are_not_modelnet(tmp_path):
    builders.modelnet_off(tmp_path / "furniture")
    assert load_dataset(tmp_path / "furniture", None).benchmark is None


def test_modelnet10_does_not_pass_for_modelnet40(tmp_path):
    builders.modelnet_hdf5(tmp_path / "modelnet10_ply_hdf5_2048")
    (tmp_path / "modelnet10_ply_hdf5_2048" / "shape_names.txt").write_text("bathtub\nbed\n")
    with pytest.raises(MissingDataError):
        load_dataset("modelnet40", tmp_path)


@pytest.mark.parametrize(("variant", "file_label"), [("obj-bg", 0), ("pb-t50-rs", 1), ("obj-only", 2)])
def test_each_scanobjectnn_variant_reads_its_own_files(tmp_path, variant, file_label):
    build(tmp_path, "scanobjectnn")
    dataset = load_dataset(f"scanobjectnn-{variant}", tmp_path)
    assert {*dataset.train.labels, *dataset.test.labels} == {file_label}


def test_scanobjectnn_as_crosspoint_renames_it(tmp_path):
    for seed, split in enumerate(("train", "test")):
        write_h5(
            tmp_path / "ScanObjectNN" / "main_split" / f"{split}.h5", data=clouds(3, seed=5 * seed), label=[0, 1, 2]
        )
    assert load_dataset(tmp_path / "ScanObjectNN", None).name == "scanobjectnn-obj-bg"


def test_a_path_with_several_benchmarks_asks_for_a_name(tmp_path):
    with pytest.raises(HarnessError, match=r"scanobjectnn-obj-only.*--data"):
        load_dataset(build(tmp_path, "scanobjectnn")[1], None)


@pytest.mark.parametrize("layout", ["shapenetpart-hdf5", "shapenetpart-text", "shapenetpart-pts"])
def test_shapenetpart_has_global_part_ids(tmp_path, layout):
    dataset = load(tmp_path, layout)
    assert (len(dataset.category_parts), dataset.category_parts[3], dataset.category_parts[15]) == (
        16,
        (8, 9, 10, 11),
        (47, 48, 49),
    )
    assert dataset.test.labels.tolist() == [3, 15]
    assert [set(parts) for parts in dataset.test.parts] == [{8, 9, 10}, {47, 48, 49}]


def test_short_clouds_are_filled_by_repeating_points_with_their_parts(tmp_path):
    train = load(tmp_path, "shapenetpart-text").train
    assert (train.sizes.tolist(), train.points.shape[1]) == ([32, 34, 33, 35], 37)
    np.testing.assert_array_equal(train.points[0, 32:], train.points[0, :5])
    np.testing.assert_array_equal(train.parts[0, 32:], train.parts[0, :5])


def test_parts_of_another_category_are_refused(tmp_path):
    _, folder = build(tmp_path, "shapenetpart-pts")
    (folder / builders.CAR / "points_label" / "model0.seg").write_text("9\n" * 32)
    with pytest.raises(HarnessError, match=r"model0\.pts: has part labels outside"):
        load_dataset(folder, None)


@pytest.mark.parametrize("layout", ["shapenet55-npy", "shapenet55-npz"])
def test_shapenet55_is_labelled_by_sorted_synset(tmp_path, layout):
    dataset = load(tmp_path, layout)
    assert dataset.train.labels.tolist() == [1, 0, 1, 0]
    np.testing.assert_allclose(dataset.test.points[0], unit_sphere(cloud(4)), atol=1e-6)


def test_shapenet55_as_point_bert_keeps_it(tmp_path):
    builders.shapenet55_npy(tmp_path / "ShapeNet55-34", lists="ShapeNet-55")
    assert len(load_dataset(tmp_path / "ShapeNet55-34" / "shapenet_pc", None).train) == 4


def test_shapenet55_without_its_lists_says_how_to_get_them(tmp_path):
    builders.shapenet55_npy(tmp_path / "ShapeNet55", lists=None)
    with pytest.raises(MissingDataError, match="data fetch shapenet55"):
        load_dataset("shapenet55", tmp_path)


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("modelnet-hdf5", "ply_data_train1.h5"),
        ("modelnet-text", "chair/chair_0002.txt"),
        ("modelnet-dat", "modelnet40_test_8192pts_fps.dat"),
        ("modelnet-off", "chair/train/chair_0002.off"),
        ("shapenetpart-text", "train_test_split/shuffled_val_file_list.json"),
        ("shapenet55-npy", f"shapenet_pc/{builders.CAR}-model-1.npy"),
        ("shapenet55-npz", "shapenet_test.npz"),
    ],
)
def test_a_truncated_file_is_named(tmp_path, layout, file):
    name, folder = build(tmp_path, layout)
    (folder / file).write_bytes((folder / file).read_bytes()[:-30])
    with pytest.raises(HarnessError, match=file):
        load_dataset(name, tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": clouds(2)}, "no array named label"),
        ({"data": clouds(2), "label": [1]}, "differ in length"),
        ({"data": clouds(2), "label": [1, 40]}, r"test0.h5\[1\]: has label 40"),
        ({"data": clouds(2) * np.nan, "label": [1, 2]}, r"test0.h5\[0\]: has a NaN"),
    ],
)
def test_a_wrong_shard_is_refused(tmp_path, arrays, message):
    _, folder = build(tmp_path, "modelnet-hdf5")
    write_h5(folder / "ply_data_test0.h5", **arrays)
    with pytest.raises(HarnessError, match=message):
        load_dataset(folder, None)


def test_shapenetpart_parts_follow_their_shuffled_points(tmp_path):
    name, folder = build(tmp_path, "shapenetpart-text")
    train = load_dataset(name, tmp_path).train
    rows = np.loadtxt(folder / train.names[0])
    order = np.linalg.norm(train.points[0][:, None] - unit_sphere(rows), axis=2).argmin(axis=1)
    assert sorted(order[: len(rows)]) == list(range(len(rows))) != order[: len(rows)].tolist()
    np.testing.assert_array_equal(train.parts[0], rows[order, -1])
