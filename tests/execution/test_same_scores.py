"""A demo run through every protocol gives one scores.csv, timings aside, however it is carried out."""

import random
import time

import pandas as pd
import pytest

import harness
from tests.execution import processes

# The demo's own models and data, on fewer epochs, settings and seeds: on Slurm each job starts a process.
DEMO = [
    *["run", "--method", "point-jepa", "--protocol", "all", "--seeds", 2, "--threads", 1, "--device", "cpu"],
    *["--dataset", "demo-objects,demo-parts", "--set", "epochs=8", "--set", "finetune.epochs=3"],
    *["--set", "few-shot.ways=5", "--set", "few-shot.shots=10", "--set", "label-fraction.percents=20"],
    *["--set", "few-shot-probe.ways=5", "--set", "few-shot-probe.shots=10", "--set", "robustness.epochs=1"],
]

pytestmark = pytest.mark.slow


def scores_csv(folder):
    harness.write_report(folder / "results", figures=False)
    table = pd.read_csv(folder / "results/report/scores.csv", dtype=str, encoding="utf-8-sig")
    assert table["protocol"].nunique() == 9
    return table.query("protocol != 'timing'").reset_index(drop=True)


@pytest.fixture(scope="module")
def serially(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    processes.finish(processes.start(folder, *DEMO))
    return scores_csv(folder)


def test_in_parallel(start, tmp_path, serially):
    processes.finish(start(*DEMO, "--jobs", 2))
    assert scores_csv(tmp_path).equals(serially)


def test_killed_and_resumed(start, tmp_path, serially):
    chance = random.Random(0)
    for sign in (
        lambda: processes.leftovers(tmp_path),
        *(lambda n=n: len(processes.computed(tmp_path)) > n for n in (2, 8)),
    ):
        process = start(*DEMO)
        processes.wait_until(sign)
        time.sleep(chance.random())
        process.kill()
        assert process.wait() < 0
    processes.finish(start(*DEMO))
    assert scores_csv(tmp_path).equals(serially)


def test_through_slurm(start, slurm, tmp_path, serially):
    processes.finish(start(*DEMO, *slurm))
    assert scores_csv(tmp_path).equals(serially)
