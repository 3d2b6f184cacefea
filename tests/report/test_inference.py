"""The tests of a difference: against cases worked by hand, against SciPy, and by simulation."""

import math

import numpy as np
import pytest
from scipy import stats

from harness.report.statistics import Sample, compare, holm, interval_of_mean


def runs(scores, seeds=None, folds=False):
    scores = np.array(scores, dtype=float, ndmin=2)
    return Sample(scores, tuple(seeds or range(scores.shape[1])), folds=folds)


def classified(correct):
    shapes = 100.0 * np.array(correct, ndmin=3)
    return Sample(shapes.mean(2), tuple(range(shapes.shape[1])), shapes)


def test_the_interval_of_a_mean():
    assert interval_of_mean(50, 2, 3, True)[1] == pytest.approx(50 + 4.303 * 2 / math.sqrt(3), abs=1e-3)
    assert interval_of_mean(99, 2, 3, True)[1] == 100 < interval_of_mean(99, 2, 3, False)[1]
    assert all(map(math.isnan, interval_of_mean(50, math.nan, 1, True)))


def test_folds_are_a_paired_t_test():
    # Differences 1, 2, 3: mean 2, standard error 1/√3, and p = 1 − t/√(t² + 2) on 2 degrees of freedom.
    result = compare(runs([81, 92, 73], folds=True), runs([80, 90, 70], folds=True))
    assert (result.difference, result.claim, result.counts_test_noise) == (2, "checkpoints", True)
    assert result.p == pytest.approx(1 - math.sqrt(12 / 14))
    assert result.interval == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)


def test_only_shared_folds_are_compared():
    result = compare(runs([81, 92, 73, 5], folds=True), runs([80, 90, 70], folds=True))
    assert result.p == pytest.approx(1 - math.sqrt(12 / 14))
    assert compare(runs([1, 2], folds=True), runs([1, 2], seeds=[2, 3], folds=True)) is None


def test_single_runs_are_compared_shape_by_shape():
    # Of 100 shapes only the first has 12 right, and only the second 4: variance (16 − 8²/100)/99/100 = 0.039389².
    first, second = [1] * 12 + [0] * 4 + [1] * 84, [0] * 12 + [1] * 4 + [1] * 84
    result = compare(classified(first), classified(second))
    assert (result.difference, result.claim) == (8, "single runs")
    assert result.half_width == pytest.approx(1.9842 * 3.9389, abs=1e-3)
    assert result.p == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_seeds_and_shapes_both_count():
    # Seeds' means 75 and 50: variance 156.25. Shapes' means 100, 100, 50, 0: 572.92. Both count a residual of 156.25.
    result = compare(classified([[1, 1, 1, 0], [1, 1, 0, 0]]), classified(np.zeros((2, 4))))
    variance = 156.25 + 572.9167 - 156.25
    freedom = variance / (156.25 / 1 + (572.9167 - 156.25) / 3)
    assert result.difference == 62.5
    assert result.p == pytest.approx(2 * stats.t.sf(62.5 / math.sqrt(variance), freedom), rel=1e-5)


def test_steady_seeds_do_not_make_two_shapes_significant():
    better = np.ones((10, 500))
    worse = better.copy()
    worse[:, :2] = worse[0, 2] = 0
    assert stats.ttest_rel(better.mean(1), worse.mean(1)).pvalue < 1e-6
    assert compare(classified(better), classified(worse)).p > 0.1


def test_three_pretrainings_each_are_welchs_test_of_methods():
    first, second = [[90], [92], [95]], [[85], [86], [88], [84]]
    result = compare(runs(first), runs(second))
    assert (result.claim, result.counts_test_noise) == ("methods", False)
    assert result.p == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue[0])


def test_two_pretrainings_still_speak_of_checkpoints():
    result = compare(runs([[80, 91, 72], [82, 93, 74]]), runs([[80, 90, 70]] * 3))
    assert result.claim == "checkpoints"
    assert result.p == pytest.approx(1 - math.sqrt(12 / 14))


def test_a_single_run_is_as_noisy_as_one_of_the_other_side():
    # sd 2, so a standard error of 2·√(1 + 1/3).
    assert compare(runs([99]), runs([90, 92, 94])).half_width == pytest.approx(4.303 * 2.3094, abs=1e-3)


def test_without_any_noise_there_is_a_tie_or_an_untested_difference():
    assert compare(runs([90, 90]), runs([90, 90])).p == 1
    for first, second in [([91], [90]), ([91, 93, 95], [90, 92, 94])]:
        result = compare(runs(first), runs(second))
        assert (result.difference, result.tested, result.significant) == (1, False, False)


def test_no_interval_exceeds_what_is_possible():
    assert compare(runs([100, 10]), runs([0, 50])).interval == (-100, 100)


def test_agreeing_on_few_shapes_leaves_a_wide_interval():
    result = compare(classified([1] * 12), classified([1] * 12))
    assert (result.p, stats.binom.pmf(0, 12, result.half_width / 100)) == (1, pytest.approx(0.05))


def test_holm():
    assert holm([0.04, 0.01, 0.03], 3) == pytest.approx([0.06, 0.03, 0.06])
    assert holm([0.01, 0.5], 6) == pytest.approx([0.06, 1])


def simulated(random, pretrainings, seeds, lead, folds=False, shapes=300, suited=1):
    """Two methods, each with test shapes, seeds and pretrainings that happen to suit it. `lead` is in probits."""
    hardness = random.normal(0, 1, (seeds[0] if folds else 1, shapes))
    samples = []
    for advantage, count in zip((lead, 0), seeds, strict=True):
        luck = random.normal(0, 0.5, hardness.shape) + random.normal(0, 0.08, (count, 1))
        skill = 1 + advantage + hardness + suited * luck
        if pretrainings > 1:  # with one, its luck is part of the checkpoint that is being compared
            skill = (
                skill + random.normal(0, 0.15, (pretrainings, 1, 1)) + random.normal(0, 0.3, (pretrainings, 1, shapes))
            )
        sample = classified(skill + random.random((pretrainings, count, shapes)) - 0.5 > 0)
        samples.append(Sample(sample.scores, sample.seeds, folds=True) if folds else sample)
    return samples


DESIGNS = {
    "ten seeds": {"pretrainings": 1, "seeds": (10, 10)},
    "three seeds": {"pretrainings": 1, "seeds": (3, 3)},
    "three seeds, with chance errors only": {"pretrainings": 1, "seeds": (3, 3), "suited": 0},
    "three seeds against ten": {"pretrainings": 1, "seeds": (3, 10)},
    "ten folds": {"pretrainings": 1, "seeds": (10, 10), "folds": True, "shapes": 100},
    "three pretrainings": {"pretrainings": 3, "seeds": (3, 3)},
    "five pretrainings": {"pretrainings": 5, "seeds": (3, 3)},
    "three pretrainings, ten folds": {"pretrainings": 3, "seeds": (10, 10), "folds": True, "shapes": 100},
}


def rejections(design, lead, trials):
    random = np.random.default_rng(0)
    return np.mean([compare(*simulated(random, lead=lead, **design)).significant for _ in range(trials)])


@pytest.mark.parametrize("name", DESIGNS)
def test_false_positives_stay_near_five_percent(name):
    rate = rejections(DESIGNS[name], lead=0, trials=2000)
    print(f"{name}: {rate:.1%} false positives")
    # Runs with no noise of their own can only overstate it, so that design errs on the safe side.
    assert (0.02 if DESIGNS[name].get("suited", 1) else 0.005) <= rate <= 0.065


@pytest.mark.parametrize("name", DESIGNS)
def test_a_real_lead_is_found(name):
    rate = rejections(DESIGNS[name], lead=0.6, trials=300)
    print(f"{name}: {rate:.0%} power")
    assert rate >= 0.7


def test_seeds_alone_would_give_far_too_many_false_positives():
    random = np.random.default_rng(0)
    pairs = (simulated(random, lead=0, **DESIGNS["ten seeds"]) for _ in range(500))
    rate = np.mean([compare(runs(first.scores), runs(second.scores)).significant for first, second in pairs])
    print(f"seeds alone: {rate:.1%} false positives")
    assert rate > 0.15
