import pickle

import numpy as np
import pytest

from harness.data.formats.arrays import load_pickle
from harness.errors import HarnessError
from tests.data.builders import cloud, write_pickle


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_scalars_load(tmp_path, protocol):
    points, label, kind = load_pickle(write_pickle(tmp_path / "a", {"train": (cloud(), 1, np.int32(7))}, protocol))[
        "train"
    ]
    np.testing.assert_array_equal(points, cloud())
    assert (label, kind) == (1, 7)


def test_pickles_of_numpy_1_load(tmp_path):
    (tmp_path / "a").write_bytes(pickle.dumps(cloud(), 3).replace(b"numpy._core", b"numpy.core"))
    np.testing.assert_array_equal(load_pickle(tmp_path / "a"), cloud())


def test_nothing_else_is_called(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(HarnessError, match="only NumPy arrays"):
        load_pickle(write_pickle(tmp_path / "a", [Touches()]))
    assert not (tmp_path / "touched").exists()


def test_arrays_of_objects_are_refused(tmp_path):
    with pytest.raises(HarnessError, match="type object"):
        load_pickle(write_pickle(tmp_path / "a", np.array([{}])))
