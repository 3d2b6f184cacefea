import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import geometry
from harness.errors import HarnessError
from harness.geometry import cpu, plain
from tests import oracles

seeds, dtypes = st.integers(0, 2**16), st.sampled_from([torch.float32, torch.float64])


def clouds(seed, size, channels=3, dtype=torch.float64, on_grid=False):
    """A coarse grid gives many duplicates and exact ties."""
    points = torch.randn(3, size, channels, dtype=dtype, generator=torch.Generator().manual_seed(seed))
    return points.round() if on_grid else points


@given(seeds, st.integers(1, 700), st.integers(1, 40), dtypes, st.booleans())
def test_farthest_points(seed, size, count, dtype, on_grid):
    points, start = clouds(seed, size, dtype=dtype, on_grid=on_grid), torch.tensor([0, size // 2, size - 1])
    assert cpu.farthest_points(points, count, start).equal(plain.farthest_points(points, count, start))


@given(seeds, st.integers(1, 80), dtypes, st.booleans())
def test_greedy_path(seed, size, dtype, on_grid):
    points = clouds(seed, size, dtype=dtype, on_grid=on_grid)
    order = geometry.greedy_path(points)
    assert order.equal(plain.greedy_path(points, points.sum(2).argmin(1)))
    assert order.sort().values.equal(torch.arange(size).expand(3, -1))
    assert geometry.greedy_path(points, from_first=True)[:, 0].eq(0).all()


@given(seeds, st.integers(1, 1500), st.integers(1, 900), st.integers(1, 70), st.sampled_from([1, 3, 16]), st.booleans())
def test_knn_finds_distinct_points_at_the_least_distances(seed, size, count, k, channels, on_grid):
    points, queries = clouds(seed, size, channels, on_grid=on_grid), clouds(seed + 1, count, channels, on_grid=on_grid)
    k, distances = min(k, size), torch.cdist(queries, points)
    found = geometry.knn(queries, points, k)
    assert found.sort().values.diff().gt(0).all()
    torch.testing.assert_close(distances.gather(2, found).sort().values, distances.topk(k, largest=False).values)


@given(seeds, st.integers(1, 9), st.integers(1, 70), dtypes)
def test_neighbour_max_and_sum(seed, k, channels, dtype):
    values = clouds(seed, 30, channels, dtype)
    neighbours = torch.randint(30, (3, 11, k), generator=torch.Generator().manual_seed(seed))
    assert geometry.neighbour_max(values, neighbours).equal(plain.gather(values, neighbours).amax(2))
    torch.testing.assert_close(geometry.neighbour_sum(values, neighbours), plain.gather(values, neighbours).sum(2))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize("channels", [3, 8])
def test_diverged_values_leave_indices_in_range(bad, channels):
    points = clouds(0, 300, channels, torch.float32)
    points[0, ::3], points[1] = bad, bad
    coordinates = points[..., :3]
    found = (
        geometry.knn(points, points, 20),
        geometry.farthest_points(coordinates, 9),
        geometry.greedy_path(coordinates),
    )
    assert all(index.min() >= 0 and index.max() < 300 for index in found)


def test_interpolate():
    arguments = clouds(0, 50), clouds(1, 9), clouds(2, 9, 6), 2**-10
    torch.testing.assert_close(geometry.interpolate(*arguments), oracles.interpolate(*arguments))


def test_chamfer():
    first, second = clouds(0, 20), clouds(1, 31)
    squared = torch.cdist(first, second).square()
    torch.testing.assert_close(geometry.chamfer(first, second), squared.amin(2).mean(1) + squared.amin(1).mean(1))


def test_impossible_requests_name_the_cause():
    with pytest.raises(HarnessError, match="9 neighbours among 5"):
        geometry.knn(clouds(0, 5), clouds(0, 5), 9)
    with pytest.raises(HarnessError, match=r"\(batch, points, 3\)"):
        geometry.farthest_points(torch.zeros(2, 3, 100), 4)
