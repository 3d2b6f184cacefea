"""Steps in 16 bits, under the CPU's autocast."""

import sys
from collections import defaultdict

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.gpu.steps import (
    as_vector,
    assert_frozen_then_thawed,
    assert_near_float32,
    every_job,
    take_steps,
    trainer_for,
)

pytestmark = pytest.mark.usefixtures("dense_form")


class Dtypes(TorchDispatchMode):
    """The float types that operations give while each Python function runs, and that geometry operators take."""

    def __init__(self):
        super().__init__()
        self.within = defaultdict(set)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        tensors = tree_leaves(args if operation.namespace == "pointssl" else result)
        dtypes = {t.dtype for t in tensors if torch.is_tensor(t) and t.is_floating_point()}
        self.within[operation.namespace] |= dtypes
        frame = sys._getframe()
        while frame := frame.f_back:
            self.within[frame.f_code.co_name] |= dtypes
        return result


@every_job
def test_a_bfloat16_pass_stays_near_float32(job):
    assert_near_float32(job, "bfloat16")


@every_job
def test_moments_geometry_and_the_joint_entropy_stay_in_float32(job):
    trainer = trainer_for(job, "bfloat16")
    with Dtypes() as seen:
        take_steps(trainer, 1)
    assert torch.bfloat16 in seen.within["forward"]
    assert seen.within["prepare"] == {torch.float32}
    assert seen.within["koleo" if job.startswith("dsd") else "fold"] == {torch.float32}  # that one has no BatchNorm
    assert seen.within["pointssl"] == (set() if "pointnet" in job else {torch.float32})
    assert seen.within["joint_entropy_terms"] == ({torch.float32} if job.startswith("jem") else set())
    assert {buffer.dtype for buffer in trainer.objective.buffers()} - {torch.long} == {torch.float32}


@every_job
def test_float16_skips_a_step_that_overflows_and_then_trains(job):
    trainer = trainer_for(job, "float16")
    assert trainer.scaler.is_enabled()
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**60, backoff_factor=2.0**-52)
    trained = [p for p in trainer.objective.parameters() if p.requires_grad]
    initial = as_vector(trained)
    take_steps(trainer, 1)
    assert as_vector(trained).equal(initial)
    assert not any(value.any() for state in trainer.optimiser.state.values() for value in state.values())
    assert take_steps(trainer, 2).isfinite().all()
    assert trainer.scaler.get_scale() == 2**8
    assert as_vector(trained).isfinite().all() and not as_vector(trained).equal(initial)


@pytest.mark.parametrize("job", ["jepa-finetune", "dgcnn-finetune"], ids=["adamw", "sgd"])
def test_fused_optimisers_take_up_parameters_that_thaw_later(job):
    assert_frozen_then_thawed(trainer_for(job, "bfloat16"))
