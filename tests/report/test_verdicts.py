import math

import pytest

from harness.differences import Difference
from harness.report.api import scores
from harness.report.loading import published
from harness.report.papers import papers
from tests.report.made_up import record, save, seeds, voting
from tests.report.reading import printed, tables

TEN = [93.7] * 10


def judged(folder, records):
    [row] = scores(save(folder, records)).dropna(subset="paper_mean").to_dict("records")
    return row


@pytest.mark.parametrize(
    ("mean", "verdict"),
    [(93.1, "below"), (93.2, "consistent"), (93.5, "reproduced"), (94.2, "reproduced"), (94.3, "above")],
)
def test_steady_runs_have_half_a_point(tmp_path, mean, verdict):
    row = judged(tmp_path, seeds([mean] * 10))
    assert (row["verdict"], row["margin"], row["gap"]) == (verdict, 0.5, pytest.approx(mean - 93.7))
    assert f"point-jepa on transformer: 1 {verdict}" in printed(tmp_path)


def few_shot_verdicts(folder, name):
    """Point-JEPA's, for runs whose best epochs have the mean and the spread over folds of a published row."""
    [table] = [table for paper in papers() for table in paper.tables if table.where == "Table 5.4"]
    [row] = [row for row in table.rows if row.name == name]
    for index, column in enumerate(table.columns):
        figure = column.figure(published(row.method), "")
        mean, std = (figure.mean, figure.std) if figure else map(float, row.values[index].split("±"))
        folds = [
            {(column.setting, "accuracy", "best"): mean + d, (column.setting, "accuracy", "last"): 50}
            for d in (-std, std)
        ]
        save(folder, seeds(folds * 5, protocol="few-shot", spread="folds", setting=column.setting))
    frame = scores(folder).dropna(subset="paper_mean").set_index("setting")
    assert set(frame["margin"]) == {0.5} and set(frame["selection"]) == {"best"}
    return [frame.loc[column.setting, "verdict"] for column in table.columns]


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("Point2Vec", ["consistent", "consistent", "below", "below"]),
        ("PointGPT-S", ["below"] * 4),
        ("Point-M2AE", ["below"] * 4),
        ("Point-JEPA", ["consistent", "consistent", "reproduced", "reproduced"]),
    ],
)
def test_no_rivals_few_shot_row_reproduces_point_jepa(tmp_path, name, verdicts):
    assert few_shot_verdicts(tmp_path, name) == verdicts


def test_runs_too_noisy_to_tell_a_rival_apart_are_only_consistent(tmp_path):
    row = judged(tmp_path, seeds([91.7, 95.7] * 5))
    assert row["margin"] == pytest.approx(1.96 * math.sqrt(40 / 9 / 10 + 0.2**2 / 10))
    assert row["verdict"] == "consistent"


def test_a_figure_that_our_control_would_pass_is_only_consistent(tmp_path):
    assert judged(tmp_path, seeds(TEN) + seeds([93.5] * 10, method="untrained"))["verdict"] == "consistent"


def test_a_voting_margin_has_the_noise_of_both_sides_fine_tuned_models(tmp_path):
    [margin] = scores(save(tmp_path, voting(94.1, 0.3))).query("setting == 'voting'")["margin"].dropna()
    assert margin == pytest.approx(1.96 * math.sqrt(2 * 0.1 + 0.1**2 / 10), abs=0.01)


def test_a_misprint_gets_no_verdict(tmp_path):
    assert judged(tmp_path, seeds([90.02] * 10, method="point-mae"))["verdict"] == ""
    assert "without a verdict: the published figure is probably a misprint" in printed(tmp_path)


@pytest.mark.parametrize(("precision", "named"), [("float16", ""), ("bfloat16", "bfloat16 (paper: float16)")])
def test_another_precision_is_named(tmp_path, precision, named):
    row = judged(tmp_path, seeds(TEN, precision=precision))
    assert (row["verdict"], row["differences"]) == ("reproduced", named)


def test_an_allowed_overlap_stands_beside_every_score_and_rules_out_a_verdict(tmp_path):
    overlap = Difference("overlap", "150", "pretrained on 150 of the scored shapes")
    assert judged(tmp_path, seeds(TEN, differences=[overlap]))["verdict"] == ""
    assert all(overlap.text in text for _, text in tables(tmp_path).values())


@pytest.mark.parametrize(
    "job",
    [
        {"differences": ["train_positions=true"]},
        {"differences": ["train_positions=false"]},
        {"differences": ["ema_decay=0.995,1.0"]},
        {"differences": ["modelnet40.repeats"]},
        {"differences": ["imported=point2vec"], "method": "point-jepa@released", "pretrain_data": "unknown"},
    ],
)
def test_known_departures_are_named_beside_a_verdict(tmp_path, job):
    row = judged(tmp_path, seeds(TEN, **job))
    assert row["verdict"] == "reproduced"
    assert job["differences"][0] in row["differences"]


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        (seeds(TEN, preset="small", differences=["small preset"]), "small preset"),
        (seeds(TEN, differences=["epochs=2"]), "epochs=2"),
        (seeds(TEN, pretrain_data="modelnet40"), "pretrained on modelnet40 (paper: shapenet55)"),
        (seeds(TEN[:3]), "3 seeds (paper: 10 seeds)"),
        (seeds(TEN, planned_seeds=12), "some planned jobs have no score"),
        (seeds(TEN, differences=["origin_centres"]), "origin_centres"),
    ],
)
def test_other_conditions_take_the_place_of_a_verdict(tmp_path, records, reason):
    row = judged(tmp_path, records)
    assert (row["verdict"], row["gap"]) == ("", pytest.approx(0))
    assert f"1 without a verdict: {reason}" in " ".join(printed(tmp_path).split())


def test_more_evidence_than_the_paper_has_is_no_obstacle(tmp_path):
    row = judged(tmp_path, [each for run in range(3) for each in seeds(TEN, pretrain_seed=run, precision="float16")])
    assert (row["verdict"], row["differences"]) == ("reproduced", "3 pretraining runs (paper: 10 seeds)")


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [([], ""), (["modelnet40.release=normal_resampled"], "consistent")],
)
def test_a_paper_on_another_release_needs_that_release(tmp_path, differences, verdict):
    job = {"method": "point-mae", "protocol": "finetune"}
    job["differences"] = ["origin_centres", "recipe=method", *differences]
    row = judged(tmp_path, [record({("no-voting", "accuracy", "best"): 93.2}, **job)])
    assert row["verdict"] == verdict
    assert "normal_resampled" in row["differences"]


@pytest.mark.parametrize(
    ("hardware", "setting", "seconds", "verdict"),
    [
        ("NVIDIA RTX A5500", "measured", 29000, "reproduced"),
        ("NVIDIA RTX A5500", "measured", 20000, "below"),
        ("NVIDIA RTX A5500", "projected", 27000, ""),
        ("NVIDIA H100", "measured", 27000, ""),
    ],
)
def test_times_are_judged_only_on_the_papers_hardware(tmp_path, hardware, setting, seconds, verdict):
    times = {(setting, "pretrain_seconds", "last"): seconds}
    row = judged(tmp_path, [record(times, protocol="timing", dataset="shapenet55", hardware=hardware)])
    assert row["verdict"] == verdict
    assert math.isnan(row["gap"]) == ("H100" in hardware)
