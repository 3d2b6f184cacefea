"""The table that leads the report."""

import re

from harness import Metric
from tests.report.made_up import every_protocol, noisy_probe, record, save, seeds
from tests.report.reading import markdown, printed, tables


def summary(folder):
    return tables(folder)["Headline scores"]


def test_it_leads_every_output_with_a_column_for_each_protocol(tmp_path):
    output = printed(save(tmp_path, every_protocol()))
    assert output.startswith("Preset paper\n\nHeadline scores\n")
    assert re.search("#### (.*)", markdown(tmp_path))[1] == "Headline scores"
    assert re.search(r"textbf\{(.*?)\.", (tmp_path / "report/tables.tex").read_text())[1] == "Headline scores"
    assert re.search(r'class="card"><h\d>(.*?)<', (tmp_path / "report/report.html").read_text())[1] == "Headline scores"
    assert summary(tmp_path)[0][0][2:] == [
        "Few-shot, ModelNet40, 5-way-10-shot, accuracy",
        "Fine-tuning, ModelNet40, no-voting, accuracy",
        "Label fraction, ModelNet40, 1%, accuracy",
        "Linear probe, ModelNet40, svm, accuracy",
        "Part segmentation, ShapeNetPart, restricted, instance mIoU",
    ]


def test_a_row_has_its_display_name_size_hours_and_published_figure(tmp_path):
    pretraining = record({}, protocol=None)
    pretraining.details = {"pretrain_seconds": 136969, "parameters": 21_825_000, "macs": 2.04e9}
    pretraining.timed_on = "H100"
    probes = seeds([93.6, 93.8] * 5, parent=pretraining.job.id, precision="float16")
    rows, text = summary(save(tmp_path, [pretraining, *probes]))
    assert rows[0][3:] == ["Parameters", "Multiply-accumulates", "Pretraining time"]
    assert rows[1][0] == "*Transformer, pretrained on ShapeNet55*"
    assert rows[2:] == [
        ["Point-JEPA", "last", "93.7 ± 0.1", "21.8 M", "2.0 G", "38.0 h"],
        ["", "paper", "93.7 ± 0.2", "–", "–", "–"],
        ["", "gap", "+0.0 reproduced", "–", "–", "–"],
    ]
    assert "timed on H100" in text


def test_the_time_is_of_one_machine_and_of_runs_that_had_it_alone(tmp_path):
    runs = []
    for seed, (hours, machine) in enumerate([(50, ""), (50, ""), (50, ""), (90, "CPU"), (2, "H100"), (4, "H100")]):
        pretraining = record({}, protocol=None, pretrain_seed=seed)
        pretraining.details, pretraining.timed_on = {"pretrain_seconds": 3600 * hours}, machine
        runs += [pretraining, record(parent=pretraining.job.id, pretrain_seed=seed)]
    rows, text = summary(save(tmp_path, runs))
    assert rows[2][-1] == "3.0 h" and re.findall(r"timed on (\w+)", text) == ["H100"]


def test_a_protocol_with_only_a_best_reading_keeps_its_column(tmp_path):
    rows, _ = summary(
        save(tmp_path, [record(80, method="a"), record({("s", "accuracy", "best"): 70}, method="a", protocol="z")])
    )
    assert rows[2:] == [["a", "last", "80.0", "–"], ["", "best", "–", "70.0"]]


def test_a_score_under_other_conditions_is_flagged_and_no_hash_is_shown(tmp_path):
    first = {"fingerprints": {"pretraining": "0"}}
    save(tmp_path, noisy_probe(90, method="a", **first) + noisy_probe(70, method="untrained"))
    save(tmp_path, noisy_probe(99, method="b", code={"loop": "abcdef123"}, **first))
    rows, text = summary(save(tmp_path, noisy_probe(80, method="c", fingerprints={"pretraining": "abcdef123"})))
    assert [row[0] for row in rows[1:] if row[1]] == ["a", "b [a]", "Untrained", "c", "Untrained"]
    assert "not comparable" in text and "(version 2)" in rows[-3][0] and "abcdef" not in text
    assert [row[0] for row in rows if row[1].startswith("**")] == ["a", "c"]


def test_imported_weights_are_no_version_of_a_pretraining_set(tmp_path):
    _, text = summary(save(tmp_path, [record(method="a", fingerprints={"pretraining": "0"}), record(method="b")]))
    assert "(imported)" in text and "version" not in text


def test_the_precision_is_named_where_runs_have_two(tmp_path):
    assert "float32" not in summary(save(tmp_path, [record(method="a")]))[1]
    assert "bfloat16" in summary(save(tmp_path, [record(method=name, precision="bfloat16") for name in "ab"]))[1]


def test_a_table_of_errors_says_that_lower_is_better(tmp_path):
    error = {"scores": {("svm", "mCE", "last"): 90}, "metric": Metric("lower", "%")}
    assert "Lower mCE is better" in printed(save(tmp_path, [record(**error)]))
