import os
from pathlib import Path

import pytest
from hypothesis import settings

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


@pytest.fixture(params=["kernels", "dense"])
def formulation(request, monkeypatch):
    """Runs a test with the CPU's layer kernels, and again in the dense form that accelerators run."""
    if request.param == "dense":
        monkeypatch.setattr("harness.kernels.ENABLED", False)
