"""Inductor generates CUDA code for each training step, forward and backward, at the paper's batch and widths.

Tensors are fake, and no kernel is built or launched, so the code's numbers are not checked. Passes that time kernels
are off: matrix padding, constant folding and the joint graph's patterns.
"""

from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
import torch._inductor.compile_fx
import triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor.graph import GraphLowering
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.sym_node import DynamicInt
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map
from triton.backends.compiler import GPUTarget

from harness.data.batches import Batches
from harness.errors import UnsupportedError
from harness.training.compiling import Compiled, varying
from harness.training.engine import Engine
from tests.gpu.stand_ins.card import STEPS, objective_at_paper_width, pretend_card

pytestmark = pytest.mark.usefixtures("dense_form", "no_compiled_code")
CPU = torch.device("cpu")
H100, T4 = (9, 0), (7, 5)


class LaunchedError(BaseException):
    """Where the generated code would begin to run."""


def launch(arguments):
    raise LaunchedError


def fused_attention(capability):
    """A CPU build has only the unfused form for CUDA tensors."""

    def attend(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False):
        if capability >= (8, 0) and attn_mask is None:
            return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, dropout_p, is_causal)[0]
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(q.dtype)
        bias = None if attn_mask is None else attn_mask.expand(*q.shape[:3], k.shape[2])
        return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, dropout_p, is_causal)[0]

    return attend


@pytest.fixture
def generator(monkeypatch):
    """Sets Inductor up for one architecture. Returns the list that collects each graph's source."""

    def start(capability):
        properties, number, sources = pretend_card(monkeypatch, capability), 10 * capability[0] + capability[1], []
        answers = {"get_device_properties": properties, "current_device": 0}
        for owner in (CudaInterface, CudaInterface.Worker):
            for name, answer in answers.items():
                monkeypatch.setattr(owner, name, staticmethod(lambda *_, answer=answer: answer))
        monkeypatch.setattr(CudaInterface, "device_count", staticmethod(torch.cuda.device_count))
        monkeypatch.setattr(CudaInterface, "is_bf16_supported", staticmethod(torch.cuda.is_bf16_supported))
        driver = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", number, 32))
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        monkeypatch.setattr("torch.utils._triton.triton_hash_with_backend", lambda: "absent")
        torch.utils._triton.has_triton.cache_clear()
        monkeypatch.setattr("torch._inductor.fx_passes.joint_graph.lazy_init", lambda *_, **__: None)
        functions = vars(torch.nn.functional) | {"scaled_dot_product_attention": fused_attention(capability)}
        monkeypatch.setattr("harness.layers.attention.F", SimpleNamespace(**functions))

        def generate(graph):
            sources.append(("backward" if graph.is_backward else "forward", graph.codegen()[0].value))
            graph.cache_key, graph.cache_path, graph.cache_linemap = "absent", __file__, []
            return SimpleNamespace(call=launch, runner=None, key="absent", __file__=__file__)

        monkeypatch.setattr(GraphLowering, "compile_to_module", generate)
        return sources

    with (
        torch._inductor.config.patch(compile_threads=1, shape_padding=False, joint_graph_constant_folding=False),
        torch.compiler.config.patch(force_disable_caches=True),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
    ):
        yield start


def inputs_of_many_steps(objective, shapes, batch_size):
    """One set for each distinct combination of sizes, at the whole batch, without data."""
    batches, found = Batches(shapes, CPU), {}
    of_three = tree_leaves(objective.prepare(batches.take(torch.arange(3))))
    for _ in range(1 if objective.fixed_shapes else 300):
        leaves, structure = tree_flatten(objective.prepare(batches.take(torch.arange(2))))
        for place, (leaf, other) in enumerate(zip(leaves, of_three, strict=True)):
            if torch.is_tensor(leaf) and leaf.dim() and 3 * len(leaf) == 2 * len(other):
                leaves[place] = leaf[:1].expand(len(leaf) // 2 * batch_size, *leaf.shape[1:])
        found[tuple(getattr(leaf, "shape", leaf) for leaf in leaves)] = structure.unflatten(leaves)
    return list(found.values())


def generate_all(objective, settings, shapes, capability, testing=False):
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def on_card(value):
        if not torch.is_tensor(value):
            return varying(int(value)) if isinstance(value, DynamicInt) else value
        with mode:
            fake = torch.empty(value.shape, dtype=value.dtype, device="cuda:0")
        return varying(fake) if getattr(value, "_dynamo_weak_dynamic_indices", None) else fake

    with torch.no_grad():
        steps = inputs_of_many_steps(objective, shapes, settings.batch_size)
    for module in objective.modules():
        for name, parameter in module.named_parameters(recurse=False):
            module._parameters[name] = torch.nn.Parameter(on_card(parameter), parameter.requires_grad)
        for name, buffer in module.named_buffers(recurse=False):
            module._buffers[name] = on_card(buffer)
    engine = Engine(torch.device("cuda:0"), "bfloat16" if capability >= (8, 0) else "float16")
    compiled = Compiled(objective.eval().logits if testing else objective, engine, objective.fixed_shapes)
    for inputs in steps:
        with suppress(LaunchedError), engine.autocast(), torch.set_grad_enabled(not testing):
            compiled(*tree_map(on_card, inputs[:-1] if testing else inputs))
    return len(steps)


def check(generator, what, backbone, capability=H100, two_blocks=True):
    torch.manual_seed(0)
    try:
        built = objective_at_paper_width(what, backbone, two_blocks)
    except UnsupportedError as error:
        pytest.skip(str(error))
    sources = generator(capability)
    steps = generate_all(*built, capability)
    assert [side for side, _ in sources] == ["forward", "backward"]
    assert all("@triton.jit" in source for _, source in sources)
    return steps


def test_point_jepa_has_a_few_sizes_and_one_graph(generator):
    assert 3 <= check(generator, "point-jepa", "transformer") <= 6


@pytest.mark.parametrize(("what", "backbone"), [step for step in STEPS if step[0] != "point-jepa"])
def test_every_other_step(generator, what, backbone):
    check(generator, what, backbone)


@pytest.mark.parametrize(("what", "backbone"), [("classification", "transformer"), ("segmentation", "dgcnn")])
def test_a_test_pass(generator, what, backbone):
    sources = generator(H100)
    generate_all(*objective_at_paper_width(what, backbone, two_blocks=True), H100, testing=True)
    assert [side for side, _ in sources] == ["forward"]


@pytest.mark.parametrize("what", ["point-jem", "classification", "segmentation"])
def test_a_replayed_pass_has_its_augmentation_in_one_graph(generator, what):
    objective, _, shapes = objective_at_paper_width(what, "transformer", two_blocks=True)
    sources, batch = generator(H100), Batches(shapes, CPU).take(torch.arange(3))
    with FakeTensorMode():
        batch = tree_map(lambda x: x if x is None else torch.empty(x.shape, dtype=x.dtype, device="cuda:0"), batch)
    with suppress(LaunchedError), torch.no_grad():
        Compiled(objective.prepare, Engine(torch.device("cuda:0")), eager_draws=True)(batch)
    assert ["@triton.jit" in source for _, source in sources] == [True]


def test_float16_on_an_older_card(generator):
    check(generator, "point-jepa", "transformer", T4)


def test_paper_size(generator):
    check(generator, "point-jepa", "transformer", two_blocks=False)
