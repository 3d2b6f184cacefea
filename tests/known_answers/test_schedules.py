from collections import Counter

import pytest
import torch
from scipy.stats import chi2_contingency

from methods.point2vec import Point2Vec
from methods.point_jepa import PointJEPA, sample_context, sample_targets
from tests.known_answers.cases import Case

PRETRAINING, POINT2VEC = PointJEPA.defaults("paper", "transformer"), Point2Vec.defaults("paper", "transformer")
TEACHERS = [("point-jepa-pretrain", PRETRAINING), ("point2vec-pretrain", POINT2VEC)]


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
