import shlex

import pytest
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.errors import HarnessError
from harness.execution.planner import make_plan
from harness.execution.request import Request, as_words
from harness.execution.running import record_of
from harness.execution.sweeps import grid_values, winners
from harness.plugins.published import ablations


@pytest.fixture
def sweep(tiny, tmp_path):
    options = {"dataset": tiny, "pretrain_data": tiny, "preset": "demo", "seeds": 1, "device": "cpu"}
    return lambda *a, **more: harness.sweep(*a, **options | {"results": tmp_path / "results"} | more)


@pytest.mark.slow
def test_all_nine_ablations_run_and_share_identical_jobs(sweep, records):
    scores = sweep("all", settings={"epochs": 1})
    rows = [row for ablation in ablations().values() for row in ablation.rows]
    assert len(ablations()) == 9 and len(rows) == 40
    # Point-JEPA's default is in five tables and one other row in two; PointJEM's default is in two.
    assert len(records()) == 2 * (40 - 4 - 1 - 1) == 2 * len(scores[["method", "changes"]].drop_duplicates())
    assert set(scores.query("method == 'point-jem'")["backbone"]) == {"pointnet"}


def test_an_ablation_takes_its_papers_dataset_or_the_demos(tmp_path):
    plan = make_plan(Request(ablation="jepa-sequencer", results=tmp_path, device="cpu"))
    assert {job.dataset for job in plan.jobs.values()} == {"demo-pretrain", "demo-objects"}


def test_a_grid_is_every_combination_and_shares_pretrainings(sweep, records):
    grid = {"target_ratio": "[0.1,0.2],[0.2,0.3]", "linear-probe.svm_c": [0.1, 1]}
    assert sweep(grid=grid, method="point-jepa", settings={"epochs": 1})["changes"].nunique() == 4
    assert len(records()) == 2 + 4


def test_grid_values():
    assert grid_values("k", '1, [2,3],(4,5),{"a":1,"b":2}') == ["1", "[2,3]", "(4,5)", '{"a":1,"b":2}']


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "name an ablation. Choose from: "),
        ({"ablation": "nope"}, "Unknown ablation 'nope'"),
        ({"ablation": "jem-units", "method": "point-mae"}, "names its own method"),
        ({"ablation": "jem-units", "settings": {"point-jem.units": 4}}, "The sweep varies units"),
        ({"grid": {"lr": "1,2"}}, "Name a --method"),
        ({"grid": {"lr": ""}, "method": "point-jem"}, "needs a list of values for lr"),
        ({"grid": {"units": "4,7"}, "method": "point-jem"}, "units must divide"),
        ({"grid": dict.fromkeys("abcd", range(10)), "method": "point-jem"}, "10,000 points, and the limit is 1,000"),
    ],
)
def test_a_mistake_stops_the_sweep_before_any_work(sweep, records, options, expected):
    with pytest.raises(HarnessError, match=expected):
        sweep(**options)
    assert not records()


def test_the_commands_in_records_and_in_status_repeat_their_jobs(tmp_path, monkeypatch, records):
    monkeypatch.chdir(tmp_path)
    shapes = {"dataset": "demo-parts", "pretrain_data": "demo-parts", "seeds": 1, "device": "cpu"}
    settings = {
        "epochs": 1,
        "few-shot.ways": (2, 3),
        "few-shot.shots": [2],
        "few-shot.queries": 2,
        "few-shot.epochs": 1,
    }
    harness.sweep(
        grid={"scale": [(1, 1), (0.5, 1)]}, method="point-jepa", protocol="few-shot", settings=settings, **shapes
    )
    commands = [
        ["run", *record.job.command, "--seeds", "1", "--device", "cpu"] for record in records() if record.job.command
    ]
    assert all(command[1:3] == ["--method", "point-jepa"] for command in commands)
    for command in [*commands, shlex.split(harness.status()["command"][0])[3:]]:
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 0, result.output
    assert len(records()) == 6 and "6 jobs: 6 done, 0 running" in CliRunner().invoke(app, ["status"]).output


def test_a_command_is_written_as_it_was_given():
    options = {"method": ["", "strl"], "columns": "skip,skip,x,y,z"}
    assert as_words(options) == ["--method", "strl", "--columns", "skip,skip,x,y,z"]


def test_a_point_that_lacks_a_seed_cannot_win(tiny, tmp_path):
    options = {"dataset": tiny, "pretrain_data": tiny, "preset": "demo", "results": tmp_path, "device": "cpu"}
    plan = make_plan(Request("point-jem", grid={"lr": [0.1, 0.2]}, pretrain_seeds=2, **options))
    score, values = {"setting": "svm", "metric": "accuracy", "better": "higher"}, [80, 80, 90]
    probes = [job for job in plan.jobs.values() if job.protocol]
    records = [
        record_of(job, "", scores=[score | {"value": value}]) for job, value in zip(probes, values, strict=False)
    ]
    assert len(probes) == 4 and next(winners(plan.request, records, plan.jobs)).endswith(": lr=0.1.")
