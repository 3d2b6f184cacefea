"""The probe of PointNet and DGCNN takes each cloud's first points, which therefore have to cover the shape."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import harness
from harness.backbones.dgcnn import DGCNN
from harness.backbones.pointnet import PointNet
from harness.data.catalog import load_dataset


@pytest.mark.parametrize("backbone", [PointNet, DGCNN])
def test_the_probe_takes_the_first_1024_points(backbone):
    view, clouds = backbone.probe_recipe(backbone.defaults("paper")), torch.rand(2, 2048, 3)
    assert view.for_testing(clouds).equal(clouds[:, :1024]) and not view.is_random(2048)


def gap_ratio(cloud):
    """How far the points lie from the first 128, over how far they lie from a random 128."""
    drawn = np.random.default_rng(1).permutation(cloud)[:128]
    return KDTree(cloud[:128]).query(cloud)[0].mean() / KDTree(drawn).query(cloud)[0].mean()


def scan():
    """A cloud stored from one end to the other."""
    points = np.random.default_rng(0).random((2000, 3))
    return points[points[:, 0].argsort()]


def test_own_clouds_in_scan_order_are_not_cropped():
    assert gap_ratio(scan()) > 3
    assert gap_ratio(harness.from_arrays([scan()]).train.points[0]) < 1.2


def test_shapenetparts_files_are_not_cropped_and_keep_their_parts(tmp_path):
    (tmp_path / "02691156").mkdir()
    (tmp_path / "train_test_split").mkdir()
    (tmp_path / "train_test_split/shuffled_train_file_list.json").write_text('["shape_data/02691156/plane"]')
    points = scan()
    np.savetxt(tmp_path / "02691156/plane.txt", np.column_stack([points, points, points[:, 0] > 0.5]))
    shape = load_dataset("shapenetpart", tmp_path).train[0]
    assert gap_ratio(shape.points) < 1.2
    assert shape.points[shape.parts == 0, 0].max() < shape.points[shape.parts == 1, 0].min()
