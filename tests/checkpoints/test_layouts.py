from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import load_backbone
from harness.backbones.weights import Provenance, Weights
from harness.checkpoints.checkpoint import read_checkpoint
from tests.checkpoints.files import (
    OPTIMISER,
    as_point2vec,
    layers,
    lightning,
    official,
    point_mae_segmenter,
    prefixed,
    saved,
    strl,
    tiny,
    without,
)
from tests.known_answers.cases import Case
from tests.known_answers.renames import DGCNN_SEGMENTER

ALONE = "encoder alone, as STRL converts it"
CLASSIFIER_HEAD = ("linear", "bn6", "bn7")
SEGMENTER_LAYERS = ("conv7", "conv8", "conv9", "conv10", "conv11")


def encoder(state):
    return without(state, *CLASSIFIER_HEAD)


def parallel(state):
    return prefixed("module.", state)


def loaded(tmp_path, contents, layout, labelled, legacy=False):
    path = saved(tmp_path / "weights.pth", contents, _use_new_zipfile_serialization=not legacy)
    checkpoint = read_checkpoint(path)
    path.unlink()
    assert checkpoint.layout == layout
    assert ("the weights were already trained on labels" in map(str, checkpoint.differences())) == labelled
    return checkpoint


@pytest.mark.parametrize(
    ("name", "wrap", "layout", "labelled"),
    [
        ("point-jepa-pretrain", lightning, "Point-JEPA pretraining", False),
        ("point-jepa-classifier", lightning, "Point-JEPA fine-tuning", True),
        ("point2vec-pretrain", lightning, "Point2Vec pretraining", False),
        ("point-jepa-classifier", lambda state: lightning(as_point2vec(state)), "Point2Vec fine-tuning", True),
        (
            "point-mae-pretrain",
            lambda state: {"base_model": parallel(state), "optimizer": OPTIMISER, "metrics": {"acc": 0.0}},
            "Point-MAE pretraining",
            False,
        ),
        ("point-mae-classifier", lambda state: {"base_model": parallel(state)}, "Point-MAE classifier", True),
        ("point-mae-pretrain", point_mae_segmenter, "Point-MAE part segmentation", True),
    ],
)
def test_transformers_give_the_recorded_features(tmp_path, name, wrap, layout, labelled):
    checkpoint, case = loaded(tmp_path, wrap(official(name)), layout, labelled), Case(name, torch.float32)
    assert checkpoint.found.settings.random_start == ("MAE" not in layout)
    with torch.no_grad():
        case.check("eval_features", checkpoint.weights({"random_start": False}).build().eval()(case["points"]))


def test_a_segmenters_stored_patches_are_not_doubled_twice(tmp_path):
    contents = lightning(official("point-jepa-partseg")) | {"hyper_parameters": {"tokenizer_num_groups": 128}}
    found = read_checkpoint(saved(tmp_path / "parts.ckpt", contents)).found
    recipe = found.backbone.recipe(found.settings, "segmentation", "shapenetpart", "paper")
    assert (recipe.points, recipe.backbone["groups"]) == (2048, 128)


def test_a_transformer_segmenter_loses_only_its_head(tmp_path):
    state = official("point-jepa-partseg")
    checkpoint = loaded(tmp_path, lightning(state), "Point-JEPA fine-tuning", True)
    assert set(checkpoint.left_out) == {"label_embedding", "upsampling", "seg_head"}
    assert checkpoint.found.state["encoder.blocks.11.fc2.weight"].equal(state["encoder.blocks.11.mlp.fc2.weight"])


@pytest.mark.parametrize(
    ("name", "wrap", "layout", "labelled"),
    [
        ("dgcnn-cls", parallel, "DGCNN repository classifier", True),
        ("pointnet-cls", parallel, "DGCNN repository classifier", True),
        ("crosspoint-dgcnn", dict, "CrossPoint pretraining", False),
        ("dgcnn-cls", lambda state: strl(encoder(state)), "STRL pretraining", False),
        ("dgcnn-cls", lambda state: strl(encoder(state), "online_netwrok."), "STRL pretraining", False),
        ("pointnet-cls", lambda state: strl(encoder(state)), "STRL pretraining", False),
        ("dgcnn-cls", lambda state: {"state_dict": encoder(state)}, ALONE, False),
        ("pointnet-cls", lambda state: {"state_dict": encoder(state)}, ALONE, False),
        (
            "pointnet-cls",
            lambda state: {
                "epoch": 200,
                "model": prefixed("backbone.", encoder(state)) | layers("projector.0", "projector.1"),
                "optimizer": OPTIMISER,
            },
            "PointJEM pretraining",
            False,
        ),
    ],
)
@pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])
def test_convolutional_networks_give_the_recorded_features(tmp_path, name, wrap, layout, labelled, legacy):
    backbone = loaded(tmp_path, wrap(official(name)), layout, labelled, legacy).weights({}).build()
    case = Case(name, prefix="small_" if "dgcnn" in name else "")
    with torch.no_grad():
        case.check("eval_features", backbone.double().eval()(case["points"]))


def test_occo_pools_by_the_maximum_alone(tmp_path):
    state = parallel(encoder(official("dgcnn-cls")) | layers("folding1.0", "folding2.4"))
    checkpoint = loaded(tmp_path, {"epoch": 1, "model_state_dict": state}, "OcCo pretraining", False)
    case = Case("dgcnn-cls", prefix="small_")
    features = checkpoint.weights({}).build().double().eval()(case["points"])
    torch.testing.assert_close(features, case["eval_features"][:, :1024], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("wrap", "layout", "labelled"),
    [
        (parallel, "DGCNN repository part segmentation", True),
        (
            lambda state: without(state, *SEGMENTER_LAYERS) | layers("inv_head.0", "inv_head.1", "inv_head.3"),
            "CrossPoint segmentation pretraining",
            False,
        ),
        (lambda state: strl(without(state, *SEGMENTER_LAYERS)) | {"hparams": {}}, "STRL pretraining", False),
        (lambda state: {"state_dict": without(state, *SEGMENTER_LAYERS)}, ALONE, False),
    ],
)
def test_segmentation_trunks_give_the_recorded_logits_under_the_recorded_head(tmp_path, wrap, layout, labelled):
    weights = loaded(tmp_path, wrap(official("dgcnn-partseg")), layout, labelled).weights({})
    backbone = weights.build(**weights.backbone.recipe(weights.settings, "segmentation", None, "paper").backbone)
    case = Case("dgcnn-partseg", renames=DGCNN_SEGMENTER, prefix="small_")
    model = case.load_into(torch.nn.ModuleDict({"segmenter": backbone.segmenter(16, 50)})).eval()
    for tensor in backbone.state_dict().values():
        tensor.zero_()
    backbone.load_state_dict(weights.state)
    logits = model["segmenter"](case["points"], torch.eye(16).double()[case["category"]])
    case.check("eval_logits", logits[:, ::16])


def test_the_released_strl_encoder(shared_data):
    backbone = load_backbone(shared_data / "checkpoints" / "strl_dgcnn_encoder_epoch59.ckpt", points=256)
    t = torch.arange(256, dtype=torch.float64)
    cloud = torch.stack([(0.7 * t + 0.1).sin(), 0.6 * (1.3 * t + 0.002 * t**2).cos(), 0.4 * (2.1 * t + 0.5).sin()], 1)
    maxima, means = backbone(cloud.float()[None])[0].detach().chunk(2)
    assert maxima[:4].tolist() == pytest.approx([1.943088, 1.588505, 0.681203, 1.444789], abs=2e-5)
    assert means[:4].tolist() == pytest.approx([0.266006, 0.117547, -0.252062, -0.142244], abs=2e-5)
    assert [maxima.norm().item(), means.norm().item()] == pytest.approx([49.321316, 6.867068], rel=1e-5)


SIZES = st.one_of(
    st.tuples(
        st.sampled_from(["dgcnn", "dgcnn-segmentation", "pointnet"]),
        st.fixed_dictionaries({"width": st.integers(1, 9), "embedding": st.integers(4, 20)}),
    ),
    st.tuples(
        st.just("transformer"),
        st.fixed_dictionaries(
            {
                "patch_width": st.integers(1, 5),
                "width": st.sampled_from([6, 12]),
                "depth": st.integers(1, 11),
                "patch_bias": st.booleans(),
                "qkv_bias": st.booleans(),
            }
        ),
    ),
)


@given(SIZES)
def test_sizes_are_read_from_the_shapes(tmp_path_factory, choice):
    network, sizes = choice
    original, state = tiny(network, **sizes)
    backbone = load_backbone(saved(tmp_path_factory.mktemp("sizes") / "weights.pt", state))
    assert backbone.settings.model_dump(include=set(sizes)) == sizes
    torch.testing.assert_close(backbone.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_our_own_weights_load_in_one_line_with_their_settings(tmp_path):
    original, _ = tiny("dgcnn", k=5, pooling="max")
    Weights.of(original).save(tmp_path / "ours.safetensors")
    backbone, clouds = load_backbone(str(tmp_path / "ours.safetensors")), torch.randn(2, original.settings.points, 3)
    assert not backbone.training
    assert backbone(clouds).equal(original(clouds))
    assert load_backbone(tmp_path / "ours.safetensors", k=7).edges[0].k == 7


def test_our_own_classifier_is_marked_as_trained_on_labels(tmp_path):
    backbone, _ = tiny("pointnet")
    head = backbone.classification_head(3).state_dict()
    replace(Weights.of(backbone), head=head, provenance=Provenance(labelled=True)).save(tmp_path / "tuned.safetensors")
    assert "the weights were already trained on labels" in map(
        str, read_checkpoint(tmp_path / "tuned.safetensors").differences()
    )


def test_half_precision_safetensors_without_batch_counters(tmp_path):
    original, state = tiny("pointnet")
    halves = {key: tensor.half() for key, tensor in state.items() if "num_batches" not in key}
    safetensors.torch.save_file(halves, tmp_path / "export.safetensors")
    weight = load_backbone(tmp_path / "export.safetensors").fuse.linear.weight
    assert weight.equal(original.fuse.linear.weight.half().float())
