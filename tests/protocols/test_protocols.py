import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.backbones.dgcnn import DGCNN, DGCNNSettings
from harness.backbones.transformer import PointTransformer, TransformerSettings
from harness.contracts.finetuning import Finetuning, Reading, labelled_subset
from harness.contracts.folds import draw_fold
from harness.contracts.protocol import Setup, accuracies
from harness.data.demo import demo_dataset
from protocols.knn import knn_predictions
from tests.data.builders import write_pickle


def test_class_accuracy_weighs_classes_alike():
    found = accuracies(np.array([0, 0, 0, 0]), np.array([0, 0, 0, 2]))
    assert found == {"accuracy": 75, "class_accuracy": 50}


def test_neighbours_go_by_cosine_and_a_tie_to_the_first_class():
    features, labels = np.array([[9, 0], [1, 0.5], [0, 1]]), np.array([2, 1, 0])
    assert [knn_predictions(features, labels, np.array([[1, 0]]), k).item() for k in (1, 2)] == [2, 1]


@pytest.mark.parametrize("backbone", [DGCNN, PointTransformer])
def test_a_protocols_own_purpose_is_tuned_as_classification(tiny, backbone):
    setup = Setup(tiny, backbone, backbone.defaults("demo"), "demo", 1)
    assert setup.recipe("retrieval") == setup.recipe("classification")


@given(st.lists(st.integers(0, 9), min_size=1, max_size=300), st.integers(0, 99))
def test_label_subsets_are_nested_and_hold_every_class(labels, seed):
    labels, smaller = np.array(labels), set()
    for percent in (1, 5, 20, 100):
        subset = labelled_subset(labels, percent, seed)
        assert len(set(subset)) == max(len(set(labels)), round(percent / 100 * len(labels)))
        assert set(labels[subset]) == set(labels) and smaller <= set(subset)
        smaller = set(subset)


def test_folds_are_seeded_balanced_and_keep_the_splits_apart():
    objects = demo_dataset("demo-objects")
    fold, again, other = (draw_fold(objects, 5, 10, 20, seed) for seed in (0, 0, 1))
    assert np.array_equal(fold.train.points, again.train.points)
    assert not np.array_equal(fold.train.points, other.train.points)
    for drawn, source, each in ((fold.train, objects.train, 10), (fold.test, objects.test, 20)):
        assert np.bincount(drawn.labels).tolist() == [each] * 5
        names = {cloud.tobytes(): objects.class_names[y] for cloud, y in zip(source.points, source.labels, strict=True)}
        assert [names[cloud.tobytes()] for cloud in drawn.points] == [fold.class_names[y] for y in drawn.labels]
        assert len({cloud.tobytes() for cloud in drawn.points}) == 5 * each


def test_published_folds_are_used_where_present(quick, records, tmp_path):
    random = np.random.default_rng(0)

    def shapes(each):
        return [(random.random((32, 6), np.float32), i % 5, np.int32(i % 5)) for i in range(5 * each)]

    for fold in range(10):
        write_pickle(
            tmp_path / f"data/ModelNetFewshot/5way_10shot/{fold}.pkl", {"train": shapes(10), "test": shapes(20)}
        )
    objects = replace(demo_dataset("demo-objects"), name="modelnet40")
    settings = {"few-shot.ways": "5", "few-shot.shots": "3,10", "few-shot.epochs": 1}
    quick("untrained", "few-shot", settings, backbone="pointnet", dataset=objects, data=tmp_path / "data")
    jobs = {record.job.setting: record.job for record in records()}
    assert "seeded folds, not the published ones" in map(str, jobs["5-way-3-shot"].differences)
    assert "the few-shot folds have 32 points a shape, not 8,192" in map(str, jobs["5-way-10-shot"].differences)
    assert "fold 9" in jobs["5-way-10-shot"].fingerprints


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ("modelnet40", (200, 150, 1024, 0.1, False)),
        ("scanobjectnn-obj-bg", (300, 200, 2048, 0.2, True)),
        ("scanobjectnn-obj-only", (150, 100, 2048, 0.2, True)),
        ("scanobjectnn-pb-t50-rs", (150, 100, 2048, 0.2, True)),
    ],
)
def test_the_transformer_has_the_released_recipes(dataset, expected):
    r = PointTransformer.recipe(TransformerSettings(), "classification", dataset, "paper")
    assert (r.epochs, round(r.frozen * r.epochs), r.points, r.smoothing, r.rotate) == expected
    assert r.backbone.get("groups", 64) == r.points // 16


def test_dgcnn_steps_its_schedule_before_each_classification_epoch():
    recipe = DGCNN.recipe(DGCNNSettings(), "classification", "modelnet40", "paper")
    assert recipe.learning_rate(249, 250) == pytest.approx(1e-3) and recipe.learning_rate(0, 250) < 0.1


def test_fine_tuning_records_both_readings_and_their_predictions(quick, records):
    quick(protocol="finetune", backbone="pointnet", settings={"finetune.epochs": 4})
    (outcome,) = (record.outcome for record in records() if record.job.protocol)
    curve = outcome.curves["test/no-voting"]
    for selection, expected in (("best", max(curve)), ("last", curve[-1])):
        (score,) = (s.value for s in outcome.scores if (s.metric, s.selection) == ("accuracy", selection))
        correct = np.equal(outcome.per_shape[f"no-voting/{selection}"], outcome.per_shape["labels"])
        assert score == expected == pytest.approx(100 * correct.mean())


def test_the_last_reading_never_takes_a_metric_from_an_earlier_epoch(quick, monkeypatch):
    epochs = iter([{"accuracy": 50, "class_accuracy": 90}, {"accuracy": 60, "class_accuracy": 10}])
    monkeypatch.setattr(
        Finetuning, "read", lambda _, model, test, trial: {"no-voting": Reading(next(epochs), test.split.labels)}
    )
    settings = {"finetune.epochs": 2, "finetune.best_epoch": "each-metric"}
    scores = quick("untrained", "finetune", settings, backbone="pointnet", jobs=1)
    assert scores.set_index(["selection", "metric"])["value"].to_dict() == {
        ("best", "accuracy"): 60,
        ("best", "class_accuracy"): 90,
        ("last", "accuracy"): 60,
        ("last", "class_accuracy"): 10,
    }


def test_voting_seeds_share_one_fine_tuned_model(quick, records):
    quick("point-jepa", "finetune", {"finetune.epochs": 1, "finetune.votes": 2}, seeds=2)
    tuned = {r.job.seed: r.job.id for r in records() if r.job.setting == "no-voting"}
    votes = [r for r in records() if r.job.setting == "voting"]
    assert len(tuned) == 2 and [r.job.parent for r in votes] == [tuned[0]] * 2
    rounds, best = (votes[0].outcome.curves[name] for name in ("test/voting", "test/voting/best-epoch"))
    read = {s.selection: s.value for s in votes[0].outcome.scores if s.metric == "accuracy"}
    assert read == pytest.approx({"best": max(best), "last": np.mean(rounds)})


def test_voting_is_left_out_where_passes_are_alike(quick, capsys):
    assert set(quick(protocol="finetune", settings={"finetune.epochs": 1})["setting"]) == {"no-voting"}
    assert "forward pass is not random" in capsys.readouterr().err


def test_a_probe_that_no_seed_can_change_runs_once(quick):
    assert set(quick(backbone="pointnet", seeds=3)["seed"]) == {0}
    assert set(quick(backbone="pointnet", seeds=3, settings={"linear-probe.sampling": "random"})["seed"]) == {0, 1, 2}


def test_the_probe_can_train_a_linear_layer(quick):
    scores = quick(backbone="pointnet", settings={"linear-probe.classifier": "linear-layer"})
    assert set(scores["setting"]) == {"linear-layer"} and scores["value"].min() > 100 / 6


def test_dgcnn_pretrains_its_segmentation_trunk_by_itself(quick, records):
    scores = quick(protocol="linear-probe,part-seg", settings={"part-seg.epochs": 1})
    trunks = sorted(r.job.settings["backbone"]["trunk"] for r in records() if r.job.protocol is None)
    assert trunks == ["classification", "segmentation"]
    mious = scores[(scores["metric"] == "instance_miou") & (scores["selection"] == "last")].set_index("setting")[
        "value"
    ]
    assert set(mious.index) == {"restricted", "unrestricted"} and mious.between(0, 100).all()


def test_parts_are_learnt_from_the_same_few_shapes_by_every_method(quick, tiny, monkeypatch):
    problems, start = [], Finetuning._start

    def watched(protocol, trial):
        problems.append((started := start(protocol, trial))[2])
        return started

    monkeypatch.setattr(Finetuning, "_start", watched)
    quick(
        "point-jem,untrained", "part-seg", {"part-seg.epochs": 1, "part-seg.percent": 25}, backbone="pointnet", jobs=1
    )
    method, control = problems
    assert len(method.train) == len(tiny.train) / 4 and len(method.test) == len(tiny.test)
    assert set(method.train.labels) == set(tiny.train.labels)
    assert np.array_equal(method.train.parts, control.train.parts)


def test_timing_is_projected_until_there_is_a_real_run(quick, records):
    settings = {"timing.least_seconds": 0, "timing.least_steps": 1}
    assert set(quick(protocol="timing", settings=settings)["setting"]) == {"projected"}
    assert len(records()) == 1
    times = quick(protocol="timing,linear-probe", settings=settings).query("protocol == 'timing'")
    (pretraining,) = (record for record in records() if record.job.protocol is None)
    assert set(times["setting"]) == {"measured"}
    assert times.set_index("metric")["value"]["pretrain_seconds"] == sum(pretraining.outcome.curves["seconds"])


@pytest.fixture
def busy_cores(monkeypatch):
    monkeypatch.setattr("harness.training.engine.MOST_SECONDS_WAITING", 5)
    monkeypatch.setattr("harness.training.engine.seconds_waiting", itertools.count(step=1000).__next__)
    return {"timing.least_seconds": 0, "timing.least_steps": 1}


def test_a_pretraining_on_busy_cores_is_not_the_measured_time(quick, records, busy_cores):
    times = quick(protocol="timing,linear-probe", settings=busy_cores).query("protocol == 'timing'")
    assert set(times["setting"]) == {"projected"}
    assert [record.timed_on for record in records() if record.job.protocol is None] == [""]


def test_a_projection_on_busy_cores_says_so_and_is_taken_again(quick, records, busy_cores, monkeypatch):
    quick(protocol="timing", settings=busy_cores)
    (spoilt,) = records()
    monkeypatch.setattr("harness.training.engine.seconds_waiting", lambda: 0)
    quick(protocol="timing", settings=busy_cores)
    (again,) = records()
    assert spoilt.hardware == f"{again.hardware}, on busy cores" and spoilt.job.group != again.job.group


def test_a_papers_own_recipe_is_opt_in_and_marked(quick, records):
    settings = {"finetune.epochs": 1, "finetune.voting_rounds": 1, "finetune.votes": 2, "part-seg.epochs": 1}
    for recipe in ("backbone", "method"):
        quick("point-mae", "finetune,part-seg,linear-probe", settings, recipe=recipe)
    jobs = [record.job for record in records() if record.job.protocol]
    own = {
        (job.protocol, job.setting) for job in jobs if "its paper's own fine-tuning recipe" in map(str, job.differences)
    }
    shared = {
        job.protocol
        for job in jobs
        if "the backbone's fine-tuning recipe, not its paper's" in map(str, job.differences)
    }
    assert own == {("finetune", "no-voting"), ("finetune", "voting"), ("part-seg", "")}
    assert shared == {"finetune", "part-seg"} and len(jobs) == 7
