"""Validation, leaks and controls, as `run` and `sweep` see to them."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import harness
from harness.backbones.weights import Weights
from harness.cli import app
from harness.data.overlap import shared_shapes
from harness.errors import HarnessError
from harness.execution import datasets
from harness.execution.compute import pretraining_of, protocol_of, task_of
from harness.execution.planner import make_plan
from harness.execution.request import Request
from harness.plugins.discovery import discover
from harness.training.engine import Engine
from tests.data.builders import write_pickle


@pytest.fixture
def plan(tmp_path):
    return lambda *names, **options: list(
        make_plan(Request(*names, **{"results": tmp_path / "out", "device": "cpu", "seeds": 1} | options)).jobs.values()
    )


def save(folder, split, class_names):
    for index, (cloud, label) in enumerate(zip(split.points, split.labels, strict=True)):
        (folder / class_names[label]).mkdir(parents=True, exist_ok=True)
        np.save(folder / class_names[label] / f"{index}.npy", cloud)


@pytest.mark.parametrize("protocol", sorted(discover("protocol").keys() - {"timing"}))
def test_no_protocol_sees_a_test_shape_or_trains_on_a_validation_shape(plan, protocol):
    source = "demo-parts" if protocol == "part-seg" else "demo-objects"
    *_, job = plan("point-jepa", protocol, dataset=source, pretrain_data=source, split="val")
    data, whole = protocol_of(job).dataset, datasets.load(source, job.inputs)
    assert job.split == "val" and len(data.train) + len(data.test) == len(whole.train)
    assert not shared_shapes(whole.test, data.test) and not shared_shapes(data.train, data.test)
    assert len(pretraining_of(job).dataset.train) == len(data.train)


def test_validation_shares_a_pretraining_on_other_shapes_with_the_test_set(plan):
    on_val, on_test = (plan("point-jepa", dataset="demo-objects", split=split) for split in ("val", "test"))
    assert on_val[0].id == on_test[0].id and on_val[1].id != on_test[1].id


@pytest.mark.parametrize("protocol", ["few-shot", "few-shot-probe"])
def test_validation_never_takes_the_published_folds(plan, tmp_path, protocol):
    shapes = [(np.random.default_rng(i).random((32, 6), np.float32), i % 5, np.int32(i % 5)) for i in range(150)]
    for fold in range(10):
        write_pickle(
            tmp_path / f"data/ModelNetFewshot/5way_10shot/{fold}.pkl", {"train": shapes[:50], "test": shapes[50:]}
        )
    objects = replace(datasets.demo_dataset("demo-objects"), name="modelnet40")
    options = {"dataset": objects, "data": tmp_path / "data", "preset": "demo", "backbone": "pointnet"}
    for split in ("test", "val"):
        jobs = plan(
            "untrained", protocol, split=split, settings={f"{protocol}.ways": "5", f"{protocol}.shots": "10"}, **options
        )
        assert ("fold 0" in jobs[-1].fingerprints) == (split == "test")


def test_a_grid_chooses_on_validation_and_gives_the_command_for_the_test_set(tmp_path, records):
    options = "--method point-jem --dataset demo-parts --pretrain-data demo-parts --seeds 1 --set epochs=1"
    arguments = ["sweep", "--grid", "linear-probe.svm_c=1e-9,10", *options.split(), "--results", tmp_path / "results"]
    output = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stderr
    assert {record.job.split for record in records() if record.job.protocol} == {"val"}
    assert "for point-jem on dgcnn, linear-probe, demo-parts: linear-probe.svm_c=10." in output
    command = shlex.split(output.partition("To score it on the test set: python -m harness ")[2].splitlines()[0])
    CliRunner().invoke(app, command, catch_exceptions=False)
    tested = [record.job for record in records() if record.job.protocol and record.job.split == "test"]
    assert sorted(job.method for job in tested) == ["point-jem", "untrained"]
    assert {job.settings["protocol"]["svm_c"] for job in tested} == {10}


def test_a_named_ablation_stays_on_the_test_set_and_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("harness.execution.forecast._estimate", lambda *_: 0)
    harness.sweep("jepa-sequencer", results=tmp_path, dry_run=True, device="cpu")
    assert "scored on the test set" in capsys.readouterr().err


def test_pretraining_on_scored_shapes_is_refused_unless_allowed(quick, tiny, tmp_path, records):
    for name in ("train", "test"):
        save(tmp_path / "scans" / name, getattr(tiny, name), tiny.class_names)
    pile = np.concatenate([tiny.train.points, tiny.test.points[:5]]).astype(np.float64)[::-1, ::-1]
    options = {"dataset": tmp_path / "scans", "pretrain_data": harness.from_arrays(pile)}
    with pytest.raises(
        HarnessError, match=r"holds at least 5 of the 18 scored shapes of scans, such as .*\.npy.*--allow-overlap"
    ):
        quick(**options)
    rounded = harness.from_arrays(np.concatenate([tiny.train.points, tiny.test.points]).round(2))
    for more in ({"split": "val"}, {"pretrain_data": rounded}):
        with pytest.raises(HarnessError, match="of the 18 scored shapes"):
            quick(**options | more)
    assert not (tmp_path / "results").exists()
    quick(**options, allow_overlap=True)
    assert harness.scores(tmp_path / "results")["differences"].str.contains("pretrained on 5 of the 18").all()
    (weights,) = (tmp_path / "results/weights").iterdir()
    again = {"checkpoint": weights, "dataset": tmp_path / "scans", "preset": "demo", "results": tmp_path / "again"}
    with pytest.raises(HarnessError, match=r"weights were pretrained on 5 of the 18.*--allow-overlap"):
        harness.run(name="copy", **again)
    harness.run(name="copy", allow_overlap=True, **again)
    assert harness.scores(tmp_path / "again")["differences"].str.contains("pretrained on 5 of the 18.*may have").all()
    quick(dataset=tmp_path / "scans", pretrain_data=tmp_path / "scans")  # its test folder is left out


def test_shapes_that_are_kept_from_pretraining_are_counted(tiny, tmp_path):
    def notes(folder):
        request = Request("point-jem", dataset=tiny, pretrain_data=folder, preset="demo", results=tmp_path / "out")
        return " ".join(make_plan(request).notes)

    save(tmp_path / "scans", tiny.train, tiny.class_names)
    save(tmp_path / "pile", tiny.train, [""] * len(tiny.class_names))
    assert "Pretraining on 30 shapes of scans, and not on its 6 test" in notes(tmp_path / "scans")
    assert "Pretraining on" not in notes(tmp_path / "pile")


def test_a_method_with_its_own_initial_weights_gets_a_control_with_them(plan):
    jobs = plan("point-mae,point-jepa,point2vec,untrained", dataset="demo-objects")
    starts = {(job.method, job.control_of): job for job in jobs if job.kind == "pretrain"}
    assert {like for method, like in starts if method == "untrained"} == {"", "point-mae"}

    def spread(*key):
        backbone = pretraining_of(starts[key]).build(Engine.choose("cpu")).backbone
        return backbone.position[0].weight.std().item()

    assert starts["untrained", "point-mae"].settings["backbone"] == starts["point-mae", ""].settings["backbone"]
    assert spread("untrained", "point-mae") == pytest.approx(0.02, rel=0.2) and spread("untrained", "") > 0.2


def test_each_seed_of_a_control_has_its_own_calibrated_network(quick, monkeypatch):
    build, states = Weights.build, []
    monkeypatch.setattr(Weights, "build", lambda self, **changes: states.append(self.state) or build(self, **changes))
    quick("untrained", backbone="pointnet", seeds=3)
    assert len({state["fuse.linear.weight"].sum().item() for state in states}) == 3
    assert all(state["fuse.norm.running_mean"].any() for state in states)


def test_a_recipe_that_freezes_is_also_run_as_its_control_is(plan):
    def shares(methods, preset):
        jobs = plan(methods, "finetune", dataset="demo-objects", pretrain_data="demo-objects", preset=preset)
        return sorted((job.method, job.settings["protocol"]["frozen"]) for job in jobs if job.setting == "no-voting")

    assert shares("point-jepa", "paper") == [("point-jepa", 0.75)]
    assert shares("point-jepa,untrained", "paper") == [("point-jepa", 0), ("point-jepa", 0.75), ("untrained", 0)]
    assert shares("point-jepa,untrained", "small") == [("point-jepa", 0), ("untrained", 0)]


@pytest.mark.parametrize("protocol", ["few-shot", "label-fraction"])
def test_a_reduced_schedule_has_as_many_steps_on_few_shapes_as_on_many(plan, protocol):
    def steps(**options):
        jobs = [job for job in plan("untrained", protocol, backbone="transformer", **options) if job.protocol]
        recipes = [task_of(job)[1].settings for job in jobs]
        return {each.epochs * each.steps_per_epoch(n * each.batch_size) for each in recipes for n in (1, 7)}

    (length,) = steps(dataset="demo-objects", preset="demo")
    assert length >= 100 and steps(settings={f"{protocol}.epochs": 2}) == {2, 14}


def test_a_run_in_steps_takes_them(quick, records, monkeypatch):
    from harness.training.loop import Trainer

    step, taken = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda self, batch: taken.append(len(batch.points)) or step(self, batch))
    quick("untrained", "finetune", {"finetune.steps": 15}, backbone="pointnet")
    assert taken == [16] * 15


def test_the_svms_c_falls_with_the_number_of_features(plan):
    for backbone, published in (("transformer", 0.012 * 768), ("dgcnn", 0.1 * 2048), ("pointnet", 0.1 * 1024)):
        for preset in ("demo", "paper"):
            *_, job = plan(
                "untrained", backbone=backbone, preset=preset, dataset="demo-objects", pretrain_data="demo-objects"
            )
            setup = protocol_of(job).setup
            width = setup.backbone(setup.backbone_settings).feature_width
            assert job.settings["protocol"]["svm_c"] * width == pytest.approx(published)


def test_our_own_weights_keep_their_preset_and_overrides_as_a_checkpoint(quick, plan, tiny, tmp_path):
    quick(settings={"units": 4})
    (path,) = (tmp_path / "results/weights").iterdir()
    *_, job = plan(checkpoint=path, name="point-jem@mine", preset="paper", dataset=tiny)
    assert {"preset=demo", "units=4", "epochs=1"} <= {each.fact for each in job.differences}


def test_point_maes_category_miou_has_its_own_best_epoch(quick, records):
    quick("point-mae", "part-seg", {"part-seg.epochs": 6, "part-seg.lr": 0.05}, recipe="method")
    (record,) = (each for each in records() if each.job.protocol)
    best = {
        score.metric: score.value
        for score in record.scores
        if (score.setting, score.selection) == ("restricted", "best")
    }
    assert best["category_miou"] == max(record.outcome.curves["restricted/category_miou"])
    assert best["instance_miou"] == max(record.outcome.curves["test/restricted"])


def test_a_plan_of_absurd_size_is_refused(plan):
    with pytest.raises(HarnessError, match="over 100,000 jobs"):
        plan("point-jepa", seeds=1000, pretrain_seeds=1000)
