"""The sizes and recipes of PointGPT, PCP-MAE and AsymDSD at the `paper` preset, against their released code's."""

import pytest
import torch

from harness.backbones.causal_transformer import CausalTransformer
from harness.backbones.rms_transformer import RmsTransformer
from harness.backbones.transformer import PointTransformer
from harness.training.supervised import Classification
from methods.asym_dsd import AsymDSD
from methods.pcp_mae import PCPMAE
from methods.point_gpt import PointGPT

NEVER_USED_BY_GPT = 96 * 385 + 384 + 768  # an output layer, a start token and a LayerNorm


def classifier(method, backbone, preset="paper"):
    network = backbone.defaults(preset).replace(**method.backbone_changes(preset, backbone.name))
    recipe = backbone.recipe(network, "classification", "modelnet40", "paper")
    recipe = method.recipe(recipe, "classification", "modelnet40")
    return Classification(backbone(network.replace(**recipe.backbone)), recipe, 40)


@pytest.mark.parametrize(
    ("method", "backbone", "counts"),
    [
        (PointGPT, CausalTransformer, [28_963_264 - NEVER_USED_BY_GPT, 29_238_760 - NEVER_USED_BY_GPT]),
        (PCPMAE, PointTransformer, [29_498_848, 22_345_384]),
        (AsymDSD, RmsTransformer, [30_117_376, 22_157_952]),
    ],
)
def test_parameters_in_pretraining_and_classification(method, backbone, counts):
    network = backbone.defaults("paper").replace(**method.backbone_changes("paper", backbone.name))
    with torch.device("meta"):
        models = method(backbone(network), method.defaults("paper", backbone.name)), classifier(method, backbone)
    assert [sum(p.numel() for p in model.parameters() if p.requires_grad) for model in models] == counts


def test_pcp_mae_tunes_its_head_and_class_token_ten_times_as_fast():
    model = classifier(PCPMAE, PointTransformer, "demo")
    groups = model.build_optimiser(model.recipe).param_groups
    found = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    for name, p in model.named_parameters():
        is_new = name.startswith(("head", "backbone.class_"))
        assert found[p] == pytest.approx((1e-4, 0.05) if is_new else (1e-5, 0.05 * (p.dim() > 1)))


def test_asym_dsd_trains_the_head_alone_at_its_own_rate_first():
    model = classifier(AsymDSD, RmsTransformer, "demo")
    rates = [model.recipe.learning_rate(10 * epoch, 1500) for epoch in (0, 25, 50, 60, 149)]
    assert rates == pytest.approx([5e-4, 2.75e-4, 0, 2e-5, 1e-7], abs=2e-8)
    for epoch in (49, 50):
        model.before_epoch(epoch)
        assert {p.requires_grad for p in model.backbone.parameters()} == {epoch == 50}
