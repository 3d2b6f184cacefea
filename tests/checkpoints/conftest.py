import numpy as np
import pytest

from harness.data.in_memory import from_arrays
from tests.checkpoints.files import saved, strl, tiny


@pytest.fixture
def checkpoint(tmp_path):
    return saved(tmp_path / "released.ckpt", strl(tiny("dgcnn")[1]))


@pytest.fixture
def shapes():
    """Rods and plates."""
    labels = np.arange(24) % 2
    clouds = np.random.default_rng(0).normal(size=(24, 128, 3)) * np.array([[1, 0.1, 0.1], [1, 1, 0.1]])[labels, None]
    return from_arrays(clouds[:16], labels[:16], clouds[16:], labels[16:], class_names=["rod", "plate"])
