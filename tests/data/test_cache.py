import errno
import os
import shutil
import tracemalloc

import numpy as np
import pytest

from harness.data import own
from harness.data.catalog import load_dataset
from harness.errors import HarnessError
from tests.data.builders import build, cloud, write_cloud, write_folder


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "scans", "a/train/0.npy", "a/test/0.npy", "b/train/0.npy", "b/test/0.npy")


def fingerprint(folder):
    return load_dataset(folder, None).fingerprint


def test_a_second_load_reads_no_cloud(folder, monkeypatch):
    first = fingerprint(folder)
    monkeypatch.delattr(own, "read_cloud")
    again = load_dataset(folder, None)
    assert (again.fingerprint, type(again.train.points)) == (first, np.memmap)


def test_the_fingerprint_ignores_place_and_time(folder, tmp_path):
    first = fingerprint(folder)
    os.utime(folder / "a/train/0.npy", (1, 1))
    assert fingerprint(folder) == fingerprint(shutil.copytree(folder, tmp_path / "elsewhere")) == first


def test_every_change_is_noticed_and_replaces_the_old_copy(folder, cache):
    seen = [fingerprint(folder)]
    before = (folder / "a/train/0.npy").stat()
    os.utime(write_cloud(folder / "a/train/0.npy", cloud(9)), ns=(before.st_atime_ns, before.st_mtime_ns))
    seen.append(fingerprint(folder))
    write_cloud(folder / "a/train/1.npy", cloud(10))
    seen.append(fingerprint(folder))
    (folder / "a/train/1.npy").rename(
        folder / "b/train/-1.npy"
    )  # the same clouds in the same order, labelled otherwise
    seen.append(fingerprint(folder))
    assert len(set(seen)) == 4
    assert len(list(cache.rglob("dataset.json"))) == 1


@pytest.mark.parametrize("file", ["train.points", "test.npz", "dataset.json"])
def test_a_damaged_cache_is_rebuilt(folder, cache, file):
    first = np.array(load_dataset(folder, None).train.points)
    os.truncate(next(cache.rglob(file)), 20)
    np.testing.assert_array_equal(load_dataset(folder, None).train.points, first)


def test_an_interrupted_conversion_leaves_nothing(folder, cache, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(own, "read_cloud", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fingerprint(folder)
    assert [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_a_converted_dataset_loads_from_a_read_only_cache(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    first = fingerprint(folder)
    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(os, "open", refuse)
    assert fingerprint(folder) == first


def test_an_unusable_cache_folder_names_the_fix(folder, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(folder / "a/train/0.npy"))
    with pytest.raises(HarnessError, match="set HARNESS_CACHE"):
        fingerprint(folder)


@pytest.mark.parametrize("layout", ["shapenet55-npy", "shapenet55-npz"])
def test_conversion_holds_a_small_share_of_the_data_in_memory(tmp_path, layout):
    load_dataset(build(tmp_path / "warm-up", layout)[1], None)
    _, folder = build(tmp_path, layout, count=60, points=8192)
    tracemalloc.start()
    dataset = load_dataset(folder, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < dataset.train.points.nbytes / 4
