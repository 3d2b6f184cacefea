import re
from dataclasses import replace

import pytest

import harness
from harness.differences import Difference
from harness.errors import HarnessError
from harness.execution.bench import BENCH_JOBS
from harness.training import memory


def stamps(tmp_path):
    return {path: path.stat().st_mtime_ns for path in (tmp_path / "results").glob("[rw]*/*.*") if path.suffix != ".gz"}


def test_a_rerun_does_only_what_is_missing(quick, tmp_path):
    first, before = quick("point-jepa"), stamps(tmp_path)
    assert quick("point-jepa").equals(first) and stamps(tmp_path) == before
    quick("point-jepa", seeds=2)
    assert before.items() < stamps(tmp_path).items() and len(stamps(tmp_path)) == len(before) + 1


def test_scores_do_not_depend_on_what_ran_before(quick, tmp_path):
    settings = {"finetune.epochs": 1, "finetune.voting_rounds": 0}
    alone = quick("point-jepa", "finetune", settings, results=tmp_path / "alone")
    among = quick("point-jem,point-jepa", "linear-probe,finetune", settings)
    assert among.query("method == 'point-jepa' and protocol == 'finetune'")["value"].tolist() == alone["value"].tolist()


def test_a_record_says_what_made_it(quick, records):
    quick(settings={"units": "4"})
    (probe,) = (record for record in records() if record.job.protocol)
    assert probe.job.settings["method"]["units"] == 4 and Difference("units", "4") in probe.job.differences
    assert (
        probe.job.fingerprints == {"pretraining": "tiny", "scored": "tiny"}
        and probe.hardware
        and "torch" in probe.versions
    )
    assert len(probe.outcome.per_shape["svm/last"]) == 18


def test_settings_data_and_pretraining_seeds_each_make_other_jobs(quick, tiny, records):
    quick()
    quick(settings={"lr": "0.001"})  # the default
    assert len(records()) == 2
    quick(settings={"lr": 0.002})
    quick(dataset=replace(tiny, fingerprint="edited"))
    quick(pretrain_seeds=2)
    probes = [record.job for record in records() if record.job.protocol]
    assert len(probes) == 4 and len({job.group for job in probes}) == 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "jepa"}, "Unknown method 'jepa'. Choose from: asym-dsd, pcp-mae"),
        ({"protocol": "probe"}, "Unknown protocol 'probe'. Choose from: few-shot, few-shot-probe"),
        ({"backbone": "vit"}, "Unknown backbone 'vit'. Choose from: causal-transformer, dgcnn"),
        ({"dataset": "mn40"}, "Unknown dataset 'mn40'. Choose from: modelnet40"),
        ({"preset": "big"}, "Choose from: demo, small, paper"),
        ({"device": "tpu"}, "Choose from: cpu"),
        ({"dataset": "meshs/"}, "There is no folder at meshs/"),
        ({"results": __file__}, "is a file"),
        ({"jobs": 0}, "--jobs must be between 1 and"),
        ({"jobs": 2}, "Other processes cannot see a dataset"),
        ({"executor": "pbs"}, "Choose from: local, slurm"),
        ({"partition": "gpu"}, "--partition is for Slurm"),
        ({"executor": "slurm", "sbatch": {"mem": "1G\nrm x"}}, "is not an option of sbatch"),
        ({"seeds": 0}, "between 1 and"),
        ({"settings": {"epoch": 3}}, "Unknown setting 'epoch'. Choose from: epochs"),
        ({"settings": {"backbone.depth": 3}}, "Choose from: backbone.points, backbone.k"),
        ({"settings": {"finetune.epochs": 3}}, "belongs to nothing in this run"),
        ({"settings": {"optimiser": "lion"}}, "optimiser=lion: Input should be 'adamw', 'adam' or 'sgd'"),
        ({"settings": {"lr": "nan"}}, "lr=nan"),
        ({"settings": {"units": 7}}, "units must divide code_width"),
        ({"settings": {"backbone.k": 999}}, "cannot exceed points"),
        ({"settings": {"linear-probe.points": 2}}, "cannot exceed points"),
        ({"method": "point-jepa", "settings": {"target_ratio": "0.5,0.2"}}, "lower bound must come first"),
        ({"method": "point-jepa", "settings": {"target_ratio": "0.5"}}, "separated by commas"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(quick, records, options, expected):
    with pytest.raises(HarnessError, match=re.escape(expected)) as caught:
        quick(**options)
    assert "\n" not in str(caught.value) and not records()


def test_a_pair_that_cannot_work_is_reported_with_its_reason(quick, capsys):
    assert set(quick("point-jepa", backbone="all")["backbone"]) == {"transformer"}
    assert "point-jepa on dgcnn: it needs transformer" in capsys.readouterr().err
    with pytest.raises(HarnessError, match="Nothing that was asked for can run"):
        quick("point-jepa", backbone="pointnet")


def test_what_can_run_runs_and_what_is_missing_is_listed(quick, tiny, records, tmp_path):
    with pytest.raises(HarnessError) as caught:
        quick(
            "point-jepa,untrained",
            dataset=[tiny, "scanobjectnn-obj-bg"],
            pretrain_data=None,
            preset="small",
            data=tmp_path,
        )
    assert re.search(r"shapenet55 is not in .*--pretrain-data modelnet40", str(caught.value))
    assert re.search(r"scanobjectnn-obj-bg is not in .*data import", str(caught.value))
    assert {record.job.method for record in records()} == {"untrained"}


def test_an_absent_default_dataset_stops_only_the_protocol_that_needs_it(quick, records, tmp_path, monkeypatch):
    (tmp_path / "protocols").mkdir()
    (tmp_path / "protocols/present.py").write_text(
        "from harness import Protocol\nfrom harness.runs.records import Outcome\n"
        "class Present(Protocol):\n    datasets = ('demo-parts',)\n"
        "    def evaluate(self, trial):\n        return Outcome()\n"
    )
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HarnessError, match="modelnet40 is not in"):
        quick("untrained", "knn,present", backbone="pointnet", dataset=None, preset="small", data=tmp_path)
    assert {record.job.protocol for record in records() if not record.error} - {"", None} == {"present"}


def test_demo_shapes_never_stand_in_for_a_named_dataset(tmp_path):
    with pytest.raises(HarnessError, match="modelnet40 is not here"):
        harness.run("point-jem", dataset="modelnet40", results=tmp_path)


def test_a_diverged_run_never_becomes_a_score_and_stops_no_other(quick, records):
    with pytest.raises(HarnessError, match="2 of 4 jobs failed"):
        quick("point-jem,untrained", settings={"lr": 1e30, "optimiser": "sgd", "batch_size": 4})
    assert {record.job.method for record in records() if record.outcome.scores} == {"untrained"}
    assert any("diverged" in (record.error or "") for record in records())


def test_a_batch_too_large_for_memory_says_what_to_set(quick, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**6)
    with pytest.raises(HarnessError, match=r"a batch of 36 needs .*--set point-jem.batch_size=N"):
        quick()


def test_curves_reach_tensorboard(quick, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    quick(settings={"epochs": 2}, tensorboard=True)
    events = EventAccumulator(str(next((tmp_path / "results/tensorboard").iterdir()))).Reload()
    curves = harness.curves(tmp_path / "results")
    for tag, column in (("jed", "jed"), ("monitor/probe_accuracy", "probe_accuracy")):
        assert [event.value for event in events.Scalars(tag)][-2:] == pytest.approx(curves[column].tolist())
    assert events.Scalars("monitor/probe_accuracy")[0].step == 0
    for name in ("loss", "lr", "gradient_norm"):
        assert [event.step for event in events.Scalars(f"step/{name}")] == [1, 2]


def test_a_dry_run_estimates_every_job_and_stores_nothing(quick, tmp_path):
    settings = {"few-shot.ways": "2", "few-shot.shots": "2", "few-shot.queries": 2, "label-fraction.percents": "50"}
    settings |= {"few-shot-probe.ways": "2", "few-shot-probe.shots": "2", "few-shot-probe.queries": 2}
    plan = quick("point-jepa", "all", settings, dry_run=True)
    assert plan["protocol"].nunique() == 10 and plan["seconds"].notna().all()
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    "job", [pytest.param(job, marks=[pytest.mark.slow] * (not job.startswith(("je", "dgcnn")))) for job in BENCH_JOBS]
)
def test_every_benchmark_job_runs(job):
    result = harness.bench(job, batch=2, steps=1, device="cpu", settings={"backbone.points": 128})
    assert result["clouds_per_second"] > 0 and result["peak_memory_mb"] > 0
