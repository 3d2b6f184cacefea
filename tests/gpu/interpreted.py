"""The Triton kernels against the CPU's. `test_interpreter.py` runs this file under TRITON_INTERPRET=1."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.geometry import cpu, cuda, plain, trust
from tests.gpu.neighbours import assert_as_near, assert_distinct_and_valid

NAMES = ["farthest_points", "greedy_path", "knn", "neighbour_argmax"]


def clouds(kind, *shape):
    generator = torch.Generator().manual_seed(sum(shape))
    if kind == "ties":
        return torch.randint(-2, 3, shape, generator=generator).float()
    points = torch.randn(shape, generator=generator)
    if kind == "duplicates":  # as PointJEM's point dropout makes them
        points[:, torch.arange(shape[1]) % 8 != 3] = points[:, :1].clone()
    return points


kinds = pytest.mark.parametrize("kind", ["random", "ties", "duplicates"])


@pytest.mark.parametrize("name", NAMES)
def test_the_check_that_users_run_accepts_the_kernel(name):
    assert trust.trusted(name, torch.device("cpu")) is getattr(cuda, name)


@kinds
@pytest.mark.parametrize(("size", "count"), [(1, 1), (13, 16), (8192, 5), (8193, 5)])
def test_farthest_points(kind, size, count):
    points, start = clouds(kind, 2, size, 3), torch.tensor([0, size - 1])
    assert cuda.farthest_points(points, count, start).equal(cpu.farthest_points(points, count, start))


@kinds
@pytest.mark.parametrize("size", [1, 19])
def test_greedy_path(kind, size):
    points, start = clouds(kind, 2, size, 3), torch.tensor([size - 1, 0])
    assert cuda.greedy_path(points, start).equal(cpu.greedy_path(points, start))


def check_knn(queries, points, k, kind):
    tolerance = 0 if kind == "ties" else 1e-5
    assert_as_near(cuda.knn(queries, points, k), cpu.knn(queries, points, k), queries, points, tolerance)


@kinds
@pytest.mark.parametrize(("size", "k", "channels"), [(1, 1, 3), (35, 35, 3), (1025, 9, 3), (1, 1, 1), (131, 36, 19)])
def test_knn(kind, size, k, channels):
    points = clouds(kind, 2, size, channels)
    check_knn(points[:, 2:4] if size > 100 else points[:, :1], points, k, kind)


@settings(max_examples=8)
@given(st.integers(1, 300), st.integers(1, 8), st.sampled_from([2, 3, 17]))
def test_knn_at_any_size(size, k, channels):
    check_knn(clouds("ties", 1, 2, channels), clouds("ties", 1, size, channels), min(k, size), "ties")


@pytest.mark.parametrize("most_keys", [20, 60], ids=["parts of clouds", "whole clouds"])
def test_knn_in_pieces(monkeypatch, most_keys):
    monkeypatch.setattr(cuda, "MOST_KEYS", most_keys)
    check_knn(clouds("random", 3, 3, 5), clouds("random", 3, 10, 5), 2, "random")


def test_keys_of_several_tiles_rank_as_distances_do():
    queries, points = clouds("ties", 2, 70, 33), clouds("ties", 2, 129, 33)
    keys = cuda._feature_keys(queries, points.mT.contiguous(), points.square().sum(-1) / 2)
    distances = (queries[:, :, None] - points[:, None]).square().sum(-1)
    assert keys.argsort(stable=True).equal(distances.argsort(stable=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("count", "k", "channels"), [(1, 1, 1), (19, 5, 67)])
def test_neighbour_argmax(dtype, count, k, channels):
    values = clouds("ties", 2, 23, channels).to(dtype)
    values[..., 0] = -torch.inf
    neighbours = torch.randint(23, (2, count, k), generator=torch.Generator().manual_seed(0))
    assert cuda.neighbour_argmax(values, neighbours).equal(cpu.neighbour_argmax(values, neighbours))
    values[:, 7] = torch.nan
    assert cuda.neighbour_argmax(values, neighbours).equal(plain.neighbour_argmax(values, neighbours))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [torch.nan, -torch.nan, torch.inf])
def test_values_that_are_not_finite_still_give_valid_indices(bad):
    points, start = clouds("random", 2, 7, 4), torch.tensor([0, 1])
    points[0], points[1, ::2] = bad, bad
    for channels in (3, 4):
        assert_distinct_and_valid(cuda.knn(points[:, :2, :channels], points[..., :channels], 5), 7)
    assert_distinct_and_valid(cuda.greedy_path(points[..., :3], start), 7)
    assert set(cuda.farthest_points(points[..., :3], 4, start).flatten().tolist()) <= set(range(7))


@pytest.mark.parametrize("name", NAMES)
def test_float64_takes_the_plain_form(monkeypatch, name):
    monkeypatch.setattr(cuda, "_launch", None)
    probe = trust.probes(name)[0]
    arguments = [a.double() if torch.is_tensor(a) and a.is_floating_point() else a for a in probe]
    assert getattr(cuda, name)(*arguments).equal(getattr(plain, name)(*arguments))


def test_clouds_past_the_limit_take_the_plain_form(monkeypatch):
    monkeypatch.setattr(cuda, "_launch", None)
    points, start = clouds("random", 1, cuda.MOST_SEARCHED_POINTS + 1, 3), torch.tensor([5])
    assert cuda.farthest_points(points, 4, start).equal(cpu.farthest_points(points, 4, start))
