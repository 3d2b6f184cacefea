"""The report shows the code last run, and the runs that were asked for."""

import pytest

from harness.errors import HarnessError
from harness.report.api import runs, scores
from harness.report.figures import plot
from harness.report.loading import load
from harness.runs.records import Origin
from tests.report.made_up import noisy_probe, record, save
from tests.report.reading import markdown, printed


def version(accuracy, code, requested, **job):
    return noisy_probe(accuracy, code={"method": code}, requested=requested, **{"method": "mine"} | job)


def test_only_the_code_last_run_is_shown_and_the_rest_is_counted(tmp_path):
    save(tmp_path, version(90, "a", 1) + version(60, "b", 2))
    assert scores(tmp_path)["mean"].round().tolist() == [60] and runs(tmp_path)["value"].max() < 70
    assert all("Left out: 1 row of superseded" in each for each in (printed(tmp_path), markdown(tmp_path)))
    [drawn] = plot(load([tmp_path]).records)
    assert drawn.figure.axes[0].dataLim.x1 < 70


def test_after_an_undo_the_first_code_is_shown_again(tmp_path):
    save(tmp_path, version(90, "a", 3) + version(60, "b", 2))
    assert scores(tmp_path)["mean"].round().tolist() == [90]
    assert "newest" not in printed(tmp_path, options=["--all"])


def test_all_adds_superseded_rows_marked_and_apart_with_no_verdict(tmp_path):
    save(tmp_path, version(93.7, "a", 1, method="point-jepa", n=10) + version(60, "b", 2, method="point-jepa", n=10))
    frame = scores(tmp_path, all=True).set_index("variant")
    assert frame["superseded"].to_dict() == {"": False, "superseded": True}
    assert frame["verdict"].to_dict() == {"": "below", "superseded": ""}
    output = printed(tmp_path, options=["--all"])
    assert "shapenet55, superseded:" in output and " vs " not in output and "Left out" not in output


def test_a_superseded_control_gives_no_current_gain(tmp_path):
    controls = version(50, "a", 1, method="untrained") + version(70, "b", 2, method="untrained", dataset="other")
    assert scores(save(tmp_path, version(90, "c", 3) + controls), all=True)["gain"].isna().all()


def test_a_failure_of_superseded_code_is_listed_only_with_all(tmp_path):
    save(tmp_path, [record(method="mine", code={"method": "typo"}, error="NameError"), *version(90, "fixed", 2)])
    assert "NameError" not in printed(tmp_path)
    assert "NameError" in printed(tmp_path, options=["--all"])


def test_a_row_kept_across_edits_says_so(tmp_path):
    kept = record(method="kept")
    kept.accepted_from = [Origin(id="old", code={"method": "0"})]
    output = printed(save(tmp_path, [kept, record(method="fresh")]))
    assert "kept [a]" in output and "[a] kept across edits" in output
    assert scores(tmp_path).set_index("method")["accepted_edits"].to_dict() == {"fresh": False, "kept": True}


def test_runs_are_chosen_by_method_or_tag(tmp_path):
    save(tmp_path, [record(method=name, tags=[f"of-{name}"]) for name in ("a", "a@theirs", "b", "untrained")])
    assert scores(tmp_path, method="a")["method"].tolist() == ["a", "a@theirs", "untrained"]
    assert runs(tmp_path, tag=["of-b"])["method"].tolist() == ["b"]
    printed(tmp_path, options=["--method", "a,b", "--tag", "of-b,of-untrained"])
    assert "| b |" in markdown(tmp_path) and "| a |" not in markdown(tmp_path)
    with pytest.raises(HarnessError, match=r"Unknown tag 'typo'. Choose from: of-a, "):
        scores(tmp_path, tag="typo")


def test_validation_scores_are_apart_and_beside_no_paper(tmp_path):
    output = printed(save(tmp_path, [record(93.0, split="val")]))
    assert "on validation shapes" in output and "93.7" not in output + markdown(tmp_path)
    save(tmp_path, [record(91.0)])
    frame = scores(tmp_path).set_index("split")
    assert frame["mean"].to_dict() == runs(tmp_path).set_index("split")["value"].to_dict() == {"test": 91, "val": 93}
    assert frame["paper_mean"].dropna().to_dict() == {"test": 93.7}
    test, validation = plot(load([tmp_path]).records)
    assert "Diamonds" in test.caption and "Diamonds" not in validation.caption
    assert validation.name.endswith("_val") and validation.caption.startswith("Validation scores")
