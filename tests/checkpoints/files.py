"""Checkpoints as each repository's script saves them."""

from functools import lru_cache

import numpy as np
import torch

from harness.backbones.dgcnn import DGCNN
from harness.backbones.pointnet import PointNet
from harness.backbones.transformer import PointTransformer
from harness.checkpoints.layouts import LAYOUTS, NETWORKS, Translation
from tests.known_answers.cases import Case

OPTIMISER = {"state": {0: {"step": 3, "exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 1e-3, "betas": (0.9, 0.999)}]}


@lru_cache(1)  # a transformer takes hundreds of megabytes
def official(case):
    return Case(case).official_state()


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def without(state, *starts):
    return {key: tensor for key, tensor in state.items() if not key.startswith(starts)}


def layers(*names):
    """Modules outside the backbone, whose shapes do not matter."""
    return {f"{name}.{kind}": torch.ones(2) for name in names for kind in ("weight", "bias")}


def lightning(state):
    return {
        "epoch": 499,
        "pytorch-lightning_version": "1.9.5",
        "state_dict": state,
        "callbacks": {"ModelCheckpoint{'monitor': None}": {"best_model_score": torch.tensor(0.1)}},
        "optimizer_states": [OPTIMISER],
        "hyper_parameters": {"svm_validation": {}, "transformations": ["scale"]},
    }


def strl(encoder, online="online_network."):
    projector = layers("projector.0", "projector.1", "projector.3")
    target = {key: tensor * 2 for key, tensor in encoder.items()} | projector
    own = encoder | projector | layers("predictor.0", "predictor.1", "predictor.3")
    return lightning(prefixed(online, own) | prefixed("target_network.", target)) | {
        "hparams": {"k": 20, "num_points": 1024}
    }


def point_mae_segmenter(pretrained):
    """Its script saves its scores as NumPy scalars."""
    backbone = {key.removeprefix("MAE_encoder."): each for key, each in pretrained.items() if "MAE_encoder." in key}
    head = layers("label_conv.0", "propagation_0.mlp_convs.0", "propagation_0.mlp_bns.0", "convs1", "convs3", "bns2")
    scores = {"train_acc": np.float64(0.95), "class_avg_iou": np.float32(0.84), "epoch": np.int64(3)}
    return {"model_state_dict": backbone | head, "optimizer_state_dict": OPTIMISER, **scores}


def as_point2vec(state):
    return {key.replace("embedding.encoder.", "embedding."): tensor for key, tensor in state.items()}


TINY = {
    "dgcnn": (DGCNN, "DGCNN repository classifier"),
    "dgcnn-segmentation": (DGCNN, "DGCNN repository part segmentation"),
    "pointnet": (PointNet, "DGCNN repository classifier"),
    "transformer": (PointTransformer, "Point-JEPA pretraining"),
}


def tiny(network, seed=0, **changes):
    """A backbone of the demo's size, and its tensors under another repository's keys, with no head."""
    kind, layout = TINY[network]
    torch.manual_seed(seed)
    backbone = kind(kind.defaults("demo").replace(**NETWORKS[network].fixed | changes))
    backbone(torch.randn(4, 128, 3))  # moves the BatchNorm statistics
    translation = Translation(next(each for each in LAYOUTS if each.name == layout), NETWORKS[network], "")
    return backbone.eval(), {translation.their_key(key): tensor for key, tensor in backbone.state_dict().items()}


def saved(path, contents, **options):
    torch.save(contents, path, **options)
    return path
