"""Who is compared with whom, from records to scores.csv."""

import json

import numpy as np
import pytest

from harness.report.api import scores
from tests.report.made_up import noisy_probe, probe, record, save, seeds
from tests.report.reading import printed

RECIPE = {"protocol": {"epochs": 9, "frozen": 0.75}, "backbone": {"width": 384, "dropout": 0.1, "qkv_bias": True}}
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
    assert output.count("●") - 1 == 2  # one is in the legend
    assert "compare checkpoints, not methods. They count test-set noise" in output
    assert "c vs untrained (transformer, shapenet55): ahead in 1 of 1 score, comparing checkpoints" in output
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


def test_the_control_serves_other_pretraining_sets_and_unfrozen(tmp_path):
    data = {"modelnet40": "m"}
    frame = by_method(
        tmp_path,
        noisy_probe(90, method="a", settings=RECIPE, fingerprints=data | {"shapenet55": "s"}),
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
        {"fingerprints": {"modelnet40": "other"}},
        {"code": {"protocol": "2"}},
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


def test_only_the_control_may_differ_in_what_is_frozen(tmp_path):
    runs = noisy_probe(90, method="a", settings=RECIPE), noisy_probe(70, method="b", settings=CONTROL)
    assert by_method(tmp_path, *runs)["leads"].isna().all()
    assert "linear-probe.frozen=0.75" in printed(tmp_path)


def test_the_control_is_one_row_whichever_set_gave_its_statistics(tmp_path):
    for name in ("modelnet40", "scans"):
        save(tmp_path, noisy_probe(90, method="mine", dataset=name))
        save(tmp_path, noisy_probe(70, method="untrained", dataset=name, pretrain_data=name))
    assert printed(tmp_path).count("\nuntrained  ") == 1


def test_the_control_is_named_by_its_file(tmp_path, methods):
    (methods / "random_net.py").touch()
    (methods / "random_net.toml").write_text("[control]")
    frame = by_method(tmp_path, noisy_probe(90, method="mine"), noisy_probe(70, method="random-net"))
    assert round(frame.loc["mine", "gain"]) == 20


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


def test_a_lower_error_is_better(tmp_path):
    for name, errors in {"low": (1, 1.2, 1.1), "high": (9, 9.1, 9.3)}.items():
        save(tmp_path, seeds([{("s", "rotation_error", "last"): each} for each in errors], method=name))
    assert scores(tmp_path).set_index("method")["leads"].to_dict() == {"high": False, "low": True}
    assert "low vs high (transformer, shapenet55): ahead in 1" in printed(tmp_path)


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
    for path in (tmp_path / "records").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    assert by_method(tmp_path).equals(before)


@pytest.mark.parametrize("results", [[], [1], ["x", "y"], [[1], [2]]])
def test_unusable_per_shape_results_are_left_out_and_said_to_be(tmp_path, results):
    path = next((save(tmp_path, noisy_probe(90) + noisy_probe(70, method="untrained")) / "records").iterdir())
    content = json.loads(path.read_text())
    content["outcome"]["per_shape"]["svm/last"] = results
    path.write_text(json.dumps(content))
    assert "lack per-shape results" in printed(tmp_path)
