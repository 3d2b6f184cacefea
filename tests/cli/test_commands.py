import csv
import json
import subprocess
import sys

import pytest

from harness.execution.describe import available, settings_of
from harness.plugins.discovery import KINDS, discover


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "harness", *map(str, arguments)], capture_output=True, text=True)


def test_run_then_report(tmp_path):
    options = ["--set", "epochs=1", "--dataset", "demo-parts", "--pretrain-data", "demo-parts", "--results", tmp_path]
    run = command("run", "--method", "point-jem", "--method", "untrained", "--device", "cpu", *options)
    assert run.returncode == 0 and run.stderr.startswith("Preset demo, as there is no data folder")
    assert "\x1b" not in run.stderr
    assert "linear-probe" in command("report", "--no-figures", "--results", tmp_path).stdout
    with (tmp_path / "report/scores.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {(row["method"], row["n"], row["paper_mean"]) for row in rows} == {
        ("point-jem", "1", ""),
        ("untrained", "3", ""),  # each seed has its own random network
    }


@pytest.mark.parametrize("arguments", [["run", "--method", "nope"], ["run", "--set", "epochs"], ["bench", "nope"]])
def test_mistakes_get_one_line_and_a_failing_status(arguments):
    result = command(*arguments)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1


def test_bench_prints_one_line_of_json():
    result = json.loads(command("bench", "dgcnn-embed", "--batch", 1, "--steps", 1, "--device", "cpu").stdout)
    assert {"clouds_per_second", "peak_memory_mb"} <= result.keys()


def test_list_names_everything_within_100_columns():
    listing = command("list").stdout
    assert all(name in listing for name in available()["name"]) and max(map(len, listing.splitlines())) <= 100


@pytest.mark.parametrize("name", [name for kind in KINDS for name in discover(kind)])
def test_everything_lists_its_settings(name):
    assert len(settings_of(name, "small"))


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(discover("method").keys() - {"untrained"}))
def test_the_demo_learns(method, tmp_path):
    import harness

    scores = harness.run(f"{method},untrained", dataset="demo-objects", split="val", results=tmp_path, device="cpu")
    means = scores.query("metric == 'accuracy'").groupby(["method", "setting"])["value"].mean()
    assert (means[method] > means["untrained"] + 3).all() and means.max() < 99
