import pytest
import torch

from harness.layers.dropout import Dropout


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_masks_have_the_rate_and_are_independent(rate):
    torch.manual_seed(0)
    first, second = (Dropout(rate)(torch.ones(1000, 1024)) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (first == 0).float().mean().item() == pytest.approx(rate, abs=0.002)
    others = [second, *(first.flatten().roll(lag) for lag in (1, 2, 1024, 4096, 65536))]
    correlations = torch.corrcoef(torch.stack([mask.flatten() for mask in (first, *others)]))[0, 1:]
    assert correlations.abs().max() < 0.005


def test_the_gradient_has_the_forward_mask_whatever_the_layout():
    x = torch.ones(7, 300, 5).transpose(0, 2).requires_grad_()
    output = Dropout(0.4)(x)
    output.sum().backward()
    assert x.grad.equal(output)


def test_the_seed_decides_the_mask_and_evaluation_has_none():
    masks = []
    for _ in range(2):
        torch.manual_seed(3)
        masks.append(Dropout(0.5)(torch.ones(500)))
    assert masks[0].equal(masks[1])
    assert Dropout(0.5).eval()(torch.ones(500)).eq(1).all()
