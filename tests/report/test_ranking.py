"""Who is compared with whom, from records to scores.csv."""

import json
import re

import numpy as np
import pytest

from harness.report.api import scores
from harness.runs.metrics import Metric
from tests.report.made_up import noisy_probe, probe, record, save, seeds, voting
from tests.report.reading import printed

RECIPE = {"protocol": {"epochs": 9, "frozen": 0.0}, "backbone": {"width": 384, "dropout": 0.1, "qkv_bias": True}}
CONTROL = {"protocol": {"epochs": 9, "frozen": 0.0}, "backbone": {"width": 384, "dropout": 0.0, "qkv_bias": False}}


def by_method(folder, *records):
    return scores(save(folder, [each for run in records for each in run])).set_index("method")


def test_the_best_and_its_ties_lead_and_gains_are_over_the_control(tmp_path):
    accuracies = {"a": 90, "b": 89.9, "c": 80, "untrained": 70}
    frame = by_method(tmp_path, *(noisy_probe(value, method=name) for name, value in accuracies.items()))
    assert frame["leads"].to_dict() == {"a": True, "b": True, "c": False, "untrained": False}
    a = frame.loc["a"]
    assert a["gain"] == pytest.approx(a["mean"] - frame.loc["untrained", "mean"])
    assert 17 < a["gain_low"] < a["gain"] < a["gain_high"] < 23
    assert (a["gain_p"] < 0.001, a["gain_compares"]) == (True, "checkpoints")
    output = printed(tmp_path)
    assert output.count("●") == 2 + 2 + 1  # in the summary, the leaderboard and the legend
    assert "compare checkpoints, not methods. They count test-set noise" in output
    assert "c vs untrained (transformer, shapenet55): ahead in 1 of 1 result, comparing checkpoints" in output
    assert (
        "a vs b (transformer, shapenet55): undecided in 1" in output
        or "b vs a (transformer, shapenet55): undecided" in output
    )


def test_a_row_that_any_other_beats_does_not_lead(tmp_path):
    """The highest mean is too noisy to beat anything."""
    runs = {"noisy": [60, 99, 90], "steady": [80, 80.2, 80.1], "untrained": [70, 70.1, 70.3]}
    frame = by_method(tmp_path, *(seeds(values, method=name) for name, values in runs.items()))
    assert frame["leads"].to_dict() == {"noisy": True, "steady": True, "untrained": False}


def test_a_method_behind_the_control_is_said_to_be(tmp_path):
    save(tmp_path, noisy_probe(60, method="mine") + noisy_probe(70, method="untrained"))
    assert "mine vs untrained (transformer, shapenet55): behind in 1" in printed(tmp_path)


@pytest.mark.parametrize(("methods", "factor"), [(1, 1), (2, 3), (11, 66)])
def test_holms_family_is_every_pair(tmp_path, methods, factor):
    """Each method is 30 shapes better than the control and like the others, so the least p is that of one such pair."""
    control, better = [0] * 30 + [1] * 170, [1] * 200
    alone = by_method(tmp_path / "alone", probe(better), probe(control, method="untrained"))["gain_p"].min()
    rivals = [probe(better, method=f"m{index}") for index in range(methods)]
    together = by_method(tmp_path / "all", *rivals, probe(control, method="untrained"))["gain_p"]
    assert together.dropna().tolist() == pytest.approx([factor * alone] * methods)


def test_the_control_serves_other_pretraining_sets(tmp_path):
    data = {"scored": "m"}
    frame = by_method(
        tmp_path,
        noisy_probe(90, method="a", settings=RECIPE, fingerprints=data | {"pretraining": "s"}),
        noisy_probe(80, method="b", settings=RECIPE, fingerprints=data, pretrain_data="modelnet40"),
        noisy_probe(70, method="untrained", settings=CONTROL, fingerprints=data, pretrain_data="modelnet40"),
    )
    assert frame["gain"].dropna().round().to_dict() == {"a": 20, "b": 10}
    assert frame["leads"].to_dict() == {"a": True, "b": True, "untrained": False}


@pytest.mark.parametrize(
    "other",
    [
        {"backbone": "dgcnn"},
        {"preset": "small"},
        {"fingerprints": {"scored": "other"}},
        {"fingerprints": {"folds": "other"}},
        {"code": {"protocol": "2"}},
        {"code": {"backbone": "2"}},
        {"code": {"loop": "2"}},
        {"precision": "bfloat16"},
        {"split": "val"},
        {"settings": CONTROL | {"protocol": {"epochs": 9, "frozen": 0.75}}},
        {"settings": CONTROL | {"backbone": {"width": 48}}},
        {"settings": CONTROL | {"protocol": {"epochs": 1, "frozen": 0.0}}},
    ],
)
@pytest.mark.parametrize("rival", ["untrained", "theirs"])
def test_runs_under_other_conditions_are_not_compared(tmp_path, other, rival):
    frame = by_method(
        tmp_path,
        noisy_probe(90, method="mine", settings=CONTROL),
        noisy_probe(70, method=rival, **{"settings": CONTROL} | other),
    )
    assert frame[["gain", "leads"]].isna().all(axis=None)
    assert all(f"{mean:.1f} ±" in printed(tmp_path) for mean in frame["mean"])


def test_two_pretraining_folders_of_one_name_are_two_blocks_with_one_control(tmp_path):
    runs = [noisy_probe(90, method=name, fingerprints={"pretraining": name * 9}) for name in "ab"]
    frame = by_method(tmp_path, *runs, noisy_probe(70, method="untrained", fingerprints={"pretraining": "c"}))
    assert frame["gain"].dropna().round().to_dict() == {"a": 20, "b": 20}
    output = printed(tmp_path)
    assert "a vs b" not in output and "b vs a" not in output
    assert all(f"pretrained on shapenet55, pretraining data {name * 8}:" in output for name in "ab")


def test_a_gain_is_from_the_control_like_the_method_or_else_the_backbones_own(tmp_path):
    like = {"": 70, "a": 60, "checkpoint": 50}
    controls = [noisy_probe(value, method="untrained", control_of=name) for name, value in like.items()]
    imported = noisy_probe(90, method="a@theirs", settings={"checkpoint": {}})
    frame = by_method(tmp_path, noisy_probe(90, method="a"), noisy_probe(90, method="b"), imported, *controls)
    assert frame["gain"].dropna().round().to_dict() == {"a": 30, "b": 20, "a@theirs": 40}
    output = printed(tmp_path)
    assert "\nuntrained (like a) " in output
    assert re.findall(r"- (\S+) vs (untrained.*?) \(transformer, shapenet55", output) == [
        ("a", "untrained (like a)"),
        ("a@theirs", "untrained (like checkpoint)"),
        ("b", "untrained"),
    ]


def test_another_methods_control_gives_no_gain(tmp_path):
    frame = by_method(tmp_path, noisy_probe(90, method="b"), noisy_probe(60, method="untrained", control_of="a"))
    assert frame["gain"].isna().all()


def test_the_control_is_one_row_whichever_set_gave_its_statistics(tmp_path):
    for name in ("modelnet40", "scans"):
        save(tmp_path, noisy_probe(90, method="mine", dataset=name))
        save(tmp_path, noisy_probe(70, method="untrained", dataset=name, pretrain_data=name))
    assert printed(tmp_path).count("\nuntrained  ") == 1


def test_the_record_says_which_run_is_the_control(tmp_path):
    runs = noisy_probe(70, method="random-net", control=True), noisy_probe(80, method="untrained", control=False)
    assert by_method(tmp_path, *runs)["gain"].dropna().round().to_dict() == {"untrained": 10}


def test_three_pretrainings_each_compare_methods(tmp_path):
    for name, accuracies in {"mine": (90, 84, 96), "untrained": (86, 85, 87)}.items():
        for seed, accuracy in enumerate(accuracies):
            save(tmp_path, noisy_probe(accuracy, method=name, pretrain_seed=seed))
    mine = scores(tmp_path).set_index("method").loc["mine"]
    assert (mine["gain_compares"], mine["gain_p"] > 0.2) == ("methods", True)
    assert "Tests compare methods" in printed(tmp_path)


def test_ranks_go_by_last_and_say_what_best_added(tmp_path):
    for name, (last, best) in {"steady": (90, 90.5), "lucky": (80, 99)}.items():
        values = [
            {("s", "accuracy", "best"): best, ("s", "accuracy", "last"): last + noise} for noise in (-0.1, 0, 0.1)
        ]
        save(tmp_path, seeds(values[:: 1 if name == "lucky" else -1], method=name))
    frame = scores(tmp_path).set_index(["selection", "method"])
    assert frame.loc["last", "leads"].to_dict() == {"lucky": False, "steady": True}
    assert frame.loc["best", "selection_gain"].to_dict() == pytest.approx({"lucky": 19, "steady": 0.5})
    assert "(+19.0)" in printed(tmp_path)
    assert "lack per-shape results" in printed(tmp_path)


@pytest.mark.parametrize(("better", "leader"), [("lower", "low"), ("higher", "high"), (None, None)])
def test_the_score_and_not_its_name_gives_the_direction_and_the_unit(tmp_path, better, leader):
    for name, values in {"low": (1, 1.2, 1.1), "high": (9, 9.1, 9.3)}.items():
        save(
            tmp_path, seeds([{("s", "accuracy", "last"): v} for v in values], method=name, metric=Metric(better, "mm"))
        )
    frame, output = scores(tmp_path), " ".join(printed(tmp_path).split())
    assert frame[frame["leads"].fillna(False)]["method"].tolist() == [leader] * bool(leader)
    assert "accuracy (mm)" in output and "9.1 ± 0.2" in output
    assert ('Protocol.metrics = {"name": Metric("lower", "mm")}' in output) == (" vs " not in output) == (not better)


def test_the_score_says_whether_it_is_a_cost(tmp_path):
    assert "linear-probe: costs" in printed(save(tmp_path, [record(metric=Metric("lower", "J", cost=True))]))


def test_shapes_count_in_the_metrics_own_unit(tmp_path):
    for name, own in {"mine": [9.0, 8.0, 10.0], "untrained": [10.0, 10.0, 13.0]}.items():
        values = {("svm", "distance", "last"): np.mean(own)}
        save(tmp_path, [record(values, method=name, shapes={"svm/last": own}, metric=Metric("lower", "mm"))])
    assert scores(tmp_path)["gain_p"].min() == pytest.approx(1 - (12 / 14) ** 0.5)


def test_identical_paired_differences_still_print_their_gain(tmp_path):
    frame = by_method(
        tmp_path, seeds([82, 92, 97], spread="folds"), seeds([80, 90, 95], spread="folds", method="untrained")
    )
    assert frame.loc["point-jepa", "gain"] == pytest.approx(2) and frame[["gain_p", "leads"]].isna().all(axis=None)
    assert "+2.0 (no test)" in printed(tmp_path)


def test_a_jobs_readings_and_its_votes_count_as_one_result(tmp_path):
    for name, mean in {"mine": 90, "untrained": 70}.items():
        noise = (0, 0.2, 0.1) if name == "mine" else (0.1, 0, 0.3)
        save(tmp_path, seeds([{(s, "accuracy", "last"): mean + d for s in "ab"} for d in noise], method=name))
        votes = [{("voting", "accuracy", "last"): mean + d} for d in noise]
        save(tmp_path, seeds(votes, method=name, spread="voting seeds", setting="voting"))
    assert "mine vs untrained (transformer, shapenet55): ahead in 1 of 1 result," in printed(tmp_path)


@pytest.mark.parametrize(("spread", "is_significant"), [(0.01, True), (1, False)])
def test_a_lead_in_voting_must_exceed_the_noise_of_the_fine_tuning_seeds(tmp_path, spread, is_significant):
    save(tmp_path, voting(91, spread, method="mine") + voting(90, spread, method="untrained"))
    [p] = scores(tmp_path).query("setting == 'voting'")["gain_p"].dropna()
    assert (p < 0.05) == is_significant


def test_votes_of_single_fine_tunings_compare_single_runs(tmp_path):
    save(tmp_path, voting(91, 0, n=1, method="mine") + voting(90, 0, n=1, method="untrained"))
    assert set(scores(tmp_path).query("setting == 'voting'")["gain_compares"]) == {"", "single runs"}


def test_a_frozen_run_gets_a_verdict_and_only_the_unfrozen_one_a_gain(tmp_path):
    def tuned(accuracy, frozen, **job):
        values = [
            {("no-voting", "accuracy", rule): accuracy + seed / 50 for rule in ("last", "best")} for seed in range(10)
        ]
        return seeds(values, protocol="finetune", settings={"protocol": {"frozen": frozen}}, **job)

    thawed = {"overrides": {"finetune.frozen": 0.0}, "differences": ["finetune.frozen=0.0"]}
    save(tmp_path, tuned(93.7, 0.75) + tuned(92, 0.0, **thawed) + tuned(91, 0.0, method="untrained"))
    frame = scores(tmp_path).query("method == 'point-jepa'").set_index(["selection", "variant"])
    assert frame.loc["best", "verdict"].to_dict() == {"": "consistent", "finetune.frozen=0.0": "below"}
    assert frame.loc["last", "gain"].dropna().to_dict() == {"finetune.frozen=0.0": pytest.approx(1)}
    summary = printed(tmp_path).partition("\nfinetune: ")[0]
    assert "92.1 ± 0.1" in summary and "93.8 ± 0.1" not in summary


def test_nothing_is_bold_without_a_test(tmp_path):
    assert by_method(tmp_path, [record(90, method="a")], [record(10, method="b")])["leads"].isna().all()


def test_segmentation_is_compared_by_each_shapes_iou(tmp_path):
    ious = np.array([[0.9, 0.8, 1.0], [0.89, 0.78, 0.97]])
    for name, own in zip(("mine", "untrained"), ious, strict=True):
        shapes = {"labels": [0, 1, 2], "svm/last": own.tolist()}
        save(tmp_path, [record(100 * own.mean(), method=name, shapes=shapes)])
    assert scores(tmp_path)["gain_p"].min() == pytest.approx(1 - (12 / 14) ** 0.5)


def test_a_reformatted_record_gives_the_same_test(tmp_path):
    before = by_method(tmp_path, noisy_probe(71), noisy_probe(70, method="untrained"))
    for path in (tmp_path / "records").glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    assert by_method(tmp_path).equals(before)


@pytest.mark.parametrize("results", [[], [1], [1, 2]])
def test_unusable_per_shape_results_are_left_out_and_said_to_be(tmp_path, results):
    runs = noisy_probe(90) + noisy_probe(70, method="untrained")
    runs[0].outcome.per_shape["svm/last"] = results
    assert "lack per-shape results" in printed(save(tmp_path, runs))


def test_a_lost_side_file_costs_only_the_test_of_shapes(tmp_path):
    before = by_method(tmp_path, noisy_probe(90), noisy_probe(70, method="untrained"))
    (lost := next((tmp_path / "records").glob("*.gz"))).unlink()
    with pytest.warns(UserWarning, match=lost.name):
        assert by_method(tmp_path)[["mean", "gain"]].equals(before[["mean", "gain"]])
    output = printed(tmp_path)
    assert "lack per-shape results" in output and f"{lost} is missing" in output


def test_a_higher_mean_from_easier_folds_alone_is_behind(tmp_path):
    """`mine` has finished only the three easy folds, and loses each of them."""
    control = seeds([95, 96.2, 97.1, 60, 61, 62], spread="folds", method="untrained")
    frame = by_method(tmp_path, seeds([90, 91, 92], spread="folds", method="mine", planned_seeds=6), control)
    assert frame.loc["mine", "gain"] == pytest.approx(-5.1)
    assert frame["leads"].to_dict() == {"mine": False, "untrained": True}
    assert "mine vs untrained (transformer, shapenet55): behind in 1" in printed(tmp_path)
