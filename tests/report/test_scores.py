import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import HarnessError
from harness.report.api import runs, scores
from tests.report.made_up import record, save, seeds


def only_row(folder, records):
    [row] = scores(save(folder, records)).to_dict("records")
    return row


def test_seeds_give_a_mean_and_a_sample_deviation(tmp_path):
    row = only_row(tmp_path, seeds([90, 92, 94]))
    assert (row["n"], row["mean"], row["std"], row["spread"]) == (3, 92, pytest.approx(2), "seeds")
    assert (row["ci_low"], row["ci_high"]) == pytest.approx((87.03, 96.97), abs=0.01)


def test_one_seed_has_no_deviation(tmp_path):
    assert math.isnan(only_row(tmp_path, seeds([90]))["std"])


@given(st.lists(st.lists(st.floats(0, 100), min_size=1, max_size=3), min_size=2, max_size=3))
def test_several_pretrainings_count_once_each(values):
    records = [each for index, run in enumerate(values) for each in seeds(run, pretrain_seed=index)]
    with tempfile.TemporaryDirectory() as folder:
        row = only_row(Path(folder), records)
    means = [statistics.fmean(run) for run in values]
    assert (row["n"], row["jobs"], row["spread"]) == (len(values), len(records), "pretraining runs")
    assert row["mean"] == pytest.approx(statistics.fmean(means))
    assert row["std"] == pytest.approx(statistics.stdev(means), abs=1e-9)


def test_failed_and_missing_seeds_are_counted(tmp_path):
    row = only_row(tmp_path, [*seeds([90, 92], planned_seeds=5), record(seed=2, planned_seeds=5, error="no memory")])
    assert (row["n"], row["planned_n"], row["failed_jobs"], row["mean"]) == (2, 5, 1, 91)


@pytest.mark.parametrize("finished", [1, 2])
def test_a_failed_pretraining_is_a_missing_run(tmp_path, finished):
    errors = [None] * finished + ["NaN"] * (3 - finished)
    parents = [record({}, protocol=None, pretrain_seed=seed, error=error) for seed, error in enumerate(errors)]
    probes = [
        each for at in range(finished) for each in seeds([93.7] * 10, pretrain_seed=at, parent=parents[at].job.id)
    ]
    row = only_row(tmp_path, parents + probes)
    assert (row["n"], row["planned_n"], row["verdict"]) == (finished, 3, "")


@pytest.mark.parametrize(
    ("one", "other", "labels"),
    [
        ({}, {"overrides": {"method.ratio": [0.1, 0.2]}}, {"", "method.ratio=0.1,0.2"}),
        ({}, {"pretrain_data": "modelnet40"}, {"pretrained on shapenet55", "pretrained on modelnet40"}),
        ({"fingerprints": {"x": "a" * 16}}, {"fingerprints": {"x": "b" * 16}}, {"x data aaaaaaaa", "x data bbbbbbbb"}),
        ({}, {"code": {"method": "2"}}, {"method code 1", "method code 2"}),
        ({}, {"precision": "bf16"}, {"float32", "bf16"}),
        ({}, {"settings": {"protocol": {"c": 1}}}, {"", "protocol.c=1"}),
        ({"group": "a"}, {"group": "b", "hardware": "H100"}, {"CPU", "H100"}),
        ({"group": "a"}, {"group": "b"}, {"group a", "group b"}),
    ],
)
def test_groups_stay_apart_and_are_named_by_what_differs(tmp_path, one, other, labels):
    frame = scores(save(tmp_path, [record(80, **one), record(90, **other)]))
    assert sorted(frame["mean"]) == [80, 90]
    assert set(frame["variant"]) == labels


def test_groups_in_different_columns_need_no_name(tmp_path):
    records = [record(dataset=name, fingerprints={name: name}, precision=name) for name in ("a", "b")]
    assert set(scores(save(tmp_path, records))["variant"]) == {""}


def test_runs_lists_each_score_of_each_success(tmp_path):
    both = {("voting", "accuracy", "best"): 91, ("voting", "accuracy", "last"): 90}
    save(tmp_path, [record(both, seed=4), record(seed=5, error="x"), record({}, protocol=None)])
    assert runs(str(tmp_path))[["seed", "selection", "value"]].to_numpy().tolist() == [[4, "best", 91], [4, "last", 90]]


def test_merging_counts_a_job_once_and_prefers_its_success(tmp_path):
    first = save(tmp_path / "a", [record(90, seed=0), record(seed=1, error="x")])
    second = save(tmp_path / "b", seeds([90, 92, 94]))
    [row] = scores([first, second, first]).to_dict("records")
    assert (row["n"], row["mean"], row["failed_jobs"]) == (3, 92, 0)


def test_reference_results_are_never_pooled(tmp_path):
    save(tmp_path, [record(80, seed=0)])
    reference = save(tmp_path / "reference", [record(90, seed=1)])
    assert scores(tmp_path)["mean"].tolist() == scores([tmp_path, reference])["mean"].tolist() == [80]
    assert scores(reference)["mean"].tolist() == [90]


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b"\xff\xfe", b'{"format_version": 1}', b'{"format_version": 99}']
)
def test_an_unreadable_record_is_named_and_skipped(tmp_path, content):
    save(tmp_path, [record(90)])
    (tmp_path / "records" / "bad.json").write_bytes(content)
    with pytest.warns(UserWarning, match=r"bad\.json"):
        assert scores(tmp_path)["mean"].tolist() == [90]


def test_an_empty_folder_gives_empty_frames(tmp_path):
    assert scores(tmp_path)["mean"].tolist() == runs(tmp_path)["value"].tolist() == []


def test_a_mistyped_folder_is_refused(tmp_path):
    with pytest.raises(HarnessError, match="typo is not a folder"):
        scores([save(tmp_path, [record()]), tmp_path / "typo"])


def test_reporting_imports_no_torch_and_the_command_nothing_heavy(tmp_path):
    program = """
import pathlib, sys
from harness.cli.report import report
assert "pandas" not in sys.modules
report([pathlib.Path(sys.argv[1])], figures=False)
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", program, save(tmp_path, [record()])]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert finished.returncode == 0, finished.stderr
