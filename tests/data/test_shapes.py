import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data.shapes import STORED_POINTS, TO_Y_UP, Shape, normalised, prepared
from tests.data.builders import cloud, unit_sphere


@pytest.mark.parametrize("axis", TO_Y_UP)
def test_the_up_axis_becomes_y_without_mirroring(axis):
    up = np.eye(3)["xyz".index(axis[-1])] * (-1 if axis[0] == "-" else 1)
    assert normalised(Shape(np.array([up, -up])), axis).points[0].tolist() == [0, 1, 0]
    assert np.linalg.det(TO_Y_UP[axis]) == 1


@given(scale=st.floats(1e-2, 1e6), offset=st.tuples(*[st.floats(-1e7, 1e7)] * 3))
def test_scale_and_survey_offsets_vanish(scale, offset):
    moved = cloud().astype(np.float64) * scale + offset
    np.testing.assert_allclose(normalised(Shape(moved)).points, unit_sphere(cloud()), atol=1e-6)


def test_any_prefix_of_a_thinned_scan_covers_it_and_keeps_its_labels():
    line = np.linspace([-1, 0, 0], [1, 0, 0], 100_000)
    shape = prepared(Shape(line, (line[:, 0] > 0).astype(np.int32)), "y")
    assert len(np.unique(shape.points, axis=0)) == STORED_POINTS
    assert shape.parts[:512].mean() == pytest.approx(0.5, abs=0.07)
    assert shape.points[shape.parts == 0, 0].max() < shape.points[shape.parts == 1, 0].min()
