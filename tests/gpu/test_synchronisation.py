"""No step would wait for a GPU or mix devices. The CPU plays the device, and tensors of the host are told apart."""

import traceback
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness.data.batches import to_device
from tests.gpu.steps import every_job, trainer_for

pytestmark = pytest.mark.usefixtures("dense_form")

READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}
SIZED_BY_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class WouldWaitError(Exception):
    pass


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if torch.is_tensor(leaf)]


def on_host(tensor):
    return getattr(tensor, "on_host", False)


class Calls(TorchFunctionMode):
    """A tensor is the host's if it was made with no device, or from the host's tensors alone."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        inputs = tensors_in(args, kwargs)
        names_device = "device" in kwargs or any(isinstance(argument, torch.device) for argument in args)
        from_host = all(map(on_host, inputs))
        if from_host and not names_device:
            with torch.utils._python_dispatch._disable_current_modes():
                result = function(*args, **kwargs)
            for tensor in tensors_in(result):
                tensor.on_host = True
            return result
        if from_host and name == "to" and any(frame.name == "to_device" for frame in traceback.extract_stack()):
            return args[0].clone()
        listed_index = name in ("__getitem__", "__setitem__") and any(
            isinstance(index, list) for index in (args[1] if isinstance(args[1], tuple) else args[1:2])
        )
        if name in READS | FROM_PYTHON or listed_index or any(on_host(t) and t.dim() for t in inputs):
            raise WouldWaitError(name)
        return function(*args, **kwargs)


class Operations(TorchDispatchMode):
    """Also sees inside composite functions and the backward pass."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in (torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default):
            waits = any(index.dtype == torch.bool for index in tensors_in(args[1]))
        else:
            waits = bool(SIZED_BY_VALUES & set(operation.tags))
        if waits:
            raise WouldWaitError(str(operation))
        return operation(*args, **kwargs or {})


@contextmanager
def as_on_a_gpu():
    with Operations(), Calls():
        yield


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.unique(),
        lambda x: 1 if x.any() else 0,
        lambda x: x + torch.rand(3).square(),
        lambda x: x[torch.randperm(3)],
        lambda x: torch.arange(3).to(x.device),
        lambda x: x.new_tensor([1, 2, 3]),
    ],
)
def test_the_stand_in_notices(fault):
    x = torch.ones(3)
    with as_on_a_gpu(), pytest.raises(WouldWaitError):
        fault(x)


def test_the_stand_in_lets_the_host_work_and_send():
    x = torch.arange(3.0)
    with as_on_a_gpu():
        chosen = x[to_device(torch.ones(3).nonzero()[1:, 0], x.device)] * torch.ones(()).item()
    assert chosen.tolist() == [1, 2]


@every_job
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_step_never_waits(job, precision):
    trainer = trainer_for(job, precision)
    batch = next(trainer.endless_batches())
    trainer.step(batch)  # builds the optimiser's state
    with as_on_a_gpu():
        terms = trainer.step(batch)
    assert not on_host(terms["loss"]) and terms["loss"].isfinite()
