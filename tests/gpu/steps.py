"""The training jobs of `bench` with the paper's recipes on small networks, and their gradients."""

from unittest.mock import patch

import pytest
import torch

from harness.backbones.transformer import PatchTransformer
from harness.backbones.weights import backbone_in
from harness.execution.bench import trainer_or_step
from harness.execution.catalogue import BENCH_JOBS
from harness.plugins.discovery import find
from harness.training.engine import Engine

TRAINING = {name: job for name, job in BENCH_JOBS.items() if job.work != "features"}
TRAINING["jem-transformer-pretrain"] = BENCH_JOBS["jem-dgcnn-pretrain"]._replace(backbone="transformer")
SMALL_METHODS = {
    "point-jepa": {"predictor_width": 24, "predictor_depth": 2, "predictor_heads": 2, "backbone.groups": 32},
    "point-jem": {"code_width": 128, "units": 8},
    "strl": {"hidden_width": 128, "code_width": 32, "view_points": 160, "neighbours": 10},
    "pcp-mae": {"decoder_depth": 2},
    "point-gpt": {"always_visible": 3, "backbone.generator_depth": 2},
    "asym-dsd": {"predictor_width": 24, "predictor_depth": 2, "head_width": 64, "code_width": 32, "prototypes": 128},
}

every_job = pytest.mark.parametrize("job", TRAINING)


def trainer_for(name, precision="float32", compile="never", device="cpu", seed=0, batch=8):
    job, engine = TRAINING[name], Engine.choose(device, precision, compile)
    sizes = backbone_in(find("backbone", job.backbone)).defaults("demo").model_dump(exclude_defaults=True)
    changes = {f"backbone.{key}": value for key, value in sizes.items()}
    torch.manual_seed(seed)
    with patch.dict(BENCH_JOBS, TRAINING):
        trainer = trainer_or_step(name, batch, engine, changes | SMALL_METHODS[job.method])
    trainer.objective.train()
    return trainer


def compiled(trainer):
    trainer.warm_up()
    assert trainer.compiled == "yes", "compiling failed, and training fell back to eager"
    return trainer


def without_random_layers(trainer):
    """Compiled and 16-bit dropout draw other masks from the same seed."""
    for module in trainer.objective.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        if hasattr(module, "drop_path"):
            module.drop_path = 0
        if isinstance(module, PatchTransformer):
            module.settings = module.settings.replace(random_start=False)
    return trainer


def take_steps(trainer, count):
    batches = trainer.endless_batches()
    return torch.stack([trainer.step(next(batches))["loss"].detach().clone() for _ in range(count)])


def loss_and_gradient(trainer, seed=0):
    """Of one pass, with all gradients as one vector."""
    torch.manual_seed(seed)
    loss = trainer.backward(next(trainer.endless_batches()))["loss"].item()
    gradient = torch.cat([p.grad.flatten() for p in trainer.objective.parameters() if p.grad is not None])
    trainer.optimiser.zero_grad()
    return loss, gradient / trainer.scaler.get_scale()


def assert_same_pass(first, second, tolerance, seed=0):
    (loss, gradient), (expected_loss, expected) = loss_and_gradient(first, seed), loss_and_gradient(second, seed)
    assert loss == pytest.approx(expected_loss, rel=tolerance)
    error = ((gradient - expected).norm() / expected.norm()).item()
    assert error <= tolerance
    return error


def as_vector(tensors):
    return torch.cat([tensor.detach().flatten().float() for tensor in tensors])


def assert_near_float32(job, precision, device="cpu"):
    """Rounding changes which point wins some maxima, so the gradient keeps its direction and not its digits."""
    trainers = (without_random_layers(trainer_for(job, p, device=device, batch=16)) for p in (precision, "float32"))
    (loss, gradient), (expected_loss, expected) = map(loss_and_gradient, trainers)
    assert loss == pytest.approx(expected_loss, rel=0.01)
    assert torch.cosine_similarity(gradient, expected, 0) > 0.9
    assert gradient.norm().item() == pytest.approx(expected.norm().item(), rel=0.1)


def assert_frozen_then_thawed(trainer):
    model = trainer.objective
    model.recipe = model.recipe.replace(frozen=0.5)
    initial = as_vector(model.tuned_backbone.freezable_parameters())
    for epoch, frozen in ((0, True), (model.recipe.epochs - 1, False)):
        model.before_epoch(epoch)
        assert take_steps(trainer, 4).isfinite().all()
        assert as_vector(model.tuned_backbone.freezable_parameters()).equal(initial) == frozen
