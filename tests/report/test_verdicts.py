import math

import pytest

from harness.report.api import scores
from tests.report.made_up import record, save, seeds
from tests.report.reading import printed

TEN = [93.7] * 10


def judged(folder, records):
    [row] = scores(save(folder, records)).dropna(subset="paper_mean").to_dict("records")
    return row


@pytest.mark.parametrize(
    ("mean", "verdict"), [(93.1, "below"), (93.2, "reproduced"), (94.2, "reproduced"), (94.3, "above")]
)
def test_steady_runs_have_half_a_point(tmp_path, mean, verdict):
    row = judged(tmp_path, seeds([mean] * 10))
    assert (row["verdict"], row["margin"], row["gap"]) == (verdict, 0.5, pytest.approx(mean - 93.7))
    assert f"point-jepa on transformer: 1 {verdict}" in printed(tmp_path)


def test_noisy_folds_have_a_wider_margin_and_go_by_the_best_epoch(tmp_path):
    best, last = (("5-way-10-shot", "accuracy", rule) for rule in ("best", "last"))
    folds = [{best: 93, last: 50}, {best: 99, last: 50}] * 5
    row = judged(tmp_path, seeds(folds, protocol="few-shot", spread="folds"))
    assert row["margin"] == pytest.approx(1.96 * math.sqrt(10 / 10 + 2.2**2 / 10))
    assert (row["selection"], row["verdict"]) == ("best", "reproduced")


@pytest.mark.parametrize(
    "job",
    [
        {"differences": ["train_positions=true"]},
        {"differences": ["train_positions=false"]},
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
    row = judged(tmp_path, [each for run in range(3) for each in seeds(TEN, pretrain_seed=run)])
    assert (row["verdict"], row["differences"]) == ("reproduced", "3 pretraining runs (paper: 10 seeds)")


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [([], ""), (["modelnet40.release=normal_resampled"], "reproduced")],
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
