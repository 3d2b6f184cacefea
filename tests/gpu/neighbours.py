"""What a right answer of kNN is, given that order and the choice among ties are free."""

import torch

from harness.geometry import gather


def assert_distinct_and_valid(found, size):
    assert found.dtype == torch.long
    assert found.min() >= 0 and found.max() < size
    assert found.sort().values.diff().all()


def assert_as_near(found, expected, queries, points, tolerance=0.0):
    def distances(index):
        return (gather(points.double(), index) - queries[:, :, None]).square().sum(-1).sort().values

    assert_distinct_and_valid(found, points.shape[1])
    torch.testing.assert_close(distances(found), distances(expected), rtol=0, atol=tolerance)
