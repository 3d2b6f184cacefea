"""Regular expressions from the authors' keys to ours, outside the backbone. None marks a tensor that we do without."""


def dense(linear, norm, ours):
    return [(f"^{linear}\\.", f"{ours}.linear."), (f"^{norm}\\.", f"{ours}.norm.")]


def classifier(name):
    return [
        *dense(f"{name}.0", f"{name}.1", "head.0"),
        *dense(f"{name}.4", f"{name}.5", "head.2"),
        (f"{name}.8", "head.4"),
    ]


BLOCKS = (r"\.(attn|mlp)\.", ".")
JEPA = [
    (r"mask_token|teacher\.(step|initted)|predictor\.predictor_norm", None),
    BLOCKS,
    ("ema_model", "model"),
    ("predictor_embed", "embed"),
    ("predictor_proj", "project"),
    ("predictor.positional_encoding", "predictor.position"),
    (r"predictor\.predictor\.", "predictor.encoder."),
]
JEPA_CLASSIFIER = classifier("cls_head")
JEPA_SEGMENTER = [
    *dense("label_embedding.0", "label_embedding.1", "category"),
    *dense("upsampling.mlp_convs.0", "upsampling.mlp_bns.0", "spread"),
    *dense("upsampling.mlp_convs.1", "upsampling.mlp_bns.1", "refine"),
    *dense("seg_head.0", "seg_head.1", "join"),
    *dense("seg_head.4", "seg_head.5", "head.1"),
    ("seg_head.7", "head.2"),
    ("^", "segmenter."),
]
POINT2VEC = [(r"teacher\.(step|initted)", None), BLOCKS, ("ema_model", "model")]
MAE = [BLOCKS, ("MAE_decoder", "decoder"), ("decoder_pos_embed", "position"), ("increase_dim.0", "to_points")]
MAE_CLASSIFIER = classifier("cls_head_finetune")
MAE_SEGMENTER = [
    *dense("label_conv.0", "label_conv.1", "category"),
    *dense("propagation_0.mlp_convs.0", "propagation_0.mlp_bns.0", "spread"),
    *dense("propagation_0.mlp_convs.1", "propagation_0.mlp_bns.1", "refine"),
    *dense("convs1", "bns1", "join"),
    *dense("convs2", "bns2", "head.1"),
    ("convs3", "head.2"),
    ("^", "segmenter."),
]
POINTNET_CLASSIFIER = [*dense("linear1", "bn6", "head.0"), ("^linear2", "head.2")]
DGCNN_CLASSIFIER = [*dense("linear1", "bn6", "head.0"), *dense("linear2", "bn7", "head.2"), ("^linear3", "head.4")]
DGCNN_SEGMENTER = [
    (r"conv\d+\.1\.", None),
    *dense("conv7.0", "bn7", "category"),
    *dense("conv8.0", "bn8", "join"),
    *dense("conv9.0", "bn9", "head.1"),
    *dense("conv10.0", "bn10", "head.3"),
    ("^conv11", "head.4"),
    ("^", "segmenter."),
]
PCP = [*MAE, ("MAE_encoder.mask_pos_token", "position_token"), ("pred_pos_proj", "to_code")]
GPT = [(r"(GPT_Transformer\.)?(blocks\.increase_dim|generator_blocks\.sos|norm)", None)]
GPT_CLASSIFIER = [*GPT, *classifier("blocks.cls_head_finetune")]
DSD = [
    (r"^backbone\.", "teacher.model."),
    (r"teacher\.\w+_centering", None),  # the two centres are one tensor here
    (r"^student\.cls_projection_head", "heads.0"),
    (r"^student\.patch_projection_head", "heads.1"),
    (r"^teacher\.cls_projection_head", "teacher_heads.model.0"),
    (r"^teacher\.patch_projection_head", "teacher_heads.model.1"),
    (r"mlp\.mlp\.(\d)", lambda found: f"mlp.{int(found[1]) // 2}"),
    (r"linear\.parametrizations\.weight\.original0", "gains"),
    (r"linear\.parametrizations\.weight\.original1", "directions"),
    (r"linear\.bias", "bias"),
    ("^mask_token", "predictor.mask_token"),
    ("student.predictor.embedding", "predictor.embed"),
    ("student.predictor.projection", "predictor.project"),
    ("student.predictor.module", "predictor.encoder"),
    ("stack", "blocks"),
    ("cross_attn.norm", "norm1"),
    ("cross_attn.attn.in_proj_", "qkv."),
    ("cross_attn.attn.out_proj", "proj"),
    ("ffn.norm", "norm2"),
    ("ffn.mlp.linear_", "fc"),
]
DSD_CLASSIFIER = [("classification_head.mlp", "head")]
