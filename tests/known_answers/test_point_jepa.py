import pytest
import torch
import torch.nn.functional as F

from harness.backbones.transformer import PointTransformer, TransformerSettings
from harness.geometry import farthest_points, gather, greedy_path, knn
from harness.training.supervised import Classification, Segmentation
from methods.point_jepa import PointJEPA
from tests.known_answers import renames
from tests.known_answers.cases import Case, without_dropout

pytestmark = pytest.mark.usefixtures("formulation")
both_precisions = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)

NETWORK = TransformerSettings(random_start=False)


@both_precisions
def test_pretraining(dtype):
    case = Case("point-jepa-pretrain", dtype, renames.JEPA)
    settings = PointJEPA.defaults("paper", "transformer").replace(predictor_drop_path=0)
    method = without_dropout(case.load_into(PointJEPA(PointTransformer(NETWORK), settings))).eval()
    backbone, points = method.backbone, case["points"]

    assert farthest_points(points, 64, random_start=False).equal(case["centre_idx"])
    centres = gather(points, case["centre_idx"])
    assert knn(centres, points, 32).sort().values.equal(case["knn_idx"])
    assert greedy_path(centres).equal(case["order"])
    with torch.no_grad():
        tokens, positions = backbone.embedding(backbone.patches(points, centres)), backbone.position(centres)
        case.check("eval_tokens", tokens[:, :8])
        case.check("eval_positions", positions[:, :2])
        case.check("eval_encoded", backbone.encoder(tokens, positions)[:, :4])
        case.check("eval_features", backbone(points))

    inputs = method.train().arrange(points, case["target_idx"], case["context_idx"])
    case.check_training(method, method(*inputs))
    for name, features in zip(("train_predictions", "train_targets"), method.predict(*inputs), strict=True):
        case.check(name, features.transpose(0, 1)[:, :, : case["target_idx"].shape[1], :16])


@both_precisions
def test_classifier(dtype):
    case = Case("point-jepa-classifier", dtype, renames.JEPA_CLASSIFIER)
    recipe = PointTransformer.recipe(NETWORK, "classification", "modelnet40", "paper")
    case.check_classifier(Classification(PointTransformer(NETWORK), recipe, 40))


@both_precisions
def test_segmenter(dtype):
    case = Case("point-jepa-partseg", dtype, renames.JEPA_SEGMENTER)
    recipe = PointTransformer.recipe(NETWORK, "segmentation", "shapenetpart", "paper")
    backbone = PointTransformer(NETWORK.replace(**recipe.backbone | {"drop_path": 0, "random_start": False}))
    model = without_dropout(case.load_into(Segmentation(backbone, recipe, 16, 50))).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == case.description["parameter_count"]
    inputs = case["points"], F.one_hot(case["category"], 16).to(dtype)

    def log_probabilities():
        with torch.no_grad():
            return model.logits(*inputs).log_softmax(2)[:, ::16]

    if dtype == torch.float64:
        case.check("eval_log_probs_half_eps", log_probabilities())
    backbone.settings = backbone.settings.replace(interpolation_eps=torch.finfo(dtype).eps)
    case.check("eval_log_probs", log_probabilities())
    case.check_training(model, model.train()(*inputs, case["labels"]))
    case.check("train_log_probs", log_probabilities())
