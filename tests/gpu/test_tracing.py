"""Each training step under torch.compile, as `Trainer` sets it up."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from harness.training.compiling import Compiled
from tests.gpu.steps import (
    TRAINING,
    as_vector,
    assert_same_pass,
    compiled,
    every_job,
    take_steps,
    trainer_for,
    without_random_layers,
)

pytestmark = pytest.mark.usefixtures("dense_form", "no_compiled_code")


@pytest.fixture
def graphs(monkeypatch):
    """Traces forward and backward without generating code, refuses any graph break, and counts the graphs."""
    counter, compile = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda model, dynamic, options: compile(model, backend=counter, fullgraph=True, dynamic=dynamic),
    )
    return counter


def sums_of_varying_sizes(graph):
    tensors = (node.meta.get("example_value") for node in graph.graph.nodes)
    sizes = {
        size.node.expr for x in tensors if torch.is_tensor(x) for size in x.shape if isinstance(size, torch.SymInt)
    }
    return {size for size in sizes if size.is_Add and len(size.free_symbols) > 1}


def test_a_sum_of_varying_sizes_is_noticed(graphs):
    torch.compile(lambda a, b: torch.cat([a, b]), dynamic=True, options=None)(torch.ones(2), torch.ones(3))
    assert sums_of_varying_sizes(graphs.graphs[0])


ONE_FOR_EACH_BACKBONE = ("jem-pointnet-pretrain", "jepa-finetune", "dgcnn-finetune")


@pytest.mark.parametrize(
    "job", [job if job in ONE_FOR_EACH_BACKBONE else pytest.param(job, marks=pytest.mark.slow) for job in TRAINING]
)
@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("float32", marks=pytest.mark.slow)])
def test_one_graph_serves_all_steps_and_seeds_and_equals_eager(graphs, job, precision):
    for seed in (0, 1):
        traced, eager = (
            compiled(trainer_for(job, precision, "always", seed=seed)),
            trainer_for(job, precision, seed=seed),
        )
        # With symbolic sizes some sums are taken in another order, which 16 bits show.
        exact = traced.objective.fixed_shapes or precision == "float32"
        assert_same_pass(traced, eager, 1e-4 if exact else 1e-2, seed)
        torch.testing.assert_close(as_vector(traced.objective.buffers()), as_vector(eager.objective.buffers()))
    assert take_steps(traced, 3 if traced.objective.fixed_shapes else 30).isfinite().all()
    assert graphs.frame_count == 1
    assert not sums_of_varying_sizes(graphs.graphs[0]), "Inductor cannot split such a size for CUDA"


@pytest.mark.slow
@pytest.mark.parametrize("job", ["jem-pointnet-pretrain", "jepa-finetune"])
def test_compiled_augmentation_equals_eager(job):
    trainer = trainer_for(job)
    batch = next(trainer.endless_batches())
    with torch.random.fork_rng([]):
        expected = trainer.inputs(batch)
    trainer.prepare = Compiled(trainer.prepare, trainer.engine, eager_draws=True)
    torch.testing.assert_close(trainer.inputs(batch), expected)
    assert not trainer.prepare.failed


@pytest.mark.slow
@every_job
def test_inductor_equals_eager(job):
    traced = compiled(without_random_layers(trainer_for(job, compile="always")))
    eager = without_random_layers(trainer_for(job))
    with torch.compiler.set_stance("fail_on_recompile"):
        # One ReLU that rounds to the other side of zero moves so small a network's gradient by a percent.
        assert min(assert_same_pass(traced, eager, 5e-2, seed) for seed in range(4)) < 1e-4
        assert take_steps(traced, 10).isfinite().all()
