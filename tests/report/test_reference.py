"""The results that ship in results/reference."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from harness.exhibits import Clouds
from harness.report import figures
from harness.report.api import scores
from harness.report.loading import load
from harness.runs.store import Store

REFERENCE = Path(__file__).parents[2] / "results/reference"


def test_every_record_opens_and_holds_no_points_of_a_dataset():
    records = Store(REFERENCE).records()
    assert records and not any(record.error for record in records)
    assert not any(isinstance(each, Clouds) for record in records for each in record.outcome.exhibits.values())


def test_the_rendered_report_is_that_of_the_records():
    """If not, run scripts/add-reference results/reference."""
    rendered, current = pd.read_csv(REFERENCE / "scores.csv"), scores(REFERENCE)
    assert rendered["group"].tolist() == current["group"].tolist()
    for column in ("mean", "std", "paper_mean", "gain", "gain_low"):
        assert rendered[column].tolist() == pytest.approx(current[column].tolist(), nan_ok=True)


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_each_mean_and_deviation_in_a_table_of_the_manual_is_one_of_that_methods(page):
    last = pd.read_csv(REFERENCE / "scores.csv").query("selection == 'last' and setting != 'unrestricted'")

    def method(name):
        return "untrained" if "control" in name else re.sub(r"\W", "", name).lower()

    recorded = {(method(row.method), f"{row.mean:.1f} ± {row.std:.1f}") for row in last.itertuples()}
    rows = re.findall(r"^\|(.+?)(\|.*)", (REFERENCE.parents[1] / page).read_text(), re.MULTILINE)
    quoted = {(method(name), cell) for name, cells in rows for cell in re.findall(r"\| ([\d.]+ ± [\d.]+)", cells)}
    assert quoted and not quoted - recorded


def test_the_leaderboards_figures_have_room_for_every_method_and_control(monkeypatch):
    monkeypatch.setattr(figures, "KINDS", [figures.scores, figures.timing])
    records = [each for each in load([REFERENCE]).records if each.job.stage in ("pretraining", "linear-probe")]
    drawn = list(figures.plot(records))
    assert len(drawn) >= 2 and not [each.name for each in drawn if "lack of room" in each.caption]


def test_a_fresh_clone_has_no_file_in_the_way_of_the_report():
    tracked = subprocess.run(["git", "ls-files"], cwd=REFERENCE, capture_output=True, text=True).stdout.split()
    if not tracked:
        pytest.skip("this is not a clone")
    assert not [name for name in tracked if name.startswith("report/")]


def test_records_of_format_1_give_their_scores_and_their_ablation(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "runs/format_1", tmp_path / "results")
    stored = [json.loads(path.read_bytes())["outcome"]["scores"] for path in Store(folder).record_paths()]
    assert scores(folder)["mean"].tolist() == [score["value"] for own in stored for score in own] != []
    ablation = shutil.copytree(Path(__file__).parents[1] / "runs/format_1_ablation", tmp_path / "ablation")
    assert scores(ablation).query("variant == 'jed_weight=0.0'")["paper_mean"].max() == 83.7
