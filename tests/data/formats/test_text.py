import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data.formats.clouds import read_cloud
from harness.errors import HarnessError

POINTS = [[1.5, -2.0, 3.25], [4.0, 5.5, -6.0], [7.0, 8.0, 9.5], [0.5, 0.25, 1.0]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "cloud.txt"

    def read(text, encoding="utf-8", columns=None):
        path.write_bytes(text.encode(encoding))
        return read_cloud(path, columns=columns)

    return read


def rows(pattern):
    return "".join(pattern.format(x=x, y=y, z=z, i=i, part=i % 2) + "\n" for i, (x, y, z) in enumerate(POINTS))


@given(
    points=st.lists(st.tuples(*[st.floats(-1e7, 1e7)] * 3), min_size=2, max_size=7, unique=True),
    separator=st.sampled_from([" ", "   ", "\t", ",", ", ", ";", " ; ", "|"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n \n"]),
    above=st.sampled_from([[], ["# scan 12"], ["Scan of 2024", ""], ["Exported point cloud"]]),
    header=st.sampled_from([None, "xyz", ["//X", "Y", "Z"], ['"x"', '"y"', '"z"'], ["X/m", "Y/m", "Z/m"]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_spelling_does_not_change_the_cloud(read, points, separator, newline, above, header, encoding):
    lines = above + ([separator.join(header)] if header else []) + [separator.join(map(repr, p)) for p in points]
    np.testing.assert_array_equal(read(newline.join(lines), encoding).points, points)


@pytest.mark.parametrize(
    "text",
    [
        rows("{x};{y};{z}").replace(".", ","),
        rows("{x} {y} {z}").replace(".", ","),
        rows("{x}\t{y}\t{z}\t").replace(".", ","),
        rows("{x} {y} {z}\n  # a remark"),
        rows("{x},{y},{z},") + ",,,\n",
        rows('"{x}","{y}","{z}"'),
        rows("  {x:e} {y:e} {z:e} 0.5 red"),
        "4\n" + rows("{x} {y} {z} -1200 10 20 30.5"),
        "name,z,y,x\n" + rows('"wall, north",{z},{y},{x}'),
        "name\tx\ty\tz\n" + rows("wall 1\t{x}\t{y}\t{z}"),
        "Northing (m) Easting (m) Elevation (m)\n" + rows("{y} {x} {z}"),
        "0,1,2\n" + rows("{x},{y},{z}"),
        ",0,1,2\n" + rows("{i},{x},{y},{z}"),
        '"x" "y" "z"\n' + rows('"{i}" {x} {y} {z}'),
        rows("P{i} {x} {y} {z} tree"),
        rows("P{i} {x} {y} {z}").replace(".", ","),
        "Scan 12 03 2024\n" + rows("{x} {y} {z} 0.5"),
        "Station 12.5 3.25 100.0\n4 3\n" + rows("{x} {y} {z}"),
        "Scan 12 03 2024\n" + rows("P{i} {x} {y} {z}"),
        "0;1;2\n" + rows("{x};{y};{z}").replace(".", ","),
        " 0 1 2\n" + rows("{i} {x} {y} {z}"),
        "x_normal,x_m,y_m,z_m\n" + rows("0,{x},{y},{z}"),
        rows("{x},{y},{z}\nnan,nan,nan\ninf,inf,-inf\n0,0,0"),
        rows("x,y,z\n{x},{y},{z}"),
        rows("1\n{x} {y} {z}"),
    ],
)
def test_exports_of_other_programs(read, text):
    shape = read(text)
    assert (shape.points.tolist(), shape.parts) == (POINTS, None)


@pytest.mark.parametrize(
    ("text", "guessed"),
    [
        ("Label,x,y,z\n" + rows("{part},{x},{y},{z}"), False),
        (rows("{x} {y} {z} {part}"), True),
        (rows("{x} {y} {z} 0 0 1 {part}.000"), True),
    ],
)
def test_part_labels(read, text, guessed):
    shape = read(text)
    assert (shape.points.tolist(), shape.parts.tolist(), shape.parts_guessed) == (POINTS, [0, 1, 0, 1], guessed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x y z\n", "no rows"),
        ("1 2\n3 4\n", "line 1 does not start with x, y and z"),
        (rows("{x} ({y}) {z} 0.5"), "line 1 does not start"),
        (rows("−{x} {y} {z} 0.5"), "line 1 does not start"),
        ("1 2 3\n\n4 5", "line 3 has 2 values.*cut short"),
        ("1 2 3 0.1 0.2 0.3\n4 5 6 0.1", "line 2 has 4 values"),
        ("1 oops 3\n4 5 6\n7 8 9\n", "line 1 has a value that is not"),
        ("1,,3\n4,5,6\n7,8,9\n", "line 1"),
        ("x,y,z\n#VALUE!,2,3\n4,5,6\n7,8,9\n", "line 2"),
        ("1,2,3\n#N/A,5,6\n7,8,9\n", "line 2"),
        ("1 2 3\n4 nan 6\n", "NaN.*point 2"),
        ("9\n1 2 3\n4 5 6\n", "announces 9 points and holds 2"),
        ("1 2 3\n1 2 3\n", "one distinct point"),
        ("1,234.5;2;3\n4;5;6\n", "line 1"),
        (rows("10{i} {x} {y} {z} tree"), "column 1 .* ids.*--columns"),
        (rows("{part} {x} {y} {z}"), "column 1 .* ids.*--columns"),
        (rows("{part} {part} {x} {y} {z}"), "column 1 .* ids"),
        ("Zeit Ost Nord Hoehe\n" + rows("{i}.5 {x} {y} {z}"), "no x, y and z"),
        ("lat lon h\n" + rows("{x} {y} {z}"), "no x, y and z.*--columns"),
        ("first,second,third\n" + rows("{x},{y},{z}"), "no x, y and z.*--columns"),
        (rows("{x},{y},{z}").replace(".", ",").replace("25", "05"), "decimal marks"),
        ("60000000\n" + rows("{x} {y} {z}"), "limit of 50,000,000"),
        ("2\n1 2 3\n4 5 6\n2\n7 8 9\n", "announces 4 points and holds 3"),
        ("id,x,y,z\n1,2,3\n4,5,6\n", "names 4 columns"),
        ("x,y,z\n1,5,2,5,3,5\n4,5,5,5,6,5\n", "names 3 columns"),
    ],
)
def test_damage_is_explained(read, text, message):
    with pytest.raises(HarnessError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("", "id,y,x,z,part"),
        ("", "_, Y, X, Z, label"),
        ("t,py,px,pz,kind\n", "id,y,x,z,part"),
        ("t,py,px,pz,kind\n", "px,py,pz,kind"),
        ("t,py,px,pz,kind\n", "z=pz,x=PX,y=py,part=kind"),
        ("t,y,x,z,kind\n", "part=kind"),
        ("t,y,x,z,part\n", "x,y,z"),
    ],
)
def test_the_option_names_the_columns(read, header, columns):
    shape = read(header + rows("{i},{y},{x},{z},{part}"), columns=columns)
    assert (shape.points.tolist(), shape.parts.tolist(), shape.parts_guessed) == (POINTS, [0, 1, 0, 1], False)


@pytest.mark.parametrize(("columns", "message"), [("id,x,y,z", "fewer than"), ("1,2,3", "no column named '1'")])
def test_an_option_that_does_not_fit_is_explained(read, columns, message):
    with pytest.raises(HarnessError, match=message):
        read(rows("{x},{y},{z}"), columns=columns)


def test_utf16_is_explained(read):
    with pytest.raises(HarnessError, match="save it as UTF-8"):
        read(rows("{x} {y} {z}"), "utf-16")


@given(st.text('0123456789.,;-e "\t\n#xyz', max_size=60))
def test_any_text_gives_a_cloud_or_a_message(read, text):
    try:
        points = read(text).points
    except HarnessError:
        return
    assert points.shape[1] == 3
    assert np.isfinite(points).all()
