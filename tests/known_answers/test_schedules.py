from collections import Counter

import pytest
import torch
from scipy.stats import chi2_contingency

from harness.backbones.transformer import PointTransformer, TransformerSettings
from methods.point2vec import Point2Vec
from methods.point_jepa import PointJEPA, sample_context, sample_targets
from methods.point_mae import PointMAE
from tests.known_answers.cases import Case

PRETRAINING, POINT2VEC = PointJEPA.defaults("paper", "transformer"), Point2Vec.defaults("paper", "transformer")
FINETUNING = PointTransformer.recipe(TransformerSettings(), "classification", "modelnet40", "paper")
TEACHERS = [("point-jepa-pretrain", PRETRAINING), ("point2vec-pretrain", POINT2VEC)]


@pytest.mark.parametrize(("name", "settings"), [*TEACHERS, ("point-jepa-classifier", FINETUNING)])
def test_the_rate_is_the_published_one_throughout_each_epoch(name, settings):
    for epoch, rate in Case(name).description["schedule"]["lr_by_epoch"].items():
        for step in (81 * int(epoch), 81 * int(epoch) + 80):
            assert settings.learning_rate(step, 81 * settings.epochs) == pytest.approx(rate, rel=1e-9)


def test_point_mae_follows_timm_one_epoch_late():
    settings = PointMAE.defaults("paper", "transformer")
    rates = {0: 1e-6, 1: 1e-6, 6: 5.005e-4, 10: 9.001e-4, 11: 9.97263e-4, 151: 5.005e-4, 300: 1.02739e-6}
    assert settings.epochs == 301
    assert {epoch: settings.learning_rate(epoch, 301) for epoch in rates} == pytest.approx(rates, rel=1e-5)


@pytest.mark.parametrize(("name", "settings"), TEACHERS)
def test_teacher_decay(name, settings):
    for step, decay in Case(name).description["schedule"]["ema_decay_by_step"].items():
        assert settings.decay(int(step), 81 * settings.epochs) == pytest.approx(decay, rel=1e-12)


def test_samplers_draw_the_lengths_that_the_authors_do():
    torch.manual_seed(0)
    targets = [sample_targets(64, PRETRAINING) for _ in range(3000)]
    drawn = {
        "target_length_counts": Counter(blocks.shape[1] for blocks in targets),
        "context_length_counts": Counter(len(sample_context(64, blocks, PRETRAINING)) for blocks in targets),
    }
    for name, ours in drawn.items():
        theirs = Case("point-jepa-pretrain").description["sampler_statistics"][name]
        table = [(count, ours[int(length)]) for length, count in theirs.items() if count > 50]
        assert chi2_contingency(table).pvalue > 0.001
