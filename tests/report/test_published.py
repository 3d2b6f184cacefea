import statistics

import pytest

from harness.differences import Difference
from harness.errors import HarnessError
from harness.plugins.published import read_published
from harness.report.api import scores
from harness.runs.store import Store
from tests.report.made_up import every_protocol, record, save, seeds

SHAPENETPART_TEST_SHAPES = [341, 14, 11, 158, 704, 14, 159, 80, 286, 83, 51, 38, 44, 12, 31, 848]


def test_figures_sit_beside_the_papers_own_reading(tmp_path):
    frame = scores(save(tmp_path, every_protocol(n=10, precision="float16"))).dropna(subset="paper_mean")
    found = {(row.dataset, row.setting, row.metric, row.selection): row.paper_mean for row in frame.itertuples()}
    assert len(frame) == len(found) == 13
    assert found["modelnet40", "svm", "accuracy", "last"] == 93.7
    assert found["modelnet40", "voting", "accuracy", "best"] == 94.1
    assert found["shapenetpart", "restricted", "instance_miou", "best"] == 85.8
    assert set(frame["differences"]) == {"", "other hardware (paper: RTX A5500)"}


@pytest.mark.parametrize(("backbone", "figure"), [("pointnet", 88.5), ("dgcnn", 90.7)])
def test_figures_follow_the_backbone(tmp_path, backbone, figure):
    frame = scores(save(tmp_path, [record(method="point-jem", backbone=backbone)]))
    assert frame["paper_mean"].tolist() == [figure]


@pytest.mark.parametrize("job", [{"preset": "demo"}, {"pretrain_data": "demo-unlabelled"}, {"method": "mine"}])
def test_demos_and_unpublished_methods_get_no_figure(tmp_path, job):
    assert scores(save(tmp_path, [record(**job)]))["paper_mean"].isna().tolist() == [True]


def test_differences_join_the_jobs_with_those_from_the_paper(tmp_path):
    save(tmp_path, seeds([90, 91], pretrain_data="modelnet40", precision="float16", differences=["small preset"]))
    expected = "small preset; pretrained on modelnet40 (paper: shapenet55); 2 seeds (paper: 10 seeds)"
    assert scores(tmp_path)["differences"].tolist() == [expected]


def test_known_departures_are_stated(tmp_path):
    frame = scores(save(tmp_path, every_protocol(method="point-jem", backbone="dgcnn", pretrain_data="modelnet40")))
    segmentation = frame[frame["protocol"] == "part-seg"].dropna(subset="paper_mean")
    assert segmentation["differences"].str.contains("1,024 points").tolist() == [True] * 3


def test_no_shipped_figure_hides_another(methods):
    for path in methods.glob("*.toml"):
        figures = read_published(path, path.stem).figures
        assert len({figure.subject for figure in figures}) == len(figures) > 0


def test_pointjem_categories_average_to_its_instance_miou(methods):
    means = [
        each.mean for each in read_published(methods / "point_jem.toml", "point-jem").figures if "/" in each.metric
    ]
    assert statistics.fmean(means, SHAPENETPART_TEST_SHAPES) == pytest.approx(85.3, abs=0.01)


@pytest.mark.parametrize("content", ["[published", "published = 3", "[[published.tables]]\nmean = 1"])
def test_a_faulty_file_is_named(tmp_path, methods, content):
    (methods / "point_jepa.toml").write_text(content)
    with pytest.raises(HarnessError, match=r"point_jepa\.toml"):
        scores(save(tmp_path, [record()]))


def figures_file(path, mean, more=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {"paper": "Mine", "where": "Table 1", "rule": "Last.", "backbone": "transformer", "selection": "last"}
    names |= {"protocol": "linear-probe", "dataset": "modelnet40", "setting": "svm", "metric": "accuracy"}
    lines = [f'{key} = "{value}"' for key, value in names.items()]
    path.write_text("\n".join(["[[published.tables]]", *lines, f"mean = {mean}", more]))


def test_figures_come_from_beside_the_results_or_the_stored_copy_and_never_the_current_folder(tmp_path, monkeypatch):
    results = save(tmp_path / "project" / "results", [record()])
    figures_file(tmp_path / "methods" / "point_jepa.toml", 1)
    (tmp_path / "methods" / "point_jepa.py").write_text("from harness import Method\nclass Mine(Method): ...")
    monkeypatch.chdir(tmp_path)
    assert scores(results)["paper_mean"].tolist() == [93.7]
    figures_file(Store(results).published_path("point-jepa"), 2)
    assert scores(results)["paper_mean"].tolist() == [2]
    figures_file(tmp_path / "project" / "methods" / "point_jepa.toml", 3)
    monkeypatch.chdir(results)
    assert scores(".")["paper_mean"].tolist() == [3]


@pytest.mark.parametrize(
    ("pattern", "is_accepted"),
    [("mask", True), ("mask=[1]", True), ("m*=*", True), ("mask=2", False), ("mask=[12]", False), ("in words", False)],
)
def test_a_difference_is_accepted_by_its_key_or_value_and_never_by_its_wording(tmp_path, pattern, is_accepted):
    figures_file(Store(tmp_path).published_path("mine"), 90, f'accepted = ["{pattern}", "my own departure"]')
    differences = [Difference("mask", "[1]", "in words"), "my own departure"]
    [verdict] = scores(save(tmp_path, [record(90, method="mine", differences=differences)]))["verdict"]
    assert bool(verdict) == is_accepted
