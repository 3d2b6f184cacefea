import shutil

import pytest

from harness import discovery


@pytest.fixture(autouse=True)
def methods(monkeypatch, tmp_path_factory):
    """The shipped figures beside empty methods, in a folder that a test may add to."""
    folder = tmp_path_factory.mktemp("methods")
    for figures in discovery.BUILT_IN["method"].glob("*.toml"):
        shutil.copy(figures, folder)
        (folder / figures.name).with_suffix(".py").touch()
    monkeypatch.setitem(discovery.BUILT_IN, "method", folder)
    return folder
