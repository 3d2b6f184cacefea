import pytest
import torch

from harness.backbones.rms_transformer import RmsSettings, RmsTransformer
from harness.data import augment
from harness.geometry import gather
from harness.training.supervised import Classification
from harness.training.teacher import cosine_decay
from methods.asym_dsd import AsymDSD, patch_order
from tests.known_answers import renames
from tests.known_answers.cases import Case

both_precisions = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)

NETWORK = RmsSettings(points=256, group_size=16, width=96, depth=3, random_start=False)
PAPER = AsymDSD.defaults("paper", "rms-transformer")
REDUCED = PAPER.replace(predictor_width=48, predictor_depth=2, head_width=128, code_width=32, prototypes=256)
CENTRES = ["teacher.cls_centering.center", "teacher.patch_centering.center"]


class Pretraining(Case):
    """The checkpoint loader knows the teacher's keys, and the student's are the same."""

    def our_key(self, key):
        if key.startswith("student.point_encoder"):
            return "backbone." + self.translation.our_key(key.replace("student", "teacher"))
        return super().our_key(key)

    def load_into(self, method):
        state = self.official_state()
        ours = {self.our_key(key): tensor for key, tensor in state.items() if key not in CENTRES}
        method.load_state_dict(ours | {"mean_logits": torch.stack([state[key] for key in CENTRES])})
        return method.to(self.dtype)

    def crops(self, kind, backbone):
        points = augment.normalise(self[f"{kind}_points"].flatten(0, 1))
        centres = backbone.centres(points, self[f"{kind}_centre_idx"].shape[2])
        assert centres.equal(gather(points, self[f"{kind}_centre_idx"].flatten(0, 1)))
        return backbone.patches(points, centres).unflatten(0, (4, -1)), centres.unflatten(0, (4, -1))


@both_precisions
def test_one_step(dtype, formulation):
    case = Pretraining("asymdsd-pretrain", dtype, renames.DSD)
    method = case.load_into(AsymDSD(RmsTransformer(NETWORK), REDUCED))
    case.check_parameter_count(method)
    (patches, centres), teacher = case.crops("global", method.backbone), method.scored_backbone()
    case.check("eval_features", teacher(augment.normalise(case["global_points"][:, 0])))
    case.check("eval_encoded", teacher.encode(*teacher.embed(patches[:, 0], centres[:, 0]))[:, :5])

    draws = (case[f"mask_{step}_draws"].flatten(0, 1) for step in ("seed", "adjust"))
    order = patch_order(centres.flatten(0, 1), PAPER.mask_ratio, *draws).unflatten(0, (4, 2))
    assert (order.argsort(3) >= method.visible).equal(case["mask"].bool())

    method.before_step(0, 122_700, None)
    terms = method.train()(patches, centres, order, *case.crops("local", method.backbone))
    for name, term in terms.items():
        case.check("train_loss" if name == "loss" else f"train_loss_{name}", term)
    for key, centre in zip(CENTRES, method.mean_logits, strict=True):
        case.check(f"after.{key}", centre)
    terms["loss"].backward()
    gradients = {key: parameter.grad for key, parameter in method.named_parameters() if parameter.grad is not None}
    keys = [case.our_key(key) for key in case.arrays["grad_keys"]]
    assert sorted(keys) == sorted(gradients)
    case.check("grad_norms", torch.stack([gradients[key].norm() for key in keys]))


def test_crops():
    case = Case("asymdsd-pretrain")
    points, axes = case["crop_points"].expand(4, -1, -1), case["crop_rotation"] * case["crop_axis_weights"][:, None]
    sizes = (case["crop_fraction"] * 1024).floor().maximum(case["crop_min_points"])
    ranks = augment.box_ranks(points, gather(points, case["crop_centre"][:, None]), axes)
    assert (ranks < sizes[:, None]).equal(case["crop_pool"].bool())


def test_schedules():
    table, method = Case("asymdsd-pretrain").description["schedule"], AsymDSD(RmsTransformer(NETWORK), REDUCED).double()
    steps = table["steps_per_epoch"] * PAPER.epochs
    for i, step in enumerate(table["steps"]):
        method.before_step(step, steps, None)
        ours = (
            PAPER.learning_rate(step, steps),
            cosine_decay(PAPER.ema_decay, step, steps),
            *method.temperatures.tolist(),
        )
        theirs = [table[name][i] for name in ("lr", "ema_decay", "cls_teacher_temp", "patch_teacher_temp")]
        assert ours == pytest.approx(theirs, rel=1e-9)


@both_precisions
def test_classifier(dtype):
    case = Case("asymdsd-classifier", dtype, renames.DSD_CLASSIFIER)
    case.arrays["points"] = augment.normalise(case["points"]).numpy()
    recipe = RmsTransformer.recipe(NETWORK, "classification", "modelnet40", "paper")
    recipe = AsymDSD.recipe(recipe, "classification", "modelnet40")
    network = NETWORK.replace(**recipe.backbone | {"groups": 32, "drop_path": 0, "random_start": False})
    case.check_classifier(Classification(RmsTransformer(network), recipe, 40))
