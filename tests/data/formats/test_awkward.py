"""Files as other programs write them. awkward/expected.json gives each one's points and extent."""

import json
import struct
from pathlib import Path

import laspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.data.formats.clouds import read_cloud
from harness.data.formats.meshes import triangles_of
from harness.errors import HarnessError
from tests.data.builders import cloud, write_box, write_cloud

FOLDER = Path(__file__).with_name("awkward")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
NEED_COLUMNS = ("german_header.csv", "index_first.npy", "point_numbers_with_gaps.csv", "unknown_header.csv")
REFUSED = {
    **dict.fromkeys(NEED_COLUMNS, "--columns id,x,y,z"),
    "decimal_commas_and_commas.txt": "use decimal points",
    "no_data_value.xyz": "-9999 .* remove those rows",
    "transposed.txt": "one point on each line",
}
SURVEY = cloud().astype(float).round(3) + np.array([500_000, 5_400_000, 300])
PLY_CODES = {"uchar": "B", "int16": "h", "uint": "I", "float": "f", "float64": "d"}
seeded = settings(max_examples=60, deadline=None, derandomize=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("clouds")


@pytest.mark.parametrize("name", EXPECTED)
def test_each_file_gives_its_value_or_its_cure(name):
    if name in REFUSED:
        assert EXPECTED[name]["or_refused"]
        with pytest.raises(HarnessError, match=REFUSED[name]):
            read_cloud(FOLDER / name)
    if name not in REFUSED or name in NEED_COLUMNS:
        points = read_cloud(FOLDER / name, columns="id,x,y,z" if name in NEED_COLUMNS else None).points
        assert len(points) == EXPECTED[name]["points"]
        np.testing.assert_allclose(np.ptp(points, axis=0), EXPECTED[name]["extent"], atol=0.002)


@seeded
@given(
    form=st.sampled_from(["ascii", "binary_little_endian", "binary_big_endian"]),
    extras=st.lists(st.sampled_from([*PLY_CODES, "list"]), max_size=3),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    data=st.data(),
)
def test_ply_with_any_properties_and_elements(folder, form, extras, newline, data):
    properties = data.draw(st.permutations([*(("float", axis) for axis in "xyz"), *((k, "other") for k in extras)]))
    declared = [f"property {'list uchar int' if kind == 'list' else kind} {name}" for kind, name in properties]
    elements = ["element camera 1", "property uchar lens", "element vertex 9", *declared, "element face 0"]
    newline = newline if form == "ascii" or newline != "\r" else "\n"
    rows = [[("B", 7)]]
    for point in cloud(0, 9):
        rows.append([])
        for kind, name in properties:
            length = data.draw(st.integers(0, 2)) if kind == "list" else 0
            value = float(point["xyz".index(name)]) if name != "other" else 5
            rows[-1] += [("B", length), *[("i", 4)] * length] if kind == "list" else [(PLY_CODES[kind], value)]
    if form == "ascii":
        body = "".join(" ".join(str(value) for _, value in row) + newline for row in rows).encode()
    else:
        body = b"".join(struct.pack("<>"["big" in form] + code, value) for row in rows for code, value in row)
    header = newline.join(["ply", f"format {form} 1.0", "obj_info a scan", *elements, "end_header", ""])
    (folder / "a.ply").write_bytes(header.encode() + body)
    np.testing.assert_array_equal(read_cloud(folder / "a.ply").points, cloud(0, 9))


@seeded
@given(
    form=st.sampled_from(["ascii", "binary"]),
    extras=st.lists(st.tuples(st.just("_"), st.sampled_from(["u1", "i2", "f8"]), st.integers(0, 3)), max_size=3),
    data=st.data(),
)
def test_pcd_with_any_fields(folder, form, extras, data):
    fields = data.draw(st.permutations([*((axis, "f4", 1) for axis in "xyz"), *extras]))
    blocks = [
        (np.ones((9, n)) if name == "_" else cloud(0, 9)[:, ["xyz".index(name)]]).astype(kind)
        for name, kind, n in fields
    ]
    lines = zip(
        ("FIELDS", "SIZE", "TYPE", "COUNT"), *((name, k[1], k[0].upper(), str(n)) for name, k, n in fields), strict=True
    )
    header = "".join(" ".join(line) + "\n" for line in lines) + f"WIDTH 9\nHEIGHT 1\nDATA {form}\n"
    text = "".join(" ".join(map(str, row)) + " \n" for row in np.hstack(blocks).tolist()).encode()
    binary = b"".join(block[row].tobytes() for row in range(9) for block in blocks) + bytes(40)
    (folder / "a.pcd").write_bytes(header.encode() + (text if form == "ascii" else binary))
    np.testing.assert_array_equal(read_cloud(folder / "a.pcd").points, cloud(0, 9))


@seeded
@given(
    radii=st.lists(st.floats(0.1, 3), min_size=3, max_size=12), start=st.integers(0, 11), side=st.sampled_from([1, -1])
)
def test_the_triangles_of_a_polygon_have_its_area(radii, start, side):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = np.column_stack([radii * np.cos(angles), np.zeros(len(radii)), radii * np.sin(angles)])
    a, b, c = corners[triangles_of([np.roll(range(len(radii)), start)[::side]], corners).T]
    area = np.linalg.norm(np.cross(corners, np.roll(corners, 1, axis=0)).sum(0))
    assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() == pytest.approx(area)


@seeded
@given(corner=st.sampled_from(["{}", "{}/1", "{}//1", "{}/1/1"]), is_relative=st.booleans(), gap=st.sampled_from(" \t"))
def test_obj_faces_in_any_spelling(folder, corner, is_relative, gap):
    lines = ["vt 0 0", "vn 0 0 1"]
    for piece in range(2):
        indices = range(-4, 0) if is_relative else range(4 * piece + 1, 4 * piece + 5)
        lines += [f"v {x} {y} {5 * piece} 1 0 0" for x, y in ((0, 0), (1, 0), (1, 1 + piece), (0, 1 + piece))]
        lines += [f"usemtl m{piece}", "l 1 2", " f " + " ".join(map(corner.format, indices)) + " # a quad"]
    (folder / "a.obj").write_text("\n".join(lines).replace(" ", gap))
    assert (read_cloud(folder / "a.obj").points[:, 2] > 4).mean() == pytest.approx(2 / 3, abs=0.02)


@seeded
@given(name=st.sampled_from([name for name in sorted(EXPECTED) if EXPECTED[name]["points"] < 99]), data=st.data())
def test_any_damage_gives_a_cloud_or_a_message(folder, name, data):
    content = bytearray((FOLDER / name).read_bytes())
    start = data.draw(st.integers(0, 250))
    content[start : start + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=4))
    (folder / name).write_bytes(content)
    try:
        assert np.isfinite(read_cloud(folder / name).points).all()
    except HarnessError as error:
        assert not error.__cause__ or not str(error.__cause__) or str(error.__cause__) not in str(error)


@pytest.mark.parametrize(("ending", "point_format"), [(".las", 1), (".laz", 3), (".LAZ", 6)])
def test_las_keeps_survey_precision_and_has_z_up(tmp_path, ending, point_format):
    scan = laspy.create(point_format=point_format)
    scan.header.scales, scan.header.offsets = [0.001] * 3, SURVEY[0]
    scan.x, scan.y, scan.z = SURVEY.T
    scan.classification = np.arange(32) % 3
    scan.write(path := tmp_path / f"a{ending}")
    shape = read_cloud(path)
    np.testing.assert_allclose(shape.points, SURVEY, rtol=0, atol=1e-6)
    assert (shape.up_axis, shape.parts) == ("z", None)
    assert read_cloud(path, columns="part=classification").parts.tolist() == (np.arange(32) % 3).tolist()
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(HarnessError, match="truncated"):
        read_cloud(path)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.ply", "ply\nformat ascii 1.0\nelement vertex 60000000\nproperty float x\nend_header\n"),
        ("a.pcd", "FIELDS x y z\nWIDTH 6000\nHEIGHT 10000\nDATA binary\n"),
        ("a.off", "OFF\n60000000 0 0\n"),
    ],
)
def test_a_count_over_the_limit_is_refused_from_the_header(tmp_path, name, header):
    (tmp_path / name).write_text(header)
    with pytest.raises(HarnessError, match="limit of 50,000,000"):
        read_cloud(tmp_path / name)


@pytest.mark.parametrize("row", [(0, 0, 0), (500_000, 5_400_000, -9999), (3.4e38,) * 3, (-9999, 5_400_000, 300)])
def test_a_no_data_value_never_sets_the_scale(tmp_path, row):
    with pytest.raises(HarnessError, match="no data"):
        read_cloud(write_cloud(tmp_path / "a.npy", np.vstack([SURVEY, row])))


def test_a_wide_floor_is_no_such_value(tmp_path):
    floor = cloud(1, 200) * [300, 300, 0] - [0, 0, 3]
    assert len(read_cloud(write_cloud(tmp_path / "a.npy", np.vstack([cloud(), floor]))).points) == 232


def test_a_depth_image_is_told_from_a_batch_of_clouds(tmp_path):
    image = np.dstack([*np.mgrid[1:17, :512], np.ones((16, 512))]).astype(float)
    image[3, :9], image[5, :4, 2] = 0, np.nan
    shape = read_cloud(write_cloud(tmp_path / "a.npy", image))
    assert (len(shape.points), shape.dropped) == (16 * 512 - 13, 13)
    with pytest.raises(HarnessError, match="128 clouds"):
        read_cloud(write_cloud(tmp_path / "a.npy", cloud(0, 128 * 128).reshape(128, 128, 3)))


def test_labels_follow_their_points_past_rows_without_a_return(tmp_path):
    path = write_cloud(tmp_path / "a.xyz", np.insert(cloud(0, 3), 1, np.nan, axis=0))
    (tmp_path / "a.seg").write_text("4\n0\n5\n6\n")
    assert read_cloud(path, tmp_path / "a.seg").parts.tolist() == [4, 5, 6]


def test_binary_stl_may_start_with_solid_and_end_in_padding(tmp_path):
    path = write_box(tmp_path / "a.stl")
    expected = read_cloud(path).points
    path.write_bytes(b"solid" + path.read_bytes()[5:] + b"\n")
    np.testing.assert_array_equal(read_cloud(path).points, expected)
