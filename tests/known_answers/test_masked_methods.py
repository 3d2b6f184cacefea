import pytest
import torch

from harness.backbones.transformer import PointTransformer, TransformerSettings
from harness.geometry import gather
from harness.training.supervised import Classification
from methods.point2vec import Point2Vec
from methods.point_mae import PointMAE
from tests.known_answers import renames
from tests.known_answers.cases import Case, without_dropout

pytestmark = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)


def network_of(method, **changes):
    changes = method.backbone_changes("paper", "transformer") | changes
    return TransformerSettings(**changes | {"drop_path": 0, "random_start": False})


def trained_on_the_recorded_mask(case, method_class):
    method = method_class(PointTransformer(network_of(method_class)), method_class.defaults("paper", "transformer"))
    method, points = without_dropout(case.load_into(method)).eval(), case["points"]
    trained = sum(parameter.numel() for parameter in method.parameters() if parameter.requires_grad)
    assert trained == case.description["parameter_count"]
    centres = method.backbone.centres(points)
    with torch.no_grad():
        case.check("eval_features", method.backbone(points))
        case.check("eval_tokens", method.backbone.embedding(method.backbone.patches(points, centres))[:, :8])
    assert case["mask"].sum(1).eq(64 - method.visible).all()
    centres = gather(centres, case["mask"].argsort(dim=1, stable=True))
    inputs = method.backbone.patches(points, centres), centres
    case.check_training(method, method.train()(*inputs))
    return method, inputs


def test_point2vec(dtype):
    case = Case("point2vec-pretrain", dtype, renames.POINT2VEC)
    method, inputs = trained_on_the_recorded_mask(case, Point2Vec)
    for name, features in zip(("train_predictions", "train_targets"), method.predict(*inputs), strict=True):
        case.check(name, features[..., :16])


def test_point_mae(dtype):
    case = Case("point-mae-pretrain", dtype, renames.MAE)
    method, inputs = trained_on_the_recorded_mask(case, PointMAE)
    case.check("train_predictions", method.rebuild(*inputs)[:, :8])


def test_point_mae_classifier(dtype):
    case = Case("point-mae-classifier", dtype, renames.MAE_CLASSIFIER)
    recipe = PointTransformer.recipe(TransformerSettings(), "classification", "modelnet40", "paper")
    recipe = PointMAE.recipe(recipe, "classification", "modelnet40")
    case.check_classifier(Classification(PointTransformer(network_of(PointMAE, **recipe.backbone)), recipe, 40))
