import subprocess
import sys

import pytest

from harness.data.benchmarks.search import LAYOUTS
from harness.data.catalog import BENCHMARKS, data_folder, load_dataset
from harness.data.places import download_folder
from harness.errors import HarnessError, MissingDataError
from tests.data.builders import build


def test_every_benchmark_has_a_reader():
    assert {layout.benchmark for layout in LAYOUTS} == set(BENCHMARKS)


def test_the_option_comes_before_the_variable_and_that_before_downloads(tmp_path, monkeypatch):
    download_folder().mkdir(parents=True)
    assert data_folder(None) is None
    build(download_folder(), "modelnet-hdf5")
    assert data_folder(None) == download_folder()
    monkeypatch.setenv("HARNESS_DATA", str(tmp_path))
    assert (data_folder(None), data_folder(tmp_path.parent)) == (tmp_path, tmp_path.parent)


def test_a_named_folder_must_exist(tmp_path, monkeypatch):
    with pytest.raises(HarnessError, match="--data names"):
        data_folder(tmp_path / "typo")
    monkeypatch.setenv("HARNESS_DATA", str(tmp_path / "typo"))
    with pytest.raises(HarnessError, match="HARNESS_DATA names"):
        data_folder(None)


def test_a_missing_benchmark_gives_the_command_for_that_folder(tmp_path):
    with pytest.raises(MissingDataError, match="data fetch modelnet40`"):
        load_dataset("modelnet40", None)
    with pytest.raises(MissingDataError, match=r"data import h5_files\.zip --data '.*my data'`"):
        load_dataset("scanobjectnn-obj-bg", tmp_path / "my data")


@pytest.mark.parametrize("name", ["modelnet", ""])
def test_an_unknown_name_lists_the_choices(name):
    with pytest.raises(HarnessError, match="Choose from: modelnet40, "):
        load_dataset(name, None)


def test_own_clouds_given_as_the_data_folder_get_the_right_option(tmp_path):
    (tmp_path / "chairs").mkdir()
    with pytest.raises(MissingDataError, match="as --dataset, not --data"):
        load_dataset("modelnet40", tmp_path)


def test_a_dataset_passes_through(tmp_path):
    dataset = load_dataset(build(tmp_path, "modelnet-hdf5")[0], tmp_path)
    assert load_dataset(dataset, None) is dataset


def test_the_catalog_imports_nothing_heavy():
    code = "import sys, harness.data.catalog; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "h5py", "trimesh", "requests"} & set(modules)
