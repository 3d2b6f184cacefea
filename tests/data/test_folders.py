"""Untidy folders: nothing vanishes, and nothing is guessed in silence."""

import os

import numpy as np
import pytest
from typer.testing import CliRunner

from harness.cli.data import app
from harness.data.catalog import load_dataset
from harness.errors import HarnessError
from tests.data.builders import cloud, new, write_cloud, write_folder

FILES = [f"{name}/{name}_{index}.npy" for name in ("cup", "mug") for index in range(4)]


def load(folder, **options):
    return load_dataset(folder, None, **options)


def facts(dataset):
    return [difference.fact.partition(".")[2] for difference in dataset.differences]


def test_wrapping_folders_and_stray_files_leave_the_classes(tmp_path):
    write_folder(tmp_path, *(f"export/v2/{file}" for file in FILES), "preview.ply", "export/v2/cup/old/cup_9.asc")
    (tmp_path / "export/v2/labels.csv").write_text("file,label")
    dataset = load(tmp_path)
    assert (dataset.class_names, len(dataset.train) + len(dataset.test)) == (("cup", "mug"), 9)
    assert "preview.ply" in dataset.differences[1].text and "labels.csv" in dataset.details[-1]


@pytest.mark.parametrize(
    ("files", "count"),
    [(["a.txt", "b.txt", "c/d.txt", "c/e.txt"], 4), (["a.txt", "test/b.txt"], 1), (["train.txt", "test.txt"], 2)],
)
def test_text_clouds_at_the_top_of_a_pile_are_neither_tables_nor_lists(tmp_path, files, count):
    assert len(load(write_folder(tmp_path, *files)).train) == count


@pytest.mark.parametrize(
    ("read", "unread"),
    [
        (FILES, "vase/1.e57"),
        (FILES[:4], "mug/1.unheard-of"),
        ([f"train/{file}" for file in FILES], "test/cup/cup_0.bin"),
        (["a.npy"], "test/b.h5"),
    ],
)
def test_a_class_or_split_in_another_format_is_refused(tmp_path, read, unread):
    new(write_folder(tmp_path, *read) / unread).touch()
    with pytest.raises(HarnessError, match=f"{unread}: is in a class or split"):
        load(tmp_path)


@pytest.mark.parametrize(
    "line", ["{0}/{0}_{1}.npy", "{0}_{1}", "./{0}/{0}_{1} 7", "D:\\my data\\{0}\\{0}_{1}.npy", "{0}_{1}.npy,{0}"]
)
@pytest.mark.parametrize("name", ["{}.txt", "splits/{}_list.txt", "kitchen_{}.txt"])
def test_lists_give_the_split(tmp_path, line, name):
    write_folder(tmp_path, *FILES)
    for split, index in (("train", 0), ("val", 1), ("test", 2)):
        new(tmp_path / name.format(split)).write_text("\r\n".join(line.format(kind, index) for kind in ("cup", "mug")))
    dataset = load(tmp_path)
    splits = (dataset.train, dataset.validation, dataset.test)
    assert [split.names.tolist() for split in splits] == [FILES[index::4] for index in range(3)]
    assert (dataset.class_names, facts(dataset)) == (("cup", "mug"), ["skipped=unlisted"])


def test_lists_may_give_the_classes_too(tmp_path):
    write_folder(tmp_path, *(f"clouds/{name}.npy" for name in "abcd"))
    (tmp_path / "train.txt").write_text("a mug\nb cup\n")
    (tmp_path / "test.txt").write_text("c cup\nd mug\n")
    dataset = load(tmp_path)
    assert (dataset.class_names, dataset.train.names.tolist()) == (("cup", "mug"), ["clouds/b.npy", "clouds/a.npy"])


def test_a_test_list_alone_leaves_the_rest_for_training(tmp_path):
    (write_folder(tmp_path, *FILES) / "test.txt").write_text("cup_0\nmug_0\n")
    assert (len(load(tmp_path).train), load(tmp_path).test.names.tolist()) == (6, FILES[::4])


@pytest.mark.parametrize(("line", "message"), [("vase_1", "names no file"), ("9", "any of cup/9.npy, mug/9.npy")])
def test_a_line_that_names_no_one_file_is_refused(tmp_path, line, message):
    (write_folder(tmp_path, *FILES, "cup/9.npy", "mug/9.npy") / "test.txt").write_text(line)
    with pytest.raises(HarnessError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("line", ["test/cup/1.npy", "train/mug/1.npy", "/home/me/mug/1"])
def test_a_missing_file_is_not_replaced_by_one_of_another_class_or_split(tmp_path, line):
    write_folder(tmp_path, "train/cup/0.npy", "train/cup/1.npy", "train/mug/0.npy", "test/cup/0.npy")
    (tmp_path / "test.txt").write_text(line)
    with pytest.raises(HarnessError, match=f"{line} in test.txt: names no file"):
        load(tmp_path)


def test_a_line_that_is_commented_out_lists_no_file(tmp_path):
    write_folder(tmp_path, *FILES, "mug/#9.npy")
    (tmp_path / "test.txt").write_text("cup/cup_0.npy\n# cup/cup_1.npy\n#mug/mug_1.npy mug\n#9.npy\n")
    assert load(tmp_path).test.names.tolist() == ["cup/cup_0.npy", "mug/#9.npy"]


@pytest.mark.parametrize("pattern", ["{name}/{split}_0.npy", "{split}/{name}/0.npy", "{name}/{split}/0.npy"])
def test_a_class_may_be_called_train(tmp_path, pattern):
    files = (pattern.format(name=name, split=split) for name in ("car", "train") for split in ("train", "test"))
    dataset = load(write_folder(tmp_path, *files))
    assert (dataset.class_names, dataset.train.labels.tolist(), len(dataset.test)) == (("car", "train"), [0, 1], 2)


def test_two_spellings_of_a_class_are_refused(tmp_path):
    with pytest.raises(HarnessError, match="Cup/: is a class that is also spelled cup/"):
        load(write_folder(tmp_path, "train/cup/0.npy", "train/mug/0.npy", "test/Cup/0.npy"))


def test_names_that_are_not_utf8_can_be_printed(tmp_path):
    name = os.fsdecode(b"St\xfchle")
    dataset = load(write_folder(tmp_path / name, *FILES, f"{name}/{name}.npy"))
    assert (dataset.name, dataset.class_names[0]) == (r"St\xfchle", r"St\xfchle")
    assert facts(dataset) == ["split=seeded", "classes=untested"]
    assert all(text.isprintable() for text in [*dataset.train.names, *map(str, dataset.differences)])


def test_many_bad_files_are_counted_and_each_kind_is_named(tmp_path):
    for index in range(300):
        (tmp_path / f"{index}.npy").touch()
    write_cloud(tmp_path / "z.npy", np.ones((4, 3)))
    with pytest.raises(HarnessError, match=r"z\.npy: holds only one.*\n  and 291 more, 301 in all") as error:
        load(tmp_path)
    assert len(str(error.value).splitlines()) == 12


def test_an_up_axis_that_one_file_states_holds_for_the_folder(tmp_path):
    np.savetxt(write_folder(tmp_path, "a.npy") / "b.csv", cloud(1), delimiter=",", header="X,Y,Elevation")
    stated, given, overruled = (load(tmp_path, up_axis=axis) for axis in (None, "z", "y"))
    assert (stated.up_axis, facts(stated), stated.fingerprint) == ("z", ["up_axis=z"], given.fingerprint)
    assert (overruled.up_axis, facts(overruled), load(tmp_path).up_axis) == ("y", [], "z")


def test_part_label_minus_one_is_no_part(tmp_path):
    for seed, file in enumerate(FILES):
        np.savez(new(tmp_path / file).with_suffix(".npz"), points=cloud(seed), seg=np.resize([-1, -1, 3, 8], 32))
    dataset = load(tmp_path)
    assert dataset.category_parts == ((0, 1), (2, 3))
    assert sorted(dataset.train.parts[-1]) == [-1] * 16 + [2] * 8 + [3] * 8


def test_the_command_shows_what_was_understood(tmp_path):
    for seed, file in enumerate(FILES):
        table = np.column_stack([np.arange(32), cloud(seed, 32, 4)])
        write_cloud((tmp_path / file).with_suffix(".csv"), np.vstack([table, [32, *[np.nan] * 4]]))
    output = CliRunner().invoke(app, ["--dataset", str(tmp_path), "--columns", "id,x,y,z,red"]).output
    for line in ("left out: id, red", "up axis: y", "class mug: 3 training, 1 test", "8 rows that mark no return"):
        assert line in output
