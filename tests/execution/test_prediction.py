"""Fine-tuned models label new files."""

import numpy as np
import pandas as pd
import pytest
import trimesh
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.errors import HarnessError

SIZES = {"=flat": (5, 5, 0.2), "tall": (0.2, 0.2, 5)}  # with z up


def scan(path, size, seed, count=200):
    """Its parts are 7 where x is positive, and else 3."""
    points = np.random.default_rng(seed).uniform(-1, 1, (count, 3)) * size
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(points + 100, columns=["x", "y", "z"]).assign(label=np.where(points[:, 0] > 0, 7, 3))
    table.to_csv(path, index=False)
    return table


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, size in SIZES.items():
        for number in range(20):
            scan(folder / f"scans/{name}/{number}.csv", size, number)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE", str(folder / "cache"))
        options = {"backbone": "pointnet", "preset": "demo", "seeds": 1, "up_axis": "z", "results": folder / "results"}
        steps = {"finetune.steps": 40, "part-seg.steps": 80}
        harness.run("untrained", "finetune,part-seg", dataset=folder / "scans", settings=steps, **options)
    return folder


def test_a_classifier_names_classes_and_remembers_the_up_axis(project, tmp_path):
    for number, size in enumerate(SIZES.values()):
        scan(tmp_path / f"new/{number}.csv", size, 99)
    options = f"--method untrained --protocol finetune --results {project / 'results'} --out {tmp_path / 'labels.csv'}"
    result = CliRunner().invoke(app, ["predict", str(tmp_path / "new"), *options.split()], catch_exceptions=False)
    table = pd.read_csv(tmp_path / "labels.csv")
    assert table["label"].tolist() == ["'=flat", "tall"] and table["confidence"].between(0.5, 1).all()
    assert "z up" in result.stderr


def test_a_segmenter_gives_every_point_the_users_own_label(project, tmp_path):
    truth = scan(tmp_path / "=flat/big.csv", SIZES["=flat"], 99, count=9000)
    options = {"method": "untrained", "protocol": "part-seg", "results": project / "results"}
    found = harness.predict(tmp_path / "=flat/big.csv", out=tmp_path / "labels.csv", **options)
    np.testing.assert_allclose(found[["x", "y", "z"]], truth[["x", "y", "z"]], rtol=1e-6)
    assert (found["label"] == truth["label"]).mean() > 0.85
    cloud = trimesh.load(tmp_path / "labels/big.csv.parts.ply")
    assert len(cloud.vertices) == 9000 and len(np.unique(cloud.colors, axis=0)) == 2


def test_what_cannot_be_labelled_is_named(project, tmp_path):
    scan(tmp_path / "a.csv", SIZES["tall"], 0)
    (tmp_path / "empty.xyz").touch()
    chosen = {"method": "untrained", "results": project / "results"}
    for files, options, words in (
        ("a.csv", {}, "has 2 models of untrained"),
        ("a.csv", {"protocol": "part-seg"}, "Pass --category"),
        ("a.csv", {"protocol": "finetune", "out": tmp_path / "a.csv"}, "would overwrite"),
        ("empty.xyz", {"protocol": "finetune"}, r"empty\.xyz: is empty"),
        ("a.csv", {"method": None, "checkpoint": tmp_path / "a.csv"}, "is not a model"),
    ):
        with pytest.raises(HarnessError, match=words):
            harness.predict(tmp_path / files, **chosen | options)
