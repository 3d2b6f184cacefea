import os
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # before torch is imported
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import torch

# torch-geometric 2.8 scripts two classes as it is imported, and torch 2.16 no longer can.
vars(torch.jit).setdefault("script", lambda unchanged: unchanged)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Real datasets, sample files and a real checkpoint, which their terms keep out of this repository."""
    folder = os.environ.get("POINTSSL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("POINTSSL_TEST_DATA does not name the folder of third-party test data")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def isolated_user_folders(monkeypatch, tmp_path_factory):
    """No test sees the user's datasets or writes to their cache."""
    monkeypatch.delenv("HARNESS_DATA", raising=False)
    home = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("HARNESS_CACHE", str(home / "cache"))


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    """Spares the tests the generation of the same demo shapes, and syncs, which also make files slow to delete."""
    from harness.data.demo import demo_dataset

    generated = cache(demo_dataset)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.execution.datasets.demo_dataset", lambda name: deepcopy(generated(name)))
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(autouse=True, scope="session")
def idle_cores():
    """Keeps the other tests' load from marking a time as spoilt."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.training.engine.MOST_SECONDS_WAITING", float("inf"))
        yield


@pytest.fixture(params=["kernels", "dense"])
def formulation(request, monkeypatch):
    """Runs a test with the CPU's layer kernels, and again in the dense form that accelerators run."""
    if request.param == "dense":
        monkeypatch.setattr("harness.kernels.ENABLED", False)


@pytest.fixture(scope="session")
def tiny():
    """A few demo shapes with classes and parts, in ModelNet40's role."""
    from harness.data.demo import demo_dataset

    shapes = demo_dataset("demo-parts")
    train, test = shapes.train[slice(0, 72, 2)], shapes.test[slice(0, 36, 2)]
    return replace(shapes, name="tiny", train=train, test=test, fingerprint="tiny", benchmark="modelnet40")


@pytest.fixture
def quick(tiny, tmp_path):
    """`harness.run` on those shapes, with one seed and one epoch of pretraining unless told otherwise."""
    import harness

    def run(method="point-jem", protocol="linear-probe", settings=None, **options):
        defaults = {"dataset": tiny, "pretrain_data": tiny, "preset": "demo", "seeds": 1, "device": "cpu"}
        brief = {} if method == "untrained" else {"epochs": 1}
        options = defaults | {"results": tmp_path / "results"} | options
        return harness.run(method, protocol, settings=brief | (settings or {}), **options)

    return run


@pytest.fixture
def records(tmp_path):
    """Reads the records that `quick` has written."""
    from harness.runs.store import Store

    return Store(tmp_path / "results").records
