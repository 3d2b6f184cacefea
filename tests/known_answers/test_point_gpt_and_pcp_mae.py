"""PointGPT and PCP-MAE."""

import pytest
import torch

from harness.backbones.causal_transformer import CausalTransformer, position_code
from harness.backbones.transformer import PointTransformer, SinePositions
from harness.geometry import gather
from harness.training.supervised import Classification
from methods.pcp_mae import PCPMAE
from methods.point_gpt import PointGPT, attention_mask
from tests.known_answers import renames
from tests.known_answers.cases import Case

pytestmark = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)

REDUCED = {"points": 256, "groups": 32, "group_size": 16, "depth": 3, "drop_path": 0, "random_start": False}
GPT, PCP = (PointGPT, CausalTransformer, {"generator_depth": 2}), (PCPMAE, PointTransformer, {"width": 96})


def network(method, backbone, sizes, **changes):
    changes = method.backbone_changes("paper", backbone.name) | changes | REDUCED | sizes
    return backbone(backbone.defaults("paper").replace(**changes))


def classifier(method, backbone, sizes):
    recipe = backbone.recipe(backbone.defaults("paper"), "classification", "modelnet40", "paper")
    recipe = method.recipe(recipe, "classification", "modelnet40")
    return Classification(network(method, backbone, sizes, **recipe.backbone), recipe, 40)


def test_point_gpt(dtype, formulation):
    case = Case("pointgpt-pretrain", dtype, renames.GPT)
    method, points = case.load_into(PointGPT(network(*GPT), PointGPT.defaults("paper", ""))).eval(), case["points"]
    case.check_parameter_count(method)
    backbone, centres = method.backbone, method.backbone.centres(points)
    assert centres.equal(gather(points, case["centre_idx"].gather(1, case["order"])))
    patches, mask = backbone.patches(points, centres), attention_mask(case["hidden_columns"].bool())
    assert mask.equal(~case["attention_mask"].bool())
    with torch.no_grad():
        case.check("eval_tokens", backbone.embedding(patches)[:, :4])
        case.check("eval_positions", position_code(centres[:, :2], 384))
        case.check("eval_encoded", backbone.encode(patches, centres)[:, -4:])
        case.check("eval_features", backbone(points))
    terms = method.train()(patches, centres, mask)
    case.check("train_loss_l1", terms["chamfer_l1"])
    case.check("train_loss_l2", terms["chamfer_l2"])
    case.check_training(method, terms["loss"])
    case.check("train_predictions", method.predict(patches, centres, mask))
    drawn = ~method.inputs(points)[2][-1]
    assert drawn.sum() in (14, 15) and not drawn[:10].any()  # the last row sees itself even where it is hidden


def test_point_gpt_classifier(dtype):
    Case("pointgpt-classifier", dtype, renames.GPT_CLASSIFIER).check_classifier(classifier(*GPT))


def test_pcp_mae(dtype, formulation):
    case, settings = Case("pcp-mae-pretrain", dtype, renames.PCP), PCPMAE.defaults("paper", "").replace(decoder_depth=2)
    method, points = case.load_into(PCPMAE(network(*PCP), settings)).eval(), case["points"]
    case.check_parameter_count(method)
    backbone, centres = method.backbone, method.backbone.centres(points)
    with torch.no_grad():
        case.check("eval_sine_code", SinePositions.code(centres[:, :2], 96))
        case.check("eval_positions", backbone.position(centres[:, :2]))
        case.check("eval_features", backbone(points))
    assert case["mask"].sum(1).eq(32 - method.visible).all()
    centres = gather(centres, case["mask"].argsort(dim=1, stable=True))
    terms = method.train()(patches := backbone.patches(points, centres), centres)
    case.check("train_loss_chamfer", terms["chamfer"])
    case.check("train_loss_centre", terms["centre"])
    case.check_training(method, terms["loss"])
    rebuilt, guessed = method.predict(patches, SinePositions.code(centres, 96))
    case.check("train_predictions", rebuilt)
    case.check("train_centre_predictions", guessed)


def test_pcp_mae_classifier(dtype):
    Case("pcp-mae-classifier", dtype, renames.MAE_CLASSIFIER).check_classifier(classifier(*PCP))
