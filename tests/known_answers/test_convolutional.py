import pytest
import torch
import torch.nn.functional as F

from harness.backbones.dgcnn import DGCNN, DGCNNSettings
from harness.backbones.pointnet import PointNet, PointNetSettings
from harness.training.supervised import Classification, Segmentation
from tests.known_answers import renames
from tests.known_answers.cases import Case, without_dropout

pytestmark = pytest.mark.usefixtures("formulation")

# At full size float32 changes some neighbours in feature space, so it is held to the small clouds.
sizes = pytest.mark.parametrize(
    ("dtype", "prefix"), [(torch.float64, ""), (torch.float32, "small_")], ids=["full", "small"]
)


def check_classifier(case, backbone):
    recipe = backbone.recipe(backbone.settings, "classification", "modelnet40", "paper")
    case.check_classifier(Classification(backbone, recipe, 40))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_pointnet(dtype):
    case = Case("pointnet-cls", dtype, renames.POINTNET_CLASSIFIER)
    # Two points tie for one maximum within float32's rounding, and the winner moves some gradients by 0.6%.
    case.description["float32_tolerance"]["grad_norms"]["rtol"] = 0.01
    check_classifier(case, PointNet(PointNetSettings()))


@sizes
def test_dgcnn_classifier(dtype, prefix):
    check_classifier(Case("dgcnn-cls", dtype, renames.DGCNN_CLASSIFIER, prefix), DGCNN(DGCNNSettings()))


@sizes
def test_dgcnn_segmenter(dtype, prefix):
    case, network = Case("dgcnn-partseg", dtype, renames.DGCNN_SEGMENTER, prefix), DGCNNSettings().for_segmentation()
    recipe = DGCNN.recipe(network, "segmentation", "shapenetpart", "paper")
    backbone = DGCNN(network.replace(**recipe.backbone))
    model = without_dropout(case.load_into(Segmentation(backbone, recipe, 16, 50))).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == case.description["parameter_count"]
    inputs = case["points"], F.one_hot(case["category"], 16).to(dtype)
    with torch.no_grad():
        case.check("eval_transform", backbone.alignment(case["points"]))
        case.check("eval_logits", model.logits(*inputs)[:, ::16])
    case.check_training(model, model.train()(*inputs, case["labels"]))
    with torch.no_grad():
        case.check("train_logits", model.logits(*inputs)[:, ::16])
