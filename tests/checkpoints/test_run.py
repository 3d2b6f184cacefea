import shutil
from dataclasses import replace
from functools import partial

import pytest
from typer.testing import CliRunner

import harness
from harness import HarnessError
from harness.checkpoints.checkpoint import read_checkpoint
from harness.cli import app
from harness.execution.planner import make_plan
from harness.execution.request import Request
from tests.checkpoints.files import lightning, saved, strl, tiny

FEW_POINTS = {"backbone.points": 128}


@pytest.fixture
def run(tmp_path, shapes):
    return partial(harness.run, dataset=shapes, preset="small", seeds=1, results=tmp_path / "out", device="cpu")


@pytest.fixture
def plan(tmp_path):
    return lambda **options: make_plan(Request(results=tmp_path / "out", seeds=1, device="cpu", **options))


def test_the_command_scores_a_checkpoint_beside_its_control(tmp_path, checkpoint):
    options = "--method untrained --dataset demo-objects --seeds 1 --set backbone.points=64 --set backbone.k=4"
    arguments = ["run", "--checkpoint", str(checkpoint), "--results", str(tmp_path / "out"), *options.split()]
    first, second = (CliRunner().invoke(app, arguments, catch_exceptions=False) for _ in range(2))
    assert "(STRL pretraining)" in first.stderr and "k=4, width=16" in first.stderr
    assert "4 jobs are done, 4 of them before" in second.stderr
    for weights in (tmp_path / "out" / "weights").iterdir():
        assert str(weights) in first.stderr and str(weights) in second.stderr
    scores = harness.scores(tmp_path / "out").query("setting == 'standardised' and metric == 'accuracy'")
    assert scores["method"].tolist() == ["released", "untrained"]
    assert (scores["mean"] > 30).all()  # chance is 8
    assert "imported weights (STRL pretraining); backbone.k=4" in scores["differences"].iloc[0]


@pytest.mark.parametrize("preset", ["demo", "small", "paper"])
def test_a_checkpoint_and_its_control_keep_its_size(tmp_path, plan, shapes, preset):
    path = saved(tmp_path / "x.pth", tiny("pointnet", width=5, embedding=11)[1])
    jobs = plan(checkpoint=path, method="untrained", preset=preset, dataset=shapes).jobs.values()
    assert {job.method for job in jobs} == {"x", "untrained"}
    assert all(job.settings["backbone"] == {"points": 1024, "width": 5, "embedding": 11} for job in jobs)


def test_identity_follows_contents_and_settings_but_not_the_path(tmp_path, plan, checkpoint, shapes):
    def ids(path, **settings):
        return set(plan(checkpoint=path, name="a", dataset=shapes, settings=settings).jobs)

    original = ids(checkpoint)
    assert ids(shutil.copy(checkpoint, tmp_path / "moved.ckpt")) == original == ids(checkpoint, **{"backbone.k": 20})
    assert ids(checkpoint, **{"backbone.k": 40}).isdisjoint(original)
    assert ids(saved(checkpoint, strl(tiny("dgcnn", seed=1)[1]))).isdisjoint(original)


def test_what_cannot_run_is_reported(plan, checkpoint):
    planned = plan(checkpoint=checkpoint, protocol="timing,part-seg")
    assert not planned.jobs
    part_seg, timing = planned.unsupported
    assert "classification trunk" in part_seg and "no pretraining" in timing


@pytest.mark.parametrize("wrap", [strl, dict], ids=["training", "converted"])
def test_weights_named_after_their_method_are_marked_as_imported(tmp_path, plan, wrap):
    planned = plan(checkpoint=saved(tmp_path / "x.pth", wrap(tiny("dgcnn")[1])), name="strl")
    assert {job.method for job in planned.jobs.values()} == {"strl@imported"}


def test_a_segmentation_trunk_can_segment(tmp_path, plan):
    planned = plan(checkpoint=saved(tmp_path / "x.pth", tiny("dgcnn-segmentation")[1]), protocol="part-seg")
    assert list(planned.jobs.values())[-1].settings["protocol"]["backbone"] == {"k": 40}


def test_a_checkpoint_is_fine_tuned(run, checkpoint):
    scores = run(checkpoint=checkpoint, protocol="finetune", settings=FEW_POINTS | {"finetune.epochs": 2})
    assert set(scores["selection"]) == {"best", "last"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pretrain_seeds": 3}, "Leave out --pretrain-seeds"),
        ({"pretrain_data": "demo-pretrain"}, "Leave out --pretrain-data"),
        ({"backbone": "pointnet"}, "holds a dgcnn backbone"),
        ({"name": "point-jem"}, "point-jem@released"),
        ({"name": "Point_MAE"}, "kept for pretrainings"),
        ({"name": "a\nb"}, "printable"),
        ({"name": "a", "checkpoint": None, "method": "untrained"}, "--name is"),
        ({"settings": {"backbone.embedding": "8"}}, "would change the shapes"),
        ({"settings": {"backbone.heads": "2"}}, "Unknown setting 'backbone.heads'"),
        ({"settings": {"k": "2"}}, "Use backbone.KEY"),
    ],
)
def test_options_that_make_no_sense_get_one_line(tmp_path, run, checkpoint, options, words):
    with pytest.raises(HarnessError, match=words) as caught:
        run(**{"checkpoint": checkpoint} | options)
    assert "\n" not in str(caught.value) and not (tmp_path / "out").exists()


def test_the_papers_figure_is_shown_only_where_the_name_claims_it(tmp_path, run, shapes, capsys):
    path = saved(tmp_path / "x.ckpt", lightning(tiny("transformer")[1]))
    score = partial(run, checkpoint=path, dataset=replace(shapes, name="modelnet40"), settings=FEW_POINTS)
    score()
    assert "--name point-jepa@LABEL" in capsys.readouterr().err
    score(name="point-jepa@released")
    figures = harness.scores(tmp_path / "out").dropna(subset="paper_mean")
    assert figures[["method", "n", "paper_mean"]].to_numpy().tolist() == [["point-jepa@released", 1, 93.7]]
    with pytest.raises(HarnessError, match="are from point-jepa"):
        score(name="point-mae@released")


@pytest.mark.parametrize("seeds", [1, 2], ids=["nothing waits", "a job waits"])
def test_damaged_stored_weights_are_made_again(tmp_path, run, seeds):
    control = partial(run, "untrained", backbone="pointnet", settings={"linear-probe.sampling": "random"})
    control()
    [path] = (tmp_path / "out" / "weights").iterdir()
    before = harness.load_backbone(path).fuse.linear.weight
    path.write_bytes(path.read_bytes()[:-10])
    assert set(control(seeds=seeds)["seed"]) == set(range(seeds))
    assert harness.load_backbone(path).fuse.linear.weight.equal(before)


def test_our_own_weights_score_as_they_did_and_say_where_they_are_from(tmp_path, run):
    direct = run("untrained", backbone="pointnet")
    [path] = (tmp_path / "out" / "weights").iterdir()
    imported = run(checkpoint=path, name="copy")
    columns = ["pretrain_data", "setting", "metric", "value"]
    assert imported[columns].equals(direct[columns])
    assert not read_checkpoint(path).found.provenance.pretrained


@pytest.mark.slow
def test_the_released_strl_encoder_on_modelnet40(tmp_path, shared_data):
    path = shared_data / "checkpoints" / "strl_dgcnn_encoder_epoch59.ckpt"
    scores = harness.run(
        checkpoint=path,
        name="strl@released",
        dataset="modelnet40",
        preset="paper",
        data=shared_data / "real",
        results=tmp_path,
    )
    assert scores.query("setting == 'svm' and metric == 'accuracy'")["value"].item() == pytest.approx(89.95, abs=0.3)
