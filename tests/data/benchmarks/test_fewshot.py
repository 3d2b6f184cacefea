import numpy as np
import pytest

from harness.data.catalog import published_folds
from harness.errors import HarnessError
from tests.data.builders import cloud, folds, write_pickle


@pytest.mark.parametrize("name", ["{way}way_{shot}shot", "{way}way{shot}shot"])
def test_a_fold_has_episode_labels(tmp_path, name):
    folds(tmp_path / "ModelNetFewshot", name=name)
    fold = published_folds(tmp_path, 5, 10, 3)
    assert (len(fold.train), len(fold.test), fold.benchmark) == (50, 100, "modelnet40")
    assert fold.train.labels[:6].tolist() == [0, 1, 2, 3, 4, 0]
    assert fold.class_names == ("xbox", "wardrobe", "vase", "tv_stand", "toilet")
    np.testing.assert_array_equal(fold.train.points[0], cloud(3000, 8, 6)[:, :3])
    assert fold.fingerprint != published_folds(tmp_path, 5, 10, 4).fingerprint


def test_absent_or_unpublished_folds_are_none(tmp_path):
    assert published_folds(None, 5, 10, 0) is None
    assert published_folds(tmp_path, 5, 10, 0) is None
    folds(tmp_path / "ModelNetFewshot")
    assert published_folds(tmp_path, 3, 1, 0) is None


def test_incomplete_or_wrong_folds_are_an_error(tmp_path):
    folds(tmp_path / "ModelNetFewshot")
    place = tmp_path / "ModelNetFewshot" / "5way_10shot"
    with pytest.raises(HarnessError, match="10way_10shot lacks"):
        published_folds(tmp_path, 10, 10, 0)
    with pytest.raises(HarnessError, match="no fold 10"):
        published_folds(tmp_path, 5, 10, 10)
    write_pickle(place / "1.pkl", {"train": []})
    with pytest.raises(HarnessError, match="not a 5-way"):
        published_folds(tmp_path, 5, 10, 1)
    (place / "7.pkl").unlink()
    with pytest.raises(HarnessError, match=r"lacks 7\.pkl"):
        published_folds(tmp_path, 5, 10, 0)
