"""What the CPU kernels share: the cache of their machine code, bfloat16's bits, and the matrix product."""

import importlib
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import prange

from harness import products
from harness.kernels import kernel
from harness.layers.linear import Linear, linear, redoable
from harness.vectors import LANES, load, store

MODULES = {
    "innermost": "from harness.kernels import helper\nSTEP = {step}\n@helper\ndef base(): return {base}",
    "between": "import innermost\nfrom harness.kernels import helper\n@helper\ndef passed(): return innermost.base()",
    "outermost": "from between import passed\nfrom innermost import STEP\nfrom harness.kernels import kernel\n"
    "from numba import prange\n@kernel\ndef fill(out):\n    for i in prange(1): out[i] = passed() + STEP",
}


def test_a_kernel_follows_edits_to_the_other_files_that_it_is_built_from(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")  # beside the files, wherever the user keeps theirs
    for name in ("between", "outermost"):
        (tmp_path / f"{name}.py").write_text(MODULES[name])

    def result(**values):
        (tmp_path / "innermost.py").write_text(MODULES["innermost"].format(**values))
        importlib.invalidate_caches()
        importlib.import_module("outermost").fill(out := torch.zeros(1))
        for name in MODULES:
            del sys.modules[name]
        return out.item(), len(list(tmp_path.rglob("*.nbc")))

    assert result(base=1, step=10) == result(base=1, step=10) == (11, 1)
    assert result(base=2, step=10) == (12, 2)
    assert result(base=2, step=20) == (22, 3)


@kernel
def convert(source, target):
    for i in prange(-(-len(source) // LANES)):
        store(target, (i * LANES,), load(source, (i * LANES,)))


def test_kernels_read_and_round_bfloat16_as_torch_does():
    ties = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 0, torch.inf, -torch.inf, torch.nan, 3.4e38])
    values = torch.cat([torch.randn(1000, generator=torch.manual_seed(0)) * 100, ties])
    convert(values, rounded := torch.empty_like(values, dtype=torch.bfloat16))
    convert(rounded, restored := torch.empty_like(values))
    torch.testing.assert_close(restored, values.bfloat16().float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("tiles", {False, products.USES_TILES})
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 1e-2)])
@settings(max_examples=15)
@given(st.integers(0, 1500), st.integers(1, 70), st.integers(1, 70), st.booleans(), st.sampled_from([0, 0.2, 1]))
def test_linear_on_every_route_and_layout(tiles, dtype, tolerance, rows, inputs, outputs, with_gaps, slope):
    torch.manual_seed(rows)
    every = slice(None, None, 1 + with_gaps)
    shapes = [(3, rows, inputs), (outputs, inputs), (outputs,), (3, rows, outputs)]
    *arguments, gradient = (torch.randn(*shape).to(dtype).float()[..., every, None][..., 0] for shape in shapes)
    arguments[1], arguments[2] = (t.requires_grad_() for t in (arguments[1][every], arguments[2]))
    arguments[0].requires_grad_()
    with pytest.MonkeyPatch.context() as patch, torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        patch.setattr(products, "USES_TILES", tiles)
        patch.setattr(products, "LEAST_MULTIPLICATIONS", 1)
        out = linear(*arguments, slope)
        found = [out, *torch.autograd.grad(out, arguments, gradient.to(dtype))]
    plain = F.linear(*(t.double() for t in arguments))
    plain = torch.where(out > 0, plain, slope * plain)
    assert out.dtype == dtype
    for ours, expected in zip(found, [plain, *torch.autograd.grad(plain, arguments, gradient.double())], strict=True):
        assert (ours - expected).norm() <= tolerance * (expected.norm() + gradient.norm())


def test_linear_has_the_weights_that_torch_draws():
    ours, torchs = (torch.manual_seed(0) and layer(5, 7).state_dict() for layer in (Linear, torch.nn.Linear))
    torch.testing.assert_close(ours, torchs, rtol=0, atol=0)


@pytest.mark.parametrize("changed", [False, True])
def test_a_redoable_input_is_not_kept_unless_it_was_changed_in_place(changed):
    torch.manual_seed(0)
    x, layer, kept = torch.randn(4096, 64, requires_grad=True), Linear(64, 8), []
    hidden = redoable(x.sin(), torch.sin, x)
    if changed:
        hidden.mul_(2)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.data_ptr()) or t, lambda t: t):
        layer(hidden).sum().backward()
    assert (hidden.data_ptr() in kept) == changed
    torch.testing.assert_close(layer.weight.grad, hidden.sum(0).expand(8, -1), rtol=1e-4, atol=1e-3)
