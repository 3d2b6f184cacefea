"""Each fused layer gives its plain form's outputs, gradients and running statistics."""

import copy

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch_geometric.nn import EdgeConv as GeometricEdgeConv

from harness.backbones.transformer import PointTransformer
from harness.geometry import knn
from harness.layers.attention import Block
from harness.layers.attention_kernels import Attention
from harness.layers.dense import Dense
from harness.layers.edge_conv import EdgeConv
from harness.layers.patch_embedding import PatchEmbedding
from harness.layers.pooling import max_and_mean
from tests import oracles

pytestmark = pytest.mark.usefixtures("formulation", "small_chunks")
examples = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
seeds, sizes, flags = st.integers(0, 2**16), st.integers(2, 9), st.booleans()


@pytest.fixture
def small_chunks(monkeypatch):
    """So that small inputs take the chunked and recomputing paths."""
    monkeypatch.setattr("harness.kernels.CHUNK_ELEMENTS", 64)
    monkeypatch.setattr("harness.products.LEAST_MULTIPLICATIONS", 1)


def assert_same(layer, fused, plain, shapes, training=True, input_gradients=True):
    """The norms get scales of both signs, as trained ones have."""
    layer = layer.double().train(training)
    for module in layer.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            for tensor in (module.weight, module.bias, module.running_mean):
                torch.nn.init.normal_(tensor)
    inputs = [torch.randn(shape, dtype=torch.float64) + 0.5 for shape in shapes]
    results = []
    for function in (fused, plain):
        twin, arguments = copy.deepcopy(layer), [x.clone().requires_grad_(input_gradients) for x in inputs]
        with torch.random.fork_rng([]):
            output = function(twin, *arguments)
        output.cos().sum().backward()
        gradients = [tensor.grad for tensor in (*arguments, *twin.parameters())]
        results.append([output, *gradients, *(buffer for buffer in twin.buffers() if buffer.is_floating_point())])
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)


def assert_near(layer, fused, plain, x, dtype, tolerance):
    """The fused form in `dtype` against the plain form in float64."""
    results = []
    for function, kind in ((fused, torch.float32), (plain, torch.float64)):
        twin, argument = copy.deepcopy(layer).to(kind), x.to(kind, copy=True).requires_grad_()
        with torch.random.fork_rng([]), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            output = function(twin, argument)
        output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(0)))
        results.append([output, argument.grad, torch.cat([p.grad.flatten() for p in twin.parameters()])])
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() <= tolerance * expected.norm()


@examples
@given(seeds, sizes, st.sampled_from([3, 70]), sizes, st.sampled_from([0, 0.2]), flags, flags)
def test_dense(seed, rows, inputs, outputs, slope, bias, training):
    torch.manual_seed(seed)
    layer = Dense(inputs, outputs, slope, bias)
    assert_same(layer, Dense.forward, oracles.dense, [(3, rows, inputs)], training)
    assert_same(layer, Dense.then_max, oracles.dense_then_max, [(3, 2, rows, inputs)], training)
    assert_same(layer, Dense.then_max_and_mean, oracles.dense_then_max_and_mean, [(5, rows, inputs)], training)


@pytest.mark.parametrize("cloud_first", [True, False])
def test_dense_on_concatenation(cloud_first):
    torch.manual_seed(0)
    assert_same(
        Dense(9, 6, bias=True),
        lambda layer, *inputs: layer.linear_on_concatenation(*inputs, cloud_first),
        lambda layer, *inputs: oracles.linear_on_concatenation(layer, *inputs, cloud_first),
        [(3, 4), (3, 7, 5)],
    )


@examples
@given(seeds, sizes, st.sampled_from([3, 5]), sizes, st.sampled_from([None, 6]), flags)
def test_edge_conv(seed, k, inputs, outputs, second, training):
    torch.manual_seed(seed)
    assert_same(EdgeConv(k, inputs, outputs, second), EdgeConv.forward, oracles.edge_conv, [(3, 21, inputs)], training)


def test_edge_conv_against_torch_geometric():
    def geometric(layer, x):
        sources = (knn(x, x, layer.k) + torch.arange(len(x))[:, None, None] * x.shape[1]).flatten()
        edges = torch.stack([sources, torch.arange(len(sources)) // layer.k])
        # Its edge feature is [point, neighbour − point]: ours with the halves exchanged.
        convolution = GeometricEdgeConv(lambda features: oracles.dense(layer.first, features.roll(x.shape[2], 1)))
        return convolution(x.flatten(0, 1), edges).unflatten(0, x.shape[:2])

    torch.manual_seed(0)
    assert_same(EdgeConv(4, 5, 8), EdgeConv.forward, geometric, [(2, 30, 5)])


@examples
@given(seeds, sizes, sizes, flags, flags, st.sampled_from([None, 1, 3, 5]))
def test_patch_embedding(seed, size, hidden, bias, training, trained):
    torch.manual_seed(seed)
    assert_same(
        PatchEmbedding(hidden, 7, bias),
        lambda layer, patches: layer(patches, trained),
        lambda layer, patches: oracles.patch_embedding(layer, patches, trained),
        [(3, 5, size, 3)],
        training,
    )


@examples
@given(seeds, st.integers(1, 5), st.sampled_from([0, 0.3, 0.95]), st.sampled_from([None, slice(2, None), [4, 0, 4]]))
def test_block(seed, clouds, drop_path, rows):
    torch.manual_seed(seed)
    rows = torch.tensor(rows) if isinstance(rows, list) else rows
    assert_same(
        Block(8, 2, drop_path, 0, 0, qkv_bias=True),
        lambda layer, x: layer(x, rows),
        lambda layer, x: oracles.block(layer, x, rows),
        [(clouds, 5, 8)],
    )


def test_block_redraws_the_same_dropout_masks_in_its_backward_pass():
    block = Block(8, 2, 0.2, 0.3, 0.3, qkv_bias=True).double()

    def seeded(x):
        torch.manual_seed(1)
        return block(x)

    assert torch.autograd.gradcheck(
        seeded, torch.randn(3, 4, 8, dtype=torch.float64, requires_grad=True), fast_mode=True
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@examples
@given(seeds, st.integers(5, 70), st.sampled_from([4, 32, 40]), st.sampled_from([None, slice(2, None), [4, 0, 4]]))
def test_block_in_the_types_that_jobs_use(dtype, tolerance, seed, tokens, head_width, rows):
    torch.manual_seed(seed)
    block, x = Block(2 * head_width, 2, 0.3, 0, 0, qkv_bias=True), 3 * torch.randn(3, tokens, 2 * head_width)
    rows = torch.tensor(rows) if isinstance(rows, list) else rows
    assert_near(
        block, lambda layer, x: layer(x, rows), lambda layer, x: oracles.block(layer, x, rows), x, dtype, tolerance
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.25)])
@pytest.mark.parametrize(
    ("make", "fused", "plain", "shape"),
    [
        (lambda: Dense(40, 70, 0.2), Dense.forward, oracles.dense, (3, 99, 40)),
        (lambda: Dense(3, 33), Dense.forward, oracles.dense, (3, 99, 3)),
        (lambda: Dense(40, 70), Dense.then_max, oracles.dense_then_max, (9, 35, 40)),
        (lambda: Dense(40, 70, 0.2), Dense.then_max_and_mean, oracles.dense_then_max_and_mean, (9, 35, 40)),
        (lambda: EdgeConv(5, 3, 40, 35), EdgeConv.forward, oracles.edge_conv, (3, 50, 3)),
        (lambda: PatchEmbedding(10, 35), PatchEmbedding.forward, oracles.patch_embedding, (3, 9, 13, 3)),
    ],
)
def test_layers_in_the_types_that_jobs_use(dtype, tolerance, make, fused, plain, shape):
    """In bfloat16, rounding changes which row wins some maxima, and so their gradients."""
    torch.manual_seed(0)
    assert_near(make(), fused, plain, torch.randn(shape), dtype, tolerance)


def test_attention_dropout_multiplies_the_weights():
    torch.manual_seed(0)
    qkv, mask = torch.randn(2, 37, 3, 2, 8, requires_grad=True), 2.0 * torch.randint(2, (2, 2, 37, 37))
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    plain = (((q @ k.mT / 8**0.5).softmax(-1) * mask) @ v).transpose(1, 2)
    fused = Attention.apply(qkv, torch.arange(37), mask)[:, :, 0]
    torch.testing.assert_close(*([out, *torch.autograd.grad(out.cos().sum(), qkv)] for out in (fused, plain)))


def test_max_and_mean():
    assert_same(torch.nn.Identity(), lambda _, x: max_and_mean(x), lambda _, x: oracles.max_and_mean(x), [(3, 9, 37)])


@pytest.mark.parametrize("joining", ["mean", "concatenate"])
def test_token_segmenter(joining):
    torch.manual_seed(0)
    segmenter = PointTransformer(PointTransformer.defaults("demo").replace(segmenter=joining)).segmenter(4, 6)
    segmenter.head[0].p = 0
    shapes = [(3, 128, 3), (3, 4)]
    assert_same(segmenter, type(segmenter).forward, oracles.token_segmenter, shapes, input_gradients=False)


def test_a_nan_is_not_hidden_by_a_maximum():
    x = torch.randn(2, 40, 3)
    x[0, 17] = torch.nan
    assert Dense(3, 33).eval().then_max(x).isnan().all(1).tolist() == [True, False]


def test_float32_moments_survive_a_large_offset():
    torch.manual_seed(0)
    layer, x = EdgeConv(5, 3, 8), torch.randn(4, 200, 3) + 30
    torch.testing.assert_close(layer(x).double(), oracles.edge_conv(layer.double(), x.double()), atol=1e-3, rtol=0)
