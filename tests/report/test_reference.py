"""The results that ship in results/reference."""

from pathlib import Path

import pandas as pd
import pytest

from harness.exhibits import Clouds
from harness.report.api import scores
from harness.runs.store import Store, read_record

REFERENCE = Path(__file__).parents[2] / "results/reference"


def test_every_record_opens_and_holds_no_points_of_a_dataset():
    records = [read_record(path) for path in Store(REFERENCE).record_paths()]
    assert records and not any(record.error for record in records)
    assert not any(isinstance(each, Clouds) for record in records for each in record.outcome.exhibits.values())


def test_the_rendered_report_is_that_of_the_records():
    """If not, run scripts/add-reference results/reference."""
    rendered, current = pd.read_csv(REFERENCE / "report/scores.csv"), scores(REFERENCE)
    assert rendered["group"].tolist() == current["group"].tolist()
    for column in ("mean", "std", "paper_mean", "gain", "gain_low"):
        assert rendered[column].tolist() == pytest.approx(current[column].tolist(), nan_ok=True)
