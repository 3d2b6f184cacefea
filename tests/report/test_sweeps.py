"""Ablations and grids, as the records name them."""

import re
from itertools import product

import pytest

from harness.plugins.published import ablations
from harness.report.api import scores
from tests.report.made_up import grid_point, noisy_probe, save, sweep, variant
from tests.report.reading import markdown, printed, tables


def ablation_tables(folder):
    return {title.partition(":")[0]: table for title, table in tables(folder).items() if title.startswith("je")}


def test_all_nine_share_their_jobs_and_leave_the_leaderboard_alone(tmp_path):
    rivals = sweep("jepa-masking")[-3:] + noisy_probe(92, method="untrained")
    alone = scores(save(tmp_path / "alone", rivals))["gain_p"].min()
    for name in ablations():
        save(tmp_path, sweep(name))
    found = tables(save(tmp_path, rivals))
    for name, ablation in ablations().items():
        rows, text = found[f"{name}: {ablation.title}"]
        assert [row[0].removesuffix(" (default)") for row in rows[1:]] == [row.label for row in ablation.rows]
        assert [float(row[-2]) for row in rows[1:]] == [row.mean for row in ablation.rows]
        gaps = [float(row[-1].split()[0].replace("−", "-")) for row in rows[1:] if "(default)" not in row[0]]
        assert len(gaps) == len(ablation.rows) - 1 and max(map(abs, gaps)) < 1
        assert ablation.where in text and "On the test set." in text
    leaderboard, _ = found["linear-probe: modelnet40, svm"]
    assert [row[0] for row in leaderboard if row[1] == "last"] == ["point-jem", "point-jepa", "untrained"]
    assert not any(title.startswith("Grid") for title in found)
    assert sum(row[0].startswith("▶") for title in found if "Table 5.1" in title for row in found[title][0]) == 3
    assert scores(tmp_path)["gain_p"].min() == alone


def test_a_row_answers_to_its_own_published_figure(tmp_path):
    frame = scores(save(tmp_path, sweep("jem-loss"))).set_index("variant")
    row = frame.loc["jed_weight=0, jeo_weight=0"]
    assert (row["paper_mean"], row["verdict"], row["paper_source"][-7:]) == (43.0, "reproduced", "Table 5")
    rows, _ = ablation_tables(tmp_path)["jem-loss"]
    assert rows[0] == ["setting", "last", "change", "paper", "gap"]
    assert rows[1][2].startswith("−45.") and "*" in rows[1][2]
    assert rows[-1][0] == "all three (default)" and rows[-1][1].startswith("**")


def test_other_conditions_get_a_table_of_their_own_and_no_verdict(tmp_path):
    save(tmp_path, sweep("jem-units") + sweep("jem-units", {"epochs": 2}))
    save(tmp_path, sweep("jem-units", fingerprints={"scored": "other"})[:3])
    output = printed(tmp_path)
    assert output.count("jem-units: Units") == 3
    assert "Ablation jem-units: 2 consistent." in output
    assert "Ablation jem-units (epochs=2): 2 without a verdict: epochs=2." in output


def verdicts(folder, accuracy=None):
    for name in (name for name in ablations() if name.startswith("jepa")):
        save(folder, sweep(name, accuracy=accuracy, n=10))
    return scores(folder).query("variant != ''").set_index("variant")["verdict"]


def test_a_constant_score_reproduces_no_ablation_row(tmp_path):
    found = verdicts(tmp_path, 93.3)
    assert set(found) == {"consistent", "above"}
    assert found["predictor_depth=2"] == "above" and found["predictor_depth=5"] == "consistent"


def test_the_papers_own_changes_are_reproduced_where_they_exceed_the_margin_and_each_counts_once(tmp_path):
    found = verdicts(tmp_path)
    assert set(found) == {"consistent", "reproduced"} and found["predictor_depth=2"] == "reproduced"
    tallies = " ".join(printed(tmp_path).split()).partition("Did it reproduce?")[2]
    assert sum(map(int, re.findall(r"(\d+) (?:reproduced|consistent)", tallies))) == len(found) + 1


def test_an_ablation_is_judged_by_its_changes_whatever_its_level(tmp_path):
    records = sweep("jem-loss")
    for each in records:
        each.scores[0].value -= 5
    frame = scores(save(tmp_path, records)).set_index("variant")
    assert frame.loc["", "verdict"] == "below" and set(frame["verdict"].drop("")) == {"reproduced"}


def test_without_its_default_row_an_ablation_has_no_verdict(tmp_path):
    assert set(scores(save(tmp_path, sweep("jem-loss")[:-3]))["verdict"]) == {""}
    assert "the default row has no score" in printed(tmp_path)


def test_a_grid_on_validation_names_its_winner_and_stays_out_of_the_test_scores(tmp_path):
    for lr, accuracy in {0.1: 70, 0.01: 90, 0.001: 89.9}.items():
        save(tmp_path, grid_point(accuracy, {"lr": lr}, split="val", n=1 if lr == 0.1 else 3))
    found = tables(save(tmp_path, variant(88, {"lr": 0.01})))
    rows, text = found["Grid of point-jepa on transformer, linear-probe: modelnet40, svm, on validation"]
    winner = scores(tmp_path).query("split == 'val'").sort_values("mean").iloc[-1]["variant"]
    assert f"Winner on modelnet40: {winner}, though not significantly" in text and "On validation shapes" in text
    assert not any("paper" in row for row in rows)
    assert [row[0] for row in found["linear-probe: modelnet40, svm"][0] if row[1] == "last"] == ["point-jepa"]


def test_tied_points_are_named_in_the_order_that_sweep_prints(tmp_path):
    flawless = 200  # beyond the made-up noise
    save(tmp_path, [each for lr in (0.3, 0.1, 0.2) for each in grid_point(flawless, {"lr": lr}, split="val", n=1)])
    assert "Winner on modelnet40: lr=0.1, tied with lr=0.2; lr=0.3" in printed(tmp_path)


def test_a_demo_sweep_has_no_published_column(tmp_path):
    save(tmp_path, sweep("jepa-target-ratio", preset="demo", dataset="demo-objects", pretrain_data="demo-pretrain"))
    [(rows, _)] = ablation_tables(tmp_path).values()
    assert (rows[0], len(rows)) == (["setting", "last", "change"], 7)
    assert "Saito" not in markdown(tmp_path)
    assert "Table 5.8" not in markdown(tmp_path)


def test_a_row_without_a_run_stays_in_its_table(tmp_path):
    rows, _ = ablation_tables(save(tmp_path, sweep("jepa-predictor-depth")[3:]))["jepa-predictor-depth"]
    assert rows[1] == ["2", "no score", "–", "92.5", "–"]


def test_runs_of_no_sweep_stay_in_the_leaderboard_however_many(tmp_path):
    save(tmp_path, variant(60, {"targets": 5}) + variant(50, {"targets": 6}))
    save(tmp_path, variant(90, {}) + variant(80, {"targets": 3}) + variant(70, {"lr": 1}))
    found = tables(tmp_path)
    names = [row[0] for row in found["linear-probe: modelnet40, svm"][0] if row[1] == "last"]
    assert names == [
        "point-jepa",
        *(f"point-jepa ({each})" for each in ("targets=3", "lr=1", "targets=5", "targets=6")),
    ]
    assert not any(title.startswith(("je", "Grid")) for title in found)


@pytest.mark.parametrize(("counts", "has_base"), [((4, 10), True), ((8, 10), False)])
def test_a_grid_has_a_column_for_each_key(tmp_path, counts, has_base):
    for targets, depth in product(counts, (6, 12)):
        save(tmp_path, grid_point(60 + targets + depth, {"targets": targets, "predictor_depth": depth}))
    found = tables(tmp_path)
    rows, _ = found["Grid of point-jepa on transformer, linear-probe: modelnet40, svm"]
    labels = [(row[0], row[1].removesuffix(" (default)")) for row in rows if row[0]]
    assert labels == [("predictor_depth", "targets"), *((str(d), str(t)) for d, t in product((6, 12), counts))]
    assert sum(row[-1].startswith("**") for row in rows) == 1
    assert ("linear-probe: modelnet40, svm" in found) == any("change" in row for row in rows) == has_base


@pytest.mark.parametrize("lacking", ["a seed", "a setting"])
def test_an_unfinished_point_does_not_win_a_grid(tmp_path, lacking):
    def point(accuracy, lr, setting):
        made = grid_point(accuracy, {"lr": lr}, split="val", setting=setting)
        for each in made:
            each.scores[0].setting = setting
        return made

    unfinished = point(85, 0.2, "easy") + (point(80, 0.2, "hard")[:2] if lacking == "a seed" else [])
    output = " ".join(printed(save(tmp_path, unfinished + point(95, 0.1, "easy") + point(60, 0.1, "hard"))).split())
    assert "Winner on modelnet40: lr=0.1" in output
    assert "Cannot win on modelnet40, as some jobs have no score: lr=0.2." in output
