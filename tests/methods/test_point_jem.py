import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from scipy.stats import ks_2samp

import harness
from harness.data.augment import apply_box, strl_view, upsample
from harness.plugins.published import figure_files, read_published
from methods.point_jem import PointJEM, joint_entropy_terms


def terms(first, second):
    return [term.item() for term in joint_entropy_terms(first, second).values()]


def one_hot(units, size):
    return 100 * torch.nn.functional.one_hot(units, size).double()


def ideal(units, segments):
    a, b = torch.arange(units**2) // units, torch.arange(units**2) % units
    return one_hot(torch.stack([b, *((a + k * b) % units for k in range(segments - 1))], 1), units)


LN5, LN32 = math.log(5), math.log(32)


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        (ideal(5, 6), [-LN5, -2 * LN5, 0]),
        (ideal(32, 2), [-LN32, -2 * LN32, 0]),
        (one_hot(torch.arange(32)[:, None].expand(32, 32), 32), [-LN32, -LN32, 0]),
        (torch.zeros(7, 32, 32).double(), [-2 * LN32 / 32, -2 * LN32, LN32]),
        (one_hot(torch.zeros(7, 32, dtype=torch.long), 32), [0, 0, 0]),
    ],
    ids=["ideal 5", "ideal 32", "copied segments", "uniform", "collapsed"],
)
def test_closed_forms(logits, expected):
    assert terms(logits, logits) == pytest.approx(expected, abs=3e-5)


def generic(clouds, segments, units, dtype):
    i, k, m = torch.meshgrid(*(torch.arange(n).double() for n in (clouds, segments, units)), indexing="ij")
    first = 3 * (1 + i * (k + 1) + m * (i + 2) + k * m).sin()
    return first.to(dtype), (first + (2 + i + 2 * k + 3 * m).cos()).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("sizes", "expected"),
    [((6, 3, 4), [-0.966453, -2.570573, 0.708207]), ((48, 32, 32), [-0.506560, -6.830066, 2.463940])],
)
def test_recorded_values(sizes, expected, dtype):
    assert terms(*generic(*sizes, dtype)) == pytest.approx(expected, abs=2e-5)


def test_gradients_flow_through_both_views():
    views = [view.requires_grad_() for view in generic(6, 3, 4, torch.float64)]
    assert torch.autograd.gradcheck(lambda *views: tuple(joint_entropy_terms(*views).values()), views)


def test_free_logits_converge_to_sharp_independent_codes():
    torch.manual_seed(0)
    first = torch.randn(64, 4, 4)
    views = [view.clone().requires_grad_() for view in (first, first + 0.1 * torch.randn_like(first))]
    optimiser = torch.optim.Adam(views, 0.1)
    for _ in range(1000):
        optimiser.zero_grad()
        sum(joint_entropy_terms(*views).values()).backward()
        optimiser.step()
    assert -4.159 < sum(terms(*views)) < -4.0
    assert views[0].softmax(2).amax(2).mean() > 0.99


@given(st.integers(0, 2**16), st.integers(2, 20), st.integers(2, 5), st.integers(3, 6))
def test_no_code_beats_the_bound(seed, clouds, segments, units):
    torch.manual_seed(seed)
    jed, jeo, ti = terms(*(5 * torch.randn(2, clouds, segments, units)))
    assert min(jed + math.log(units), jeo + 2 * math.log(units), ti) > -1e-4


@pytest.mark.parametrize("keep_inside", [True, False], ids=["crop", "cutout"])
def test_boxes_remove_points_but_leave_enough(keep_inside):
    torch.manual_seed(0)
    axes, kept = torch.rand(200, 3, 512), torch.ones(200, 512, dtype=torch.bool)
    sides = torch.full((200, 10, 3), 0.85 if keep_inside else 0.5)
    left = apply_box(axes, kept, sides, keep_inside, 1, 256).sum(1)
    assert left.min() >= 256 and left.max() < 512
    assert left.float().mean() / 512 == pytest.approx(0.85**3 if keep_inside else 1 - 0.5**3, abs=0.02)
    assert apply_box(axes, kept, sides, keep_inside, 0.5, 256).all(1).float().mean() == pytest.approx(0.5, abs=0.1)
    assert apply_box(axes, kept, sides, keep_inside, 1, 512).all()


@pytest.mark.parametrize("stored", [128, 256, 1000])
def test_views_are_cropped_whatever_the_stored_size(stored):
    """A crop leaves an open shell, whose points are no longer all as far from their centre."""
    torch.manual_seed(0)
    spheres = torch.nn.functional.normalize(torch.randn(64, stored, 3), dim=2)

    def off_centre(crop):
        view = strl_view(spheres, 128, crop=crop, cutout=0, point_dropout=0)
        assert view.shape == (64, 128, 3)
        radii = (view - view.mean(1, keepdim=True)).norm(dim=2)
        return (radii.std(1) / radii.mean(1)).mean()

    assert off_centre(1) > 1.3 * off_centre(0)


def test_upsampled_points_lie_among_their_neighbours():
    torch.manual_seed(0)
    points = torch.nn.functional.normalize(torch.randn(2, 500, 3), dim=2)
    more = upsample(points, 900)
    assert more[:, :500].equal(points) and more.shape[1] == 900
    assert more[:, 500:].norm(dim=2).min() > 0.9


@pytest.mark.parametrize(("crop", "least", "most"), [(1e-9, 0, 0), (1, 0.1, 0.5)], ids=["whole", "cropped"])
def test_made_up_points_only_replace_real_ones_that_were_cut_away(monkeypatch, crop, least, most):
    """Here the made-up points are copies of the first, and nothing else repeats a point."""
    monkeypatch.setattr("harness.data.augment.jitter", lambda points: points)
    monkeypatch.setattr(
        "harness.data.augment.upsample",
        lambda points, count: torch.cat([points, points[:, :1].expand(-1, count - points.shape[1], -1)], 1),
    )
    torch.manual_seed(0)
    views = strl_view(torch.rand(64, 128, 3), 128, crop=crop, cutout=0, point_dropout=0)
    assert least <= np.mean([1 - len(view.round(decimals=5).unique(dim=0)) / 128 for view in views]) <= most


def script_view(cloud, count, random):
    """What the released script does to one cloud, step by step. Its crop and cutout never succeed."""
    points = cloud[:count] - cloud[:count].mean(0)
    points = points / np.linalg.norm(points, axis=1).max() * random.uniform(0.8, 1.25)
    points = Rotation.from_euler("xyz", random.normal(0, 0.06, 3).clip(-0.18, 0.18)).apply(points)
    points = points + random.uniform(-0.1, 0.1, 3) * np.ptp(points, 0)
    points = points + random.normal(0, 0.01, points.shape).clip(-0.05, 0.05)
    points[random.random(count) < random.uniform(0, 0.875)] = points[0]
    return points


@pytest.mark.parametrize("stored", [128, 256])
def test_without_crop_and_cutout_the_views_are_the_released_scripts(stored):
    def statistics(view):
        distinct, counts = np.unique(view, axis=0, return_counts=True)
        gaps = np.sort(np.linalg.norm(distinct[:, None] - distinct, axis=2), 1)[:, 1]
        spread = [*distinct.std(0), np.corrcoef(distinct.T)[0, 1], gaps.mean() * len(distinct) ** 0.5]
        return [*distinct.mean(0), *spread, len(distinct), *distinct[counts.argmax()]]

    torch.manual_seed(0)
    random = np.random.default_rng(0)
    cloud = random.normal(size=(stored, 3)) * [1, 0.5, 0.2]
    cloud[128:, 1] += 3  # the script never sees these
    ours = strl_view(torch.tensor(cloud).expand(300, -1, -1), 128, crop=0, cutout=0).numpy()
    theirs = [script_view(cloud, 128, random) for _ in range(300)]
    assert ks_2samp([*map(statistics, ours)], [*map(statistics, theirs)]).pvalue.min() > 1e-4


def test_the_guesses_of_pretraining_are_named_while_they_are_in_force():
    paper = PointJEM.defaults("paper", "dgcnn")
    crop, schedule = PointJEM.departures(paper)
    assert "crop" in str(crop) and "schedule" in str(schedule)
    assert PointJEM.departures(paper.replace(crop=0, cutout=0)) == [schedule]
    assert PointJEM.departures(paper.replace(warmup=0.05)) == [crop]


def test_the_guesses_of_evaluation_are_named_beside_each_figure():
    figures = read_published(figure_files()["point-jem"], "point-jem").figures
    assert {figure.protocol for figure in figures} == {"linear-probe", "finetune", "part-seg"}
    for figure in figures:
        named = " ".join(figure.departures)
        assert ("SVM" in named) == ("C = 0.1" in named) == (figure.protocol == "linear-probe")
        assert ("pooling" in named) == (figure.backbone == "dgcnn" and figure.protocol != "part-seg")
        assert ("smoothed" in named) == (figure.protocol == "part-seg")


@pytest.mark.slow
def test_probing_a_part_dataset_maps_its_categories_as_in_figure_4(quick, tmp_path):
    quick(dataset="demo-parts")
    harness.write_report(tmp_path / "results")
    assert list((tmp_path / "results/report/figures").glob("exhibit_tsne*.pdf"))


@pytest.mark.parametrize("backbone", ["transformer", "causal-transformer", "rms-transformer"])
def test_every_transformer_gets_adamw_and_a_warm_up(backbone):
    settings = PointJEM.defaults("paper", backbone)
    assert settings.optimiser == "adamw" and settings.warmup > 0
