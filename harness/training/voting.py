"""Many rounds of voting from few passes: only shapes whose votes disagree are voted on again and again."""

from collections.abc import Callable

import torch
from scipy.stats import t as student
from torch import Tensor

SCREENING_PASSES = 8
FIRST_ROUNDS = 4
# The most real rounds for one shape. `best` needs more, as rare votes decide the best round but hardly move the mean.
MOST_ROUNDS = {"best": 16, "last": 8}
RISK = 0.01  # a shape is settled once a further round has less than this chance to change whether it is right


def settled(outputs: Tensor, labels: Tensor) -> Tensor:
    """For outputs (draws, shapes, classes), whether the true class's lead is safely above or below zero."""
    draws, true = len(outputs), labels[None, :, None].expand(len(outputs), -1, 1)
    leads = outputs.gather(2, true)[..., 0] - outputs.scatter(2, true, -torch.inf).amax(2)
    return leads.mean(0).abs() > student.isf(RISK, draws - 1) * (1 + 1 / draws) ** 0.5 * leads.std(0)


def pooled_rounds(
    vote: Callable[[Tensor, int], Tensor], labels: Tensor, rounds: int, votes: int, most_rounds: int, seed: int
) -> Tensor:
    """Each round's predictions, (rounds, shapes). `vote(shapes, n)` averages n passes as one round would.

    Single passes vary at least as much as rounds do, so a shape that they agree on needs no round at all. Each other
    shape gets a pool of real rounds, doubled until it is settled, which is dealt out evenly and in random order.
    The labels only say where more passes could not change the score.
    """
    generator, unsettled = torch.Generator().manual_seed(seed), torch.arange(len(labels))
    pool = torch.stack([vote(unsettled, 1) for _ in range(SCREENING_PASSES)])
    predictions = pool.mean(0).argmax(1).repeat(rounds, 1)
    unsettled = unsettled[~settled(pool, labels)]
    pool, most = pool[:0, unsettled], min(rounds, most_rounds)
    while len(unsettled):
        more = min(most, max(FIRST_ROUNDS, 2 * len(pool))) - len(pool)
        pool = torch.cat([pool, torch.stack([vote(unsettled, votes) for _ in range(more)])])
        dealt = torch.rand(rounds, len(unsettled), generator=generator).argsort(0) % len(pool)
        predictions[:, unsettled] = pool.argmax(2).gather(0, dealt)
        if len(pool) == most:
            break
        still = ~settled(pool, labels[unsettled])
        unsettled, pool = unsettled[still], pool[:, still]
    return predictions


def expected_passes(rounds: int, votes: int, most_rounds: int) -> float:
    """An estimate of a shape's passes. The shares of unsettled shapes are a small model's on ModelNet40."""
    most = min(rounds, most_rounds)
    return SCREENING_PASSES + votes * (0.3 * min(most, FIRST_ROUNDS) + 0.15 * max(0, most - FIRST_ROUNDS))
