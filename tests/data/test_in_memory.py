import numpy as np
import pandas as pd
import pytest
import torch
import trimesh

from harness.data.catalog import load_dataset
from harness.data.in_memory import from_arrays, from_torch_geometric
from harness.errors import HarnessError
from tests.data.builders import cloud, clouds, write_folder


def test_arrays_give_the_dataset_that_their_files_give(tmp_path):
    write_folder(tmp_path, "a/train/0.npy", "b/train/0.npy", "a/test/0.npy", "b/test/0.npy")
    dataset = from_arrays(clouds(2), ["a", "b"], clouds(2, seed=2), ["a", "b"], up_axis="z")
    from_files = load_dataset(tmp_path, None, "z")
    assert dataset.fingerprint == from_files.fingerprint
    np.testing.assert_array_equal(dataset.test.points, from_files.test.points)


def test_ragged_unlabelled_clouds():
    dataset = from_arrays([cloud(0, 20), cloud(1, 30, 6)], name="modelnet40")
    assert (dataset.name, dataset.train.sizes.tolist(), dataset.train.labels) == ("own-modelnet40", [20, 30], None)


def test_labels_are_numbered_and_split():
    dataset = from_arrays(clouds(10), np.repeat([[10], [2]], 5, axis=0))
    assert (dataset.class_names, dataset.test.labels.tolist(), len(dataset.train)) == (("2", "10"), [1, 0], 8)


@pytest.mark.parametrize("index", [[3, 1, 0, 2], [7, 7, 9, 20], list("abcd")])
def test_columns_of_a_frame_are_paired_by_position(index):
    points = list(clouds(4))
    labels, parts = [0, 1, 1, 0], [(each[:, 0] > 0) * 1 for each in points]
    frame = pd.DataFrame({"cloud": points, "label": labels, "parts": parts}, index)
    names = pd.Series(["cup", "mug"], [1, 0])
    expected = from_arrays(points, labels, train_parts=parts, class_names=["cup", "mug"]).fingerprint
    assert from_arrays(frame.cloud, frame.label, train_parts=frame.parts, class_names=names).fingerprint == expected
    assert from_arrays(frame[["cloud"]], frame[["label"]], train_parts=parts, class_names=names).fingerprint == expected


def test_class_names_by_label_need_not_count_from_zero():
    assert from_arrays(clouds(6), [1, 5] * 3, class_names={5: "mug", 1: "cup"}).class_names == ("cup", "mug")


def test_parts():
    dataset = from_arrays(clouds(5), train_parts=clouds(5)[..., 0] > 0)
    assert (dataset.category_parts, dataset.test.parts.shape) == (((0, 1),), (1, 32))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((cloud(),), "one cloud"),
        (([],), "no training shapes"),
        (({1: cloud(), 0: cloud(1)}, [0, 1]), "is a dict"),
        ((clouds(2), {1: 0, 0: 1}), "is a dict"),
        ((clouds(2), [0, 1], clouds(2), [0, 1]), "is also a scored shape"),
        ((clouds(2), [0]), "1 entries for 2 clouds"),
        ((clouds(2), [0.5, 1]), "whole number"),
        ((clouds(2), [0, 1], clouds(2)), "Label every shape"),
        ((clouds(2), None, clouds(2)), "Test shapes need labels"),
        ((clouds(2), [0, 1], clouds(1), [2]), r"test\[0\].*no training shape"),
        (([cloud() * np.nan, cloud(), np.ones((4, 3))],), r"train\[0\]: has a NaN.*\n.*train\[2\]: holds only one"),
    ],
)
def test_bad_arrays_are_explained(arguments, message):
    with pytest.raises(HarnessError, match=message):
        from_arrays(*arguments)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_geometric_clouds_meshes_and_parts():
    from torch_geometric.data import Data

    graphs = [Data(pos=torch.tensor(cloud(seed)), y=torch.tensor([seed % 2])) for seed in range(4)]
    expected = from_arrays(clouds(2), [0, 1], clouds(2, seed=2), [0, 1], class_names="ab")
    assert from_torch_geometric(graphs[:2], graphs[2:], class_names="ab").fingerprint == expected.fingerprint

    box = trimesh.creation.box()
    meshes = from_torch_geometric([Data(pos=torch.tensor(box.vertices), face=torch.tensor(box.faces).T)])
    assert len(np.unique(meshes.train.points[0], axis=0)) == 8192

    for graph in graphs:
        graph.category, graph.y = graph.y, torch.arange(32) % 2 + 2 * graph.y
    assert from_torch_geometric(graphs[:2], graphs[2:]).category_parts == ((0, 1), (2, 3))


@pytest.mark.parametrize("columns", [["intensity", "x", "y", "z"], ["Z", "Y", "X"]])
def test_a_data_frames_coordinates_are_found_by_name(columns):
    arrays = clouds(2)
    named = [dict(zip("xyz", each.T, strict=True), intensity=each[:, 0] ** 2) for each in arrays]
    frames = [pd.DataFrame({column: each[column.lower()] for column in columns}) for each in named]
    np.testing.assert_array_equal(from_arrays(frames).train.points, from_arrays(arrays).train.points)
