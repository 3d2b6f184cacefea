"""The papers' tables, with our rows among theirs."""

import pytest

from harness.report.papers import papers
from tests.report.made_up import every_protocol, record, save, seeds
from tests.report.reading import markdown, tables


def printed_tables(folder):
    return {
        title.partition(":")[0]: table for title, table in tables(folder).items() if ", " in title.partition(":")[0]
    }


def test_every_table_of_both_papers_appears_with_its_own_methods_figures(tmp_path):
    save(tmp_path, every_protocol())
    save(tmp_path, every_protocol(method="point-jem", backbone="dgcnn", pretrain_data="modelnet40"))
    found = printed_tables(tmp_path)
    thesis = [f"Point-JEPA thesis, Table 5.{number}" for number in range(1, 6)]
    paper = [f"PointJEM, Table {number}" for number in range(1, 5)]
    assert set(found) == {*thesis, "Point-JEPA thesis, sections 1.1 and 5.1", *paper}
    for each in papers():
        for table in each.tables:
            rows = {
                row[0].split(" [")[0]: row[-len(table.columns) :] for row in found[f"{each.name}, {table.where}"][0]
            }
            for row in table.rows:
                assert len(row.values) == (0 if row.method else len(table.columns))
                assert not row.method or "–" not in rows[row.name]
    few_shot = {row[0]: row[2:] for row in found[thesis[3]][0]}
    assert few_shot["Point-MAE"] == ["96.3 ± 2.5", "97.8 ± 1.8", "92.6 ± 4.1", "95.0 ± 3.0"]
    assert [row[-1] for row in found["Point-JEPA thesis, sections 1.1 and 5.1"][0][1:4]] == [
        "16.9 h",
        "12.1 h",
        "7.5 h",
    ]


def test_our_row_follows_its_papers_with_both_readings_and_the_verdict(tmp_path):
    values = [
        {("no-voting", "accuracy", "best"): 93 + d, ("no-voting", "accuracy", "last"): 92 + d} for d in (-0.1, 0.1)
    ]
    save(tmp_path, seeds(values * 5, protocol="finetune", method="point2vec", precision="float16"))
    save(tmp_path, seeds(values, protocol="finetune", method="mine", planned_seeds=10))
    rows, text = printed_tables(tmp_path)["Point-JEPA thesis, Table 5.2"]
    assert rows[-9:] == [
        ["Point2Vec", "", "94.8", "94.7"],
        ["▶ ours: point2vec (transformer)", "best", "–", "93.0 ± 0.1"],
        ["", "last", "–", "92.0 ± 0.1"],
        ["", "gap [a]", "–", "−1.7 below"],
        ["PointGPT-S", "", "94.0", "–"],
        ["Point-JEPA", "", "94.1 ± 0.1", "93.8 ± 0.2"],
        ["▶ ours: mine (transformer, pretrained on shapenet55)", "best", "–", "93.0 ± 0.1"],
        ["", "last", "–", "92.0 ± 0.1"],
        ["", "n", "–", "2/10 seeds"],
    ]
    assert "Our rows: Mean ± sd over 10 seeds" in text


def test_misprints_are_noted(tmp_path):
    rows, text = printed_tables(save(tmp_path, [record()]))["Point-JEPA thesis, Table 5.1"]
    assert ["Point-MAE [a,b]", "", "90.02"] in rows
    assert "probably a misprint" in text


@pytest.mark.parametrize("job", [{"preset": "demo"}, {"pretrain_data": "demo-pretrain"}])
def test_a_demonstration_is_in_no_papers_table(tmp_path, job):
    assert printed_tables(save(tmp_path, [record(**job)])) == {}
    assert "93.7" not in markdown(tmp_path)


@pytest.mark.parametrize(
    ("job", "overlaps"), [({}, True), ({"pretrain_data": "modelnet40"}, False), ({"method": "untrained"}, False)]
)
def test_overlaps_with_the_test_shapes_are_noted(tmp_path, job, overlaps):
    values = {("restricted", "instance_miou", rule): 85 for rule in ("best", "last")}
    found = tables(save(tmp_path, [record(values, protocol="part-seg", dataset="shapenetpart", **job)]))
    assert len(found) == 3
    for _, text in found.values():
        assert "26 test shapes" in text
        assert ("2,289" in text) == overlaps
