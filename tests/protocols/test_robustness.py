from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from torch import nn

from harness.backbones.adapter import as_backbone
from harness.backbones.pointnet import PointNet
from harness.contracts.protocol import Setup
from harness.data.benchmarks import modelnet_c
from harness.data.corruptions import CORRUPTIONS
from harness.errors import HarnessError, UnsupportedError
from protocols.robustness import GENERATED, Robustness, corruption_errors
from tests.known_answers.cases import Case

OFFICIAL = Case("modelnet-c")


def protocol(dataset, preset="demo", backbone=PointNet, **more):
    return Robustness(Setup(dataset, backbone, backbone.defaults(preset), preset, 1, **more))


@pytest.mark.parametrize(("case", "seed"), OFFICIAL.description["settings"]["seeds"].items())
def test_corruptions_are_the_official_generators(case, seed):
    name, _, level = case.rpartition("_")
    ours = CORRUPTIONS[name](OFFICIAL.arrays["points"], int(level) + 1, np.random.RandomState(seed))
    np.testing.assert_allclose(ours, OFFICIAL.arrays[case], atol=1e-6, rtol=0)


def test_the_errors_are_the_official_codes():
    known = OFFICIAL.description["metric"]
    corrupted = np.mean([known["accuracy"][name] for name in CORRUPTIONS], 1)
    assert corruption_errors(known["clean_accuracy"], corrupted) == (known["mCE"], known["RmCE"])


def test_generated_sets_are_fixed_and_keep_the_official_proportions(tiny):
    robustness = protocol(replace(tiny, test=tiny.test[:2]))
    first, again = (list(robustness.corrupted_sets(robustness.defaults())) for _ in range(2))
    assert all(np.array_equal(one.points, other.points) for one, other in zip(first, again, strict=True))
    official = [1024, *np.ravel(list(OFFICIAL.description["settings"]["point_counts"].values()))]
    assert [each.points.shape[1] for each in first] == pytest.approx(np.divide(official, 8), abs=0.5)


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "data/modelnet_c").mkdir(parents=True)
    for index, name in enumerate(modelnet_c.NAMES):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["data"], file["label"] = np.random.default_rng(index).random((7, 20 + index, 3)), np.zeros((7, 1))
    return folder


def test_official_files_are_scored_where_present(quick, records, tiny, files):
    settings = {"robustness.epochs": 1, "robustness.points": 1024}
    dataset = replace(tiny, name="modelnet40")
    scores = quick("untrained", "robustness", settings, backbone="pointnet", dataset=dataset, data=files.parent)
    (record,) = (record for record in records() if record.job.protocol)
    assert GENERATED not in record.job.differences and "modelnet-c add_local_4" in record.job.fingerprints
    shares = record.outcome.per_shape["corruption-error/last"]
    assert len(shares) == 7 and np.mean(shares) == pytest.approx(scores.query("metric == 'mCE'")["value"].item())
    assert len(record.outcome.per_shape["rotated-so3/last"]) == len(tiny.test)


def test_damaged_files_are_refused_and_validation_never_touches_them(tiny, files):
    (files / "clean.h5").write_text("damaged")
    (files / "jitter_2.h5").unlink()
    dataset = replace(tiny, name="modelnet40", test=tiny.test[:1])
    on_test, on_val = (protocol(dataset, "paper", data_folder=files.parent, validating=v) for v in (False, True))
    with pytest.raises(HarnessError, match=r"lacks jitter_2\.h5"):
        on_test.tasks(on_test.defaults())
    with pytest.raises(HarnessError, match=r"clean\.h5 is damaged"):
        modelnet_c.read_file(files / "clean.h5")
    (task,) = on_val.tasks(on_val.defaults())
    assert GENERATED in task.differences and not task.fingerprints
    assert len(list(on_val.corrupted_sets(task.settings))) == 36


@pytest.mark.parametrize(("rotation", "kept"), [("none", [0, 1, 2]), ("up", [1]), ("so3", [])])
def test_training_rotations_keep_only_their_axis(tiny, rotation, kept):
    recipe = protocol(tiny).defaults().replace(training_rotation=rotation, scale=(1, 1), shift=0)
    turned = recipe.augmented(clouds := torch.randn(4, 9, 3))
    assert [axis for axis in range(3) if turned[..., axis].allclose(clouds[..., axis], atol=1e-5)] == kept
    assert turned.norm(dim=2).allclose(clouds.norm(dim=2), atol=1e-4)


def test_a_network_of_fixed_size_is_left_out_before_it_trains(tiny):
    robustness = protocol(tiny, backbone=as_backbone(nn.Sequential(nn.Flatten(), nn.Linear(192, 8)), "flat", 64))
    with pytest.raises(UnsupportedError, match="as few as 16 points"):
        robustness.tasks(robustness.defaults())
