import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud

from harness.data import shapes
from harness.data.formats.clouds import read_cloud
from harness.errors import HarnessError
from tests.data.builders import MESH_ENDINGS, POINT_ENDINGS, cloud, write_box, write_cloud

PARTS = np.arange(32) % 3
PLY = (
    "ply\nformat ascii 1.0\nelement vertex {}\nproperty double x\nproperty double y\nproperty double z\n"
    "property int label\nelement face {}\nproperty list uchar int vertex_indices\nend_header\n"
)


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("ending", [*POINT_ENDINGS, ".NPY", ".PLY"])
def test_every_point_format_gives_the_same_cloud(tmp_path, ending):
    np.testing.assert_allclose(read_cloud(write_cloud(tmp_path / f"a{ending}", cloud())).points, cloud(), rtol=1e-7)


@pytest.mark.parametrize("ending", [*MESH_ENDINGS, ".STL"])
def test_a_mesh_is_sampled_evenly_over_its_surface(tmp_path, ending):
    points = read_cloud(write_box(tmp_path / f"a{ending}")).points
    on_side = np.isclose(np.abs(points), [0.5, 1, 2])
    assert on_side.any(axis=1).all()
    np.testing.assert_allclose(on_side.mean(axis=0), np.array([8, 4, 2]) / 14, atol=0.02)


@pytest.mark.parametrize("start", ["OFF\n5 2 0\n", "OFF5 2 0\n", "# a house\nOFF\n# counts\n\n5 2 0\n"])
def test_off_headers_and_polygons(tmp_path, start):
    path = written(tmp_path / "a.off", start + "0 0 0\n1 0 0\n1 1 0\n0 1 0\n.5 2 0\n4 0 1 2 3\n3 3 2 4\n")
    assert (read_cloud(path).points[:, 1] > 1).mean() == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("name", "text"), [("a.obj", "v 0 0 0\nv 1 0 0\nv 0 2 0\n"), ("a.off", "OFF\n3 0 0\n0 0 0\n1 0 0\n0 2 0\n")]
)
def test_a_mesh_without_faces_is_its_vertices(tmp_path, name, text):
    assert read_cloud(written(tmp_path / name, text)).points.tolist() == [[0, 0, 0], [1, 0, 0], [0, 2, 0]]


def test_every_piece_of_an_obj_is_sampled(tmp_path):
    text = (
        "mtllib gone.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 5\nv 1 0 5\nv 0 1 5\nusemtl a\nf 1 2 3\nusemtl b\nf 4 5 6\n"
    )
    assert read_cloud(written(tmp_path / "a.obj", text)).points[:, 2].mean() == pytest.approx(2.5, abs=0.1)


def test_ply_keeps_doubles_and_labels(tmp_path):
    shape = read_cloud(written(tmp_path / "a.ply", PLY.format(2, 0) + "5400000.001 0 0 4\n5400000.002 1 0 7\n"))
    assert (shape.points[:, 0].tolist(), shape.parts.tolist()) == ([5400000.001, 5400000.002], [4, 7])


def test_sampled_points_take_the_label_of_the_nearest_corner(tmp_path):
    shape = read_cloud(written(tmp_path / "a.ply", PLY.format(3, 1) + "0 0 0 1\n0 1 0 1\n9 0 0 2\n3 0 1 2\n"))
    assert set(shape.parts[shape.points[:, 0] < 4]) == {1}
    assert set(shape.parts[shape.points[:, 0] > 5]) == {2}


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_pcd_encodings_with_labels(tmp_path, encoding):
    PointCloud.from_xyzl_points(np.column_stack([cloud(), PARTS]), np.uint32).save(tmp_path / "a.pcd", encoding)
    shape = read_cloud(tmp_path / "a.pcd")
    np.testing.assert_allclose(shape.points, cloud(), atol=1e-6)
    np.testing.assert_array_equal(shape.parts, PARTS)


def test_a_depth_image_drops_its_pixels_without_a_return(tmp_path):
    header = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 2\nPOINTS 4\nDATA ascii\n"
    assert len(read_cloud(written(tmp_path / "a.pcd", header + "0 0 1\nnan nan nan\n1 0 1\n0 1 1\n")).points) == 3


@pytest.mark.parametrize(
    "array",
    [cloud(0, 64).T, cloud(0, 64)[None], np.rec.fromarrays(cloud(0, 64).T, names="x,y,z"), cloud(0, 64).astype(">f8")],
)
def test_array_shapes_and_types(tmp_path, array):
    np.testing.assert_array_equal(read_cloud(write_cloud(tmp_path / "a.npy", array)).points, cloud(0, 64))


@pytest.mark.parametrize(
    "arrays", [{"xyz": cloud(), "normals": cloud(1)}, {"scan": cloud()}, dict(zip("xyz", cloud().T, strict=True))]
)
def test_npz_keys(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", seg=PARTS, **arrays)
    shape = read_cloud(tmp_path / "a.npz")
    np.testing.assert_array_equal(shape.points, cloud())
    np.testing.assert_array_equal(shape.parts, PARTS)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}]), "pickled"),
        (cloud(0, 5 * 64).reshape(5, 64, 3), "5 clouds"),
        (np.ones((9, 2)), "x, y, z"),
        (np.ones((0, 3)), "no points"),
    ],
)
def test_arrays_that_are_no_cloud(tmp_path, array, message):
    with pytest.raises(HarnessError, match=message):
        read_cloud(write_cloud(tmp_path / "a.npy", array))


WRITERS = {
    **{ending: lambda path: write_cloud(path, cloud()) for ending in ("a.npy", "a.npz", "a.ply", "a.pcd")},
    **dict.fromkeys(("mesh.off", "mesh.stl", "mesh.ply"), write_box),
    "text.ply": lambda path: write_box(path, encoding="ascii"),
    "text.stl": lambda path: write_box(path, file_type="stl_ascii"),
    "points.ply": lambda path: trimesh.PointCloud(cloud()).export(path, encoding="ascii"),
    "text.pcd": lambda path: PointCloud.from_xyz_points(cloud()).save(path, Encoding.ASCII),
    "packed.pcd": lambda path: PointCloud.from_xyz_points(cloud().round()).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 16, 13):
        path.write_bytes(whole[:length])
        with pytest.raises(HarnessError):
            read_cloud(path)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.xyz").open("wb") as file:
        file.truncate(shapes.MAX_FILE_BYTES + 1)
    with pytest.raises(HarnessError, match="over the limit of 2,048 MiB"):
        read_cloud(tmp_path / "a.xyz")


@pytest.mark.parametrize("ending", POINT_ENDINGS)
def test_too_many_points_are_refused(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(shapes, "MAX_POINTS", 31)
    with pytest.raises(HarnessError, match="limit of 31"):
        read_cloud(write_cloud(tmp_path / f"a{ending}", cloud()))
