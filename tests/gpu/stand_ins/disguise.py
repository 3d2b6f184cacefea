"""Tensors that claim to be on a GPU and hold their data on the CPU, under CUDA's rules.

Devices cannot be mixed, the card has its own random stream, and its tensors have no `.numpy()`. Autocast is CUDA's.
A "CUDA graph" repeats the operations that it saw on the very tensors that it saw, and runs no Python of the model's.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tests.gpu.stand_ins.card import pretend_card

aten = torch.ops.aten
CPU, CARD = torch.device("cpu"), torch.device("cuda:0")
TRANSFERS = {aten._to_copy.default, aten.copy_.default, aten.to.dtype_layout, aten.to.device}
TAKE_HOST_INDICES = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
SIZED_BY_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        with torch.inference_mode(held.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=CARD, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError(f"{operation} reached the card outside `disguised`")

    def __repr__(self):
        return f"OnCard({self.held})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()


def is_card(device):
    return device is not None and torch.device(device).type == "cuda"


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.generator, self.sync_mode, self.tape = torch.Generator(), 0, None

    def run(self, operation, args, kwargs):
        if operation is aten._fused_rms_norm_backward.default:  # which only CUDA has
            return decomposition_table[operation](*args, **kwargs)
        if torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*args, **kwargs)
        with torch.random.fork_rng([]):
            torch.set_rng_state(self.generator.get_state())
            result = operation(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return result

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors, devices = ([x for x in leaves if isinstance(x, kind)] for kind in (torch.Tensor, torch.device))
        held = {id(x.held): x for x in tensors if isinstance(x, OnCard)}
        if not held and not any(map(is_card, devices)):
            return operation(*args, **kwargs)
        if operation.namespace == "aten" and operation._can_decompose():  # inference mode leaves these whole
            with self:
                return operation.decompose(*args, **kwargs)
        if torch.Tag.inplace_view in operation.tags:  # a graph keeps the view that it saw
            args[0].held = operation(aten.alias(args[0].held), *args[1:], **kwargs)
            with no_dispatch():
                return operation(*args, **kwargs)
        on_host = [x for x in tensors if not isinstance(x, OnCard) and x.dim()]
        if on_host and operation not in TRANSFERS and not (operation in TAKE_HOST_INDICES and args[0].is_cuda):
            raise RuntimeError(f"Expected all tensors to be on the same device in {operation}")
        if any(isinstance(x, torch.Generator) for x in leaves):
            raise RuntimeError(f"Expected a CUDA generator in {operation}")
        leaves_card = bool(devices) and not any(map(is_card, devices))
        sized = SIZED_BY_VALUES & set(operation.tags) and operation not in TAKE_HOST_INDICES
        if (self.sync_mode or self.tape is not None) and (leaves_card or sized):
            raise RuntimeError(f"called a synchronizing CUDA operation: {operation}")

        def unwrap(x):
            return x.held if isinstance(x, OnCard) else CPU if isinstance(x, torch.device) else x

        args, kwargs = tree_map(unwrap, (args, kwargs))
        result = self.run(operation, args, kwargs)
        if self.tape is not None:
            self.tape.append((operation, args, kwargs, result))

        def wrap(x):
            if not isinstance(x, torch.Tensor) or leaves_card:
                return x
            if operation._schema.is_mutable and any(x is given for given in tree_leaves((args, kwargs))):
                return held.get(id(x), x)
            return OnCard(x)

        return tree_map(wrap, result)

    def replay(self, tape):
        with torch.no_grad(), torch.autocast("cuda", enabled=False):
            for operation, args, kwargs, recorded in tape:
                if operation.is_view:
                    continue
                for old, new in zip(tree_leaves(recorded), tree_leaves(self.run(operation, args, kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class Calls(TorchFunctionMode):
    """For the calls that reach a device without passing the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.pin_memory:
            return args[0]
        if function in (torch.tensor, torch.as_tensor) and is_card(kwargs.get("device")):
            return function(*args, **kwargs | {"device": CPU}).to(CARD)
        if function is torch.Tensor.new_tensor and args[0].is_cuda:
            return torch.tensor(args[1], **{"dtype": args[0].dtype} | kwargs).to(CARD)
        return function(*args, **kwargs)


@contextmanager
def disguised(patch, capability=(9, 0)):
    """Yields the dispatch mode, whose `replays` counts those of graphs."""
    pretend_card(patch, capability)
    card = Operations()
    card.replays = 0

    class Graph:
        def replay(self):
            card.replays += 1
            card.replay(self.tape)

    @contextmanager
    def capture(graph, stream):
        graph.tape = card.tape = []
        try:
            yield
        finally:
            card.tape = None

    replacements = {
        "get_rng_state": lambda *_: card.generator.get_state(),
        "set_rng_state": lambda state, *_: card.generator.set_state(state),
        "manual_seed_all": card.generator.manual_seed,
        "get_sync_debug_mode": lambda: card.sync_mode,
        "set_sync_debug_mode": lambda mode: setattr(card, "sync_mode", mode),
        "Stream": SimpleNamespace,
        "stream": nullcontext,
        "CUDAGraph": Graph,
        "graph": capture,
    }
    for name, replacement in replacements.items():
        patch.setattr(torch.cuda, name, replacement)
    patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    patch.setattr(torch.__future__, "get_overwrite_module_params_on_conversion", lambda: True)  # keeps the subclass
    with card, Calls():
        yield card
