import io
import shutil

import pytest

from harness.plugins import discovery


@pytest.fixture(autouse=True)
def methods(monkeypatch, tmp_path_factory):
    """The shipped figures beside empty methods, in a folder that a test may add to."""
    folder = tmp_path_factory.mktemp("methods")
    for figures in discovery.BUILT_IN["method"].glob("*.toml"):
        shutil.copy(figures, folder)
        (folder / figures.name).with_suffix(".py").touch()
    monkeypatch.setitem(discovery.BUILT_IN, "method", folder)
    return folder


@pytest.fixture
def drawn(monkeypatch):
    """In place of the slow drawing: one tiny figure for each method."""
    from matplotlib.image import imsave

    from harness.report import figures

    imsave(png := io.BytesIO(), [[0, 1, 2]], format="png")

    def draw(groups):
        files = {".pdf": b"%PDF", ".png": png.getvalue()}
        return [figures.Drawn(name, f"Of {name}", "A <caption>.", files) for name in {g.job.method for g in groups}]

    monkeypatch.setattr(figures, "draw", draw)
