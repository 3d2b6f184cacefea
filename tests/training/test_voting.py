import pytest
import torch

from harness.backbones.weights import Weights
from harness.contracts import finetuning
from harness.training.voting import MOST_ROUNDS, pooled_rounds

SHAPES, ROUNDS, VOTES = 600, 300, 10


class Voter:
    """Three classes. As in a real round, the votes share one view of the shape, whose noise does not average out."""

    def __init__(self, view_noise):
        generator = torch.Generator().manual_seed(0)
        self.logits = torch.randn(SHAPES, 3, generator=generator) + torch.tensor([2.5, 0, 0])
        self.view_noise, self.passes = view_noise, 0

    def __call__(self, shapes, count):
        self.passes += len(shapes) * count
        view = self.logits[shapes] + self.view_noise * torch.randn(len(shapes), 3)
        return (view + 0.25 * torch.randn(count, len(shapes), 3)).softmax(2).mean(0)


def percent_right(predictions):
    return 100 * (predictions.numpy() == 0).mean(-1)


@pytest.mark.parametrize("view_noise", [0, 0.2])
def test_pooled_rounds_have_the_mean_and_the_best_of_brute_force(view_noise):
    torch.manual_seed(0)
    brute, voter, labels = Voter(view_noise), Voter(view_noise), torch.zeros(SHAPES, dtype=torch.long)
    real = percent_right(torch.stack([brute(torch.arange(SHAPES), VOTES).argmax(1) for _ in range(4 * ROUNDS)]))
    last, best = (
        percent_right(torch.stack([pooled_rounds(voter, labels, ROUNDS, VOTES, most, seed) for seed in range(20)]))
        for most in (MOST_ROUNDS["last"], MOST_ROUNDS["best"])
    )
    spread = real.std()  # of one round. The best of 300 lies about three of these above the mean
    assert last.mean() == pytest.approx(real.mean(), abs=0.25 * spread)
    assert best.max(1).mean() == pytest.approx(real.reshape(4, ROUNDS).max(1).mean(), abs=0.6 * spread)
    assert best.std(1).mean() == pytest.approx(spread, rel=0.12)
    assert voter.passes / 20 < 2 * SHAPES * ROUNDS * VOTES / 50


def test_few_rounds_are_each_a_real_one():
    cast = []

    def undecided(shapes, count):
        cast.append(torch.eye(2)[torch.tensor([len(cast) % 2])])
        return cast[-1]

    assert sorted(pooled_rounds(undecided, torch.tensor([0]), 3, 10, 16, 0).flatten().tolist()) == [0, 0, 1]


def test_best_votes_with_the_best_epoch_and_last_with_the_last(quick, records, tmp_path, monkeypatch):
    read, answers = finetuning.Finetuning.read, iter([(3, 10.0), (5, 90.0), (1, 20.0)])

    def scripted(protocol, model, batches, trial):
        """Each epoch's model gives all shapes one class, and the second epoch is the best."""
        label, accuracy = next(answers)
        model.head[-1].bias.data.zero_()[label] = 1e3
        (reading,) = read(protocol, model, batches, trial).values()
        return {"no-voting": finetuning.Reading({"accuracy": accuracy}, reading.per_shape)}

    monkeypatch.setattr(finetuning.Finetuning, "read", scripted)
    quick("untrained", "finetune", {"finetune.epochs": 3, "finetune.votes": 2}, backbone="transformer")
    (voting,) = (record for record in records() if record.job.setting == "voting")
    assert [set(voting.outcome.per_shape[f"voting/{reading}"]) for reading in ("best", "last")] == [{5}, {1}]
    assert Weights.load(tmp_path / f"results/weights/{voting.job.parent}.safetensors").best_epoch
