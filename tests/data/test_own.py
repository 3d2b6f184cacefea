import numpy as np
import pytest

from harness.data import parallel
from harness.data.catalog import load_dataset
from harness.data.splitting import for_validation
from harness.errors import HarnessError
from tests.data.builders import cloud, in_order, new, unit_sphere, write_cloud, write_folder

SHAPES = [(name, split, index) for name in ("mug", "cup") for split in ("train", "test") for index in range(2)]


def load(folder, **options):
    return load_dataset(folder, None, **options)


def labelled_folder(folder, pattern="{name}/{split}/{index}.npy"):
    return write_folder(folder, *(pattern.format(name=name, split=split, index=index) for name, split, index in SHAPES))


@pytest.mark.parametrize(
    "pattern", ["{name}/{split}/{index}.npy", "{split}/{name}/{index}.XYZ", "{split}/{name}/day/{index}.ply"]
)
def test_split_folders(tmp_path, pattern):
    folder = labelled_folder(tmp_path / "scans", pattern)
    for litter in (".DS_Store", "__MACOSX/a.npy", "train/._0.npy", "README.txt", "classes.csv", "mug/Thumbs.db"):
        new(folder / litter).write_text("litter")
    dataset = load(folder)
    assert (dataset.name, dataset.benchmark, dataset.class_names, dataset.differences) == (
        "scans",
        None,
        ("cup", "mug"),
        (),
    )
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(in_order(dataset.train.points[2]), in_order(unit_sphere(cloud(0))), atol=1e-6)


def test_class_folders_get_a_stratified_split(tmp_path):
    dataset = load(write_folder(tmp_path, *(f"a/{i}.npy" for i in range(10)), *(f"b/{i}.npy" for i in range(5))))
    assert (np.bincount(dataset.train.labels).tolist(), np.bincount(dataset.test.labels).tolist()) == ([8, 4], [2, 1])
    assert "seeded 20%" in dataset.differences[0].text


def test_a_validation_folder_is_never_trained_on(tmp_path):
    dataset = load(
        write_folder(tmp_path, *(f"{split}/{name}/0.npy" for split in ("train", "val", "test") for name in "ab"))
    )
    assert dataset.train.names.tolist() == ["train/a/0.npy", "train/b/0.npy"]
    assert for_validation(dataset).test.names.tolist() == ["val/a/0.npy", "val/b/0.npy"]


def test_a_validation_folder_stands_in_for_a_missing_test_folder(tmp_path):
    dataset = load(write_folder(tmp_path, *(f"{split}/{name}/0.npy" for split in ("Train", "Val") for name in "ab")))
    assert (dataset.test.names.tolist(), dataset.validation) == (["Val/a/0.npy", "Val/b/0.npy"], None)


@pytest.mark.parametrize(
    "pattern",
    [
        "pcd/{name}/{split}/{index}.npy",
        "a/b/{split}/{name}/{index}.npy",
        "{split}_data/{name}/{index}.npy",
        "{name}/{split}Set/{index}.npy",
        "kitchen-{split}/{name}/{index}.npy",
    ],
)
def test_split_folders_are_found_at_any_depth_and_under_longer_names(tmp_path, pattern):
    dataset = load(labelled_folder(tmp_path, pattern))
    assert (dataset.class_names, len(dataset.train), len(dataset.test)) == (("cup", "mug"), 4, 4)
    assert all("train" in name for name in dataset.train.names)


def test_a_class_may_have_test_in_its_name(tmp_path):
    files = (f"{name}/{index}.npy" for name in ("test_tube", "contest", "valve") for index in range(3))
    assert load(write_folder(tmp_path, *files)).class_names == ("contest", "test_tube", "valve")


@pytest.mark.parametrize(
    ("files", "count"),
    [
        (["a.npy", "b.txt", "c.csv"], 3),
        (["a.npy", "x/b.npy", "x/y/z/c.npy"], 3),
        (["scan1/cloud.npy", "scan2/cloud.npy"], 2),
        (["only/a.npy", "only/b.npy", "only/c.npy"], 3),
        (["train/a.npy", "train/b.npy", "test/c.npy"], 2),
        (["train/a.npy", "train/b.npy"], 2),
        (["train_data/a.npy", "train_data/b.npy", "test_data/c.npy"], 2),
        (["a.npy", "x/b.npy", "x/y/test/c.npy"], 2),
        (["x/a.npy", "x/b.npy", "x/y/test/c.npy"], 2),
    ],
)
def test_unlabelled_folders(tmp_path, files, count):
    dataset = load(write_folder(tmp_path, *files))
    assert (len(dataset.train), dataset.train.labels, len(dataset.test), dataset.class_names) == (count, None, 0, ())


def test_one_error_names_every_bad_file(tmp_path):
    labelled_folder(tmp_path)
    write_cloud(tmp_path / "mug/train/nan.npy", cloud() * np.nan)
    write_cloud(tmp_path / "mug/test/dot.xyz", np.ones((9, 3)))
    write_cloud(tmp_path / "vase/test/lonely.npy", cloud())
    write_cloud(tmp_path / "mug/stray.npy", cloud())
    (tmp_path / "cup/train/empty.pcd").touch()
    (tmp_path / "cup/train/gone.npy").symlink_to("nowhere")
    (tmp_path / "cup/test/cut.npy").write_bytes((tmp_path / "cup/test/0.npy").read_bytes()[:-9])
    with pytest.raises(HarnessError) as error:
        load(tmp_path)
    reasons = dict(line.strip().split(": ", 1) for line in str(error.value).splitlines()[1:])
    expected = {
        "mug/train/nan.npy": "NaN",
        "mug/test/dot.xyz": "one distinct point",
        "vase/test/lonely.npy": "no training shape",
        "mug/stray.npy": "neither a train nor a test folder",
        "cup/train/empty.pcd": "empty",
        "cup/train/gone.npy": "No such file",
        "cup/test/cut.npy": "truncated",
    }
    assert reasons.keys() == expected.keys()
    assert all(expected[file] in reason for file, reason in reasons.items())


def test_the_training_copy_of_a_test_shape_is_dropped(tmp_path):
    clean = load(labelled_folder(tmp_path))
    write_cloud(tmp_path / "cup/train/copy.xyz", np.load(tmp_path / "mug/test/1.npy")[::-1])
    dataset = load(tmp_path)
    assert dataset.duplicates == (("mug/test/1.npy", "cup/train/copy.xyz"),)
    assert dataset.differences[0].fact == f"{tmp_path.name}.repeats=1"
    np.testing.assert_array_equal(dataset.train.points, clean.train.points)


def test_one_huge_cloud_does_not_widen_the_small_ones(tmp_path):
    write_cloud(write_folder(tmp_path, *(f"{i:03}.npy" for i in range(200))) / "huge.npy", cloud(0, 50_000))
    train = load(tmp_path).train
    assert train.points[..., 0].size <= 4 * (200 * 32 + 8192)
    assert train.sizes.tolist() == [32] * 200 + [train.points.shape[1]]


@pytest.mark.parametrize("name", ["modelnet40", "ShapeNetPart", "demo"])
def test_a_folder_never_passes_for_a_benchmark(tmp_path, name):
    dataset = load(labelled_folder(tmp_path / name))
    assert (dataset.name, dataset.benchmark) == (f"own-{name}", None)


def test_the_up_axis_applies_and_is_checked(tmp_path):
    write_cloud(tmp_path / "pole.npy", cloud() * [1, 1, 50])
    assert [load(tmp_path, up_axis=axis).train.points[0].std(axis=0).argmax() for axis in "yz"] == [2, 1]
    with pytest.raises(HarnessError, match="Choose from: x, y, z"):
        load(tmp_path, up_axis="up")


def test_other_formats_are_not_skipped_in_silence(tmp_path):
    (tmp_path / "scan.e57").touch()
    with pytest.raises(HarnessError, match=r"\.npy, .*scan\.e57"):
        load(tmp_path)
    assert "scan.e57" in load(write_folder(tmp_path, "a.npy")).differences[0].text


def test_a_loop_of_links_is_walked_once(tmp_path):
    (write_folder(tmp_path, "a.npy") / "again").symlink_to(tmp_path)
    assert len(load(tmp_path).train) == 1


def write_parts(folder, style, pattern="{name}/{split}/{index}"):
    for seed, (name, split, index) in enumerate(SHAPES):
        points = cloud(seed) - cloud(seed).mean(axis=0)
        parts = np.where(points[:, 0] > 0, 9, 5)
        stem = new(folder / pattern.format(name=name, split=split, index=index))
        if style == "column":
            write_cloud(stem.with_suffix(".txt"), np.column_stack([points, parts]))
        elif style == "npz":
            np.savez(stem, points=points, parts=parts)
        else:
            clouds, labels = ("points", "points_label") if style == "points_label" else (".", ".")
            write_cloud(stem.parent / clouds / f"{stem.name}.pts", points)
            np.savetxt(new(stem.parent / labels / f"{stem.name}.seg"), parts, "%d")
    return folder


@pytest.mark.parametrize("style", ["column", "npz", "seg", "points_label"])
def test_parts_are_numbered_across_classes_and_follow_their_points(tmp_path, style):
    dataset = load(write_parts(tmp_path, style))
    assert dataset.category_parts == ((0, 1), (2, 3))
    np.testing.assert_array_equal(
        dataset.test.parts, 2 * dataset.test.labels[:, None] + (dataset.test.points[..., 0] > 0)
    )
    assert any("unnamed last column" in phrase.text for phrase in dataset.differences) == (style == "column")


def test_parts_need_no_class_folders(tmp_path):
    dataset = load(write_parts(tmp_path, "seg", "{split}/{name}{index}"))
    assert (dataset.class_names, dataset.category_parts, len(dataset.test)) == (("object",), ((0, 1),), 4)


@pytest.mark.parametrize(("whole", "expected"), [(2, (((0, 1),), 1)), (4, ((), 0))])
def test_one_class_keeps_its_parts_when_its_first_shapes_are_all_one_part(tmp_path, whole, expected):
    for seed, file in enumerate(["train/a", "train/b", "train/c", "test/d"]):
        np.savez(new(tmp_path / file), points=cloud(seed), seg=np.resize([seed % 2] if seed < whole else [0, 1], 32))
    dataset = load(tmp_path)
    assert (dataset.category_parts, len(dataset.test)) == expected


def test_missing_part_labels_are_reported_and_miscounted_ones_refused(tmp_path):
    (write_parts(tmp_path, "seg") / "cup/test/1.seg").unlink()
    dataset = load(tmp_path)
    assert (dataset.train.parts, dataset.category_parts) == (None, ())
    assert "cup/test/1.pts" in dataset.differences[0].text
    (tmp_path / "cup/test/1.seg").write_text("1\n2\n")
    with pytest.raises(HarnessError, match="32 points but 2 part labels"):
        load(tmp_path)


def test_an_intensity_column_is_not_taken_for_parts(tmp_path):
    for seed, (name, split, index) in enumerate(SHAPES):
        write_cloud(
            tmp_path / name / split / f"{index}.xyz", np.column_stack([cloud(seed, 64), np.arange(64) * 3 % 256])
        )
    dataset = load(tmp_path)
    assert (dataset.train.parts, dataset.differences) == (None, ())


def test_workers_give_the_same_dataset(tmp_path, monkeypatch):
    alone = load(labelled_folder(tmp_path / "a"))
    monkeypatch.setattr(parallel, "SECONDS_OF_TRIAL", 0)
    monkeypatch.setattr(parallel, "SECONDS_WORTH_WORKERS", 0)
    monkeypatch.setattr(parallel, "MAX_WORKERS", 2)
    monkeypatch.setattr(parallel, "TASKS_PER_WORKER", 1)
    assert load(labelled_folder(tmp_path / "b")).fingerprint == alone.fingerprint


def test_a_cloud_named_like_a_note_is_read(tmp_path):
    names = [f"{split}/{name}/{name}-1.txt" for split in ("train", "test") for name in ("license-plate", "note")]
    write_folder(tmp_path, *names)
    (tmp_path / "train/note/notes-2024.txt").write_text("Scanned twice.\nA row reads\n0.1 0.2 0.3\n")
    dataset = load(tmp_path)
    assert dataset.class_names == ("license-plate", "note") and dataset.train.labels.tolist() == [0, 1]
