"""Experiments as files, and looking after their results."""

import errno
import resource
import shutil
import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.errors import HarnessError
from harness.execution.experiments import with_config
from harness.execution.planner import make_plan
from harness.execution.request import Request
from harness.runs.records import arrays_path
from harness.runs.store import Store
from tests.execution.test_fair_comparison import save

METHOD = """
from harness import Method
class Mine(Method):
    default_backbone = "pointnet"
    def forward(self, points):
        return self.backbone(points).mean()
"""
EXPERIMENT = """
method = "mine"
dataset = "../scans"
pretrain_data = "../scans"
preset = "demo"
seeds = 3

[settings]
epochs = 1
backbone.width = 4

[grid]
lr = [0.01, 0.02]
"""


def command(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


@pytest.fixture
def project(tmp_path, monkeypatch, tiny):
    for name, text in (("methods/mine.py", METHOD), ("experiments/a.toml", EXPERIMENT)):
        (tmp_path / "project" / name).parent.mkdir(parents=True)
        (tmp_path / "project" / name).write_text(text)
    for name in ("train", "test"):
        save(tmp_path / "project/scans" / name, getattr(tiny, name), tiny.class_names)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def test_a_file_runs_under_the_command_line_and_its_stored_copy_repeats_it_anywhere(project, tmp_path, monkeypatch):
    command("sweep", "--config", "experiments/a.toml", "--seeds", 1, "--set", "backbone.width=2")
    jobs = [record.job for record in Store(project / "results").records() if record.job.protocol]
    assert {(job.settings["method"]["lr"], job.settings["backbone"]["width"], job.split) for job in jobs} == {
        (0.01, 2, "val"),
        (0.02, 2, "val"),
    }
    (stored,) = Path(shutil.move(project, tmp_path / "moved")).glob("results/plans/*.toml")
    assert tomllib.loads(stored.read_text())["dataset"] == "../../scans" and str(tmp_path) not in stored.read_text()
    monkeypatch.chdir(tmp_path)
    assert "4 jobs are done, 4 of them before" in command("run", "--config", stored).stderr


def test_a_setting_on_the_command_line_ends_the_files_grid_over_it(project):
    options = with_config({"config": "experiments/a.toml", "settings": {"lr": 1}})
    assert options["grid"] == {} and options["settings"] == {"epochs": 1, "backbone.width": 4, "lr": 1}


def test_a_part_of_a_file_runs_without_the_settings_of_the_rest(project):
    names = "method = 'point-jem,strl'\nprotocol = 'knn,finetune'\npreset = 'demo'\nseeds = 1\n"
    settings = "[settings]\npoint-jem.epochs = 2\nstrl.epochs = 3\nfinetune.epochs = 4\n"
    Path("b.toml").write_text(names + settings)
    assert with_config({"config": "b.toml", "method": "strl", "protocol": "knn"})["settings"] == {"strl.epochs": 3}
    Path("strl.py").write_text(METHOD)
    assert "strl.epochs" in with_config({"config": "b.toml", "method": "strl.py"})["settings"]
    Path("b.toml").write_text("method = 'strl'\nsettings.linear-probe.points = 64")
    assert with_config({"config": "b.toml", "protocol": "knn"})["settings"] == {}
    Path("b.toml").write_text(names + settings + "point-jam.epochs = 5")
    with pytest.raises(HarnessError, match=r"'point-jam\.epochs' belongs to nothing"):
        harness.run("strl", config="b.toml")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("seed = 3", "Unknown key in .* 'seed'"),
        ("deterministic = 'no'", "cannot be 'no'"),
        ("seeds = ", "Fix .*b.toml"),
    ],
)
def test_a_faulty_file_is_named(project, line, words):
    Path("b.toml").write_text(line)
    with pytest.raises(HarnessError, match=words):
        harness.run(config="b.toml")


def test_rm_shows_asks_and_takes_children_and_weights(quick, records, tmp_path):
    quick("point-jem,untrained", backbone="pointnet")
    pretraining = next(record.job.id for record in records() if record.job.pretrains)
    options = ["--results", tmp_path / "results"]
    assert pretraining[:8] in command("status", *options).output
    refused = command("rm", pretraining[:8], *options, input="n\n")
    assert "linear-probe" in refused.output and refused.exit_code == 1 and len(records()) == 4
    command("rm", pretraining[:8], *options, input="y\n")
    assert {record.job.method for record in records()} == {"untrained"}
    assert len(list(tmp_path.glob("results/[rw]*/*"))) == 5 and set(harness.status(options[1])["state"]) == {"done"}


def test_rm_by_tag_spares_a_pretraining_that_other_jobs_need(quick, records, tmp_path):
    quick(backbone="pointnet")
    quick(backbone="pointnet", settings={"linear-probe.svm_c": 5}, tag="trial")
    assert [job.stage for job in harness.remove(tag="trial", results=tmp_path / "results")] == ["linear-probe"]
    assert len(records()) == 2
    for choice, words in (({}, "Say what"), ({"method": "nope"}, "No job"), ({"job": "zz"}, "no job or group")):
        with pytest.raises(HarnessError, match=words):
            harness.remove(**choice, results=tmp_path / "results")
    with Store(tmp_path / "results").claim(records()[0].job.id), pytest.raises(HarnessError, match="is running"):
        harness.remove(method="point-jem", results=tmp_path / "results")
    assert len(records()) == 2


def test_source_prints_the_code_behind_a_row_and_the_diff_between_two(project, tiny):
    groups = []
    for reduction in ("mean", "sum"):
        Path("methods/mine.py").write_text(METHOD.replace("mean", reduction))
        harness.run("mine", dataset=tiny, pretrain_data=tiny, preset="demo", settings={"epochs": 1})
        groups.append(harness.scores()["group"][0])
    assert METHOD in command("source", groups[0]).output
    changed = [line for line in command("source", *groups).output.splitlines() if line.startswith(("- ", "+ "))]
    assert [line.split()[-1] for line in changed] == ["self.backbone(points).mean()", "self.backbone(points).sum()"]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("experiments/*.toml")), ids=lambda path: path.stem
)
def test_our_experiment_files_plan_their_jobs(path):
    options = with_config({"config": path, "preset": "demo", "dataset": "demo-parts", "pretrain_data": "demo-parts"})
    assert make_plan(Request(**options | {"seeds": 1}, device="cpu")).jobs


def test_a_job_with_damaged_arrays_is_run_again_and_the_store_is_read_once(quick, records, tmp_path, monkeypatch):
    quick("untrained", backbone="pointnet")
    store, (probe,) = Store(tmp_path / "results"), (each for each in records() if each.job.protocol)
    arrays = arrays_path(probe.path)
    arrays.write_bytes(arrays.read_bytes()[:-1])
    assert store.finished(probe.job.id) is None
    monkeypatch.setattr(Store, "records", reads := Mock(side_effect=records))
    quick("untrained", backbone="pointnet")
    assert store.finished(probe.job.id).outcome.per_shape and reads.call_count == 1


def test_status_reads_a_folder_that_cannot_be_written(quick, tmp_path, monkeypatch):
    with pytest.raises(HarnessError, match="diverged"):
        quick(settings={"lr": 1e30, "optimiser": "sgd", "batch_size": 4})
    for record in Store(tmp_path / "results").records():
        (tmp_path / "results/locks" / record.job.id).touch()
    monkeypatch.setattr("filelock.FileLock.acquire", Mock(side_effect=OSError(errno.EROFS, "Read-only file system")))
    assert set(harness.status(tmp_path / "results")["state"]) == {"failed"}


def test_rm_takes_more_jobs_than_a_process_may_open_files(tmp_path):
    store, (soft, hard) = Store(tmp_path), resource.getrlimit(resource.RLIMIT_NOFILE)
    record = Store(Path(__file__).parents[1] / "runs/format_1").records()[0].model_copy(update={"format_version": 2})
    for number in range(300):
        store.write(record.model_copy(update={"job": record.job.replace(id=f"{number:020}")}))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))  # macOS's default
    try:
        removed = harness.remove(method=record.job.method, results=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert len(removed) == 300 and not store.records()
