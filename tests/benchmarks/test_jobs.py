"""Each job of `bench` beside its baseline: the same models with every fused layer in its plain form."""

import pytest
import torch

from harness.execution.bench import BENCH_JOBS, make_step
from harness.training.engine import Engine
from tests import oracles

pytestmark = pytest.mark.speed

# Small enough for the baseline to fit a laptop. A GPU takes the papers' batches.
CPU_BATCHES = {"jepa-partseg": 8, "jem-pointnet-pretrain": 48, "dgcnn-partseg": 4}


@pytest.mark.parametrize("form", ["harness", "baseline"])
@pytest.mark.parametrize("job", BENCH_JOBS)
def test_job(benchmark, monkeypatch, job, form):
    if form == "baseline":
        oracles.swap_in(monkeypatch)
    engine = Engine.choose(compile="auto" if form == "harness" else "never")
    on_gpu = engine.device.type == "cuda"
    batch = BENCH_JOBS[job].batch if on_gpu else CPU_BATCHES.get(job, 16 if "dgcnn" in job else 32)
    step, steps = make_step(job, batch, engine, {}), 10 if on_gpu else 1

    def some_steps():
        for _ in range(steps):
            result = step()
        engine.now()
        return result

    benchmark.group = job
    result = benchmark.pedantic(some_steps, rounds=3 if on_gpu or form == "harness" else 2)
    rate = batch * steps / benchmark.stats["median"]
    benchmark.extra_info |= {"clouds_per_second": rate, "peak_memory_mb": engine.peak_memory_mb(), "batch": batch}
    print(f"{job} {form}: {rate:.2f} clouds/s, {engine.peak_memory_mb():.0f} MB, {engine.hardware()}")
    assert torch.as_tensor(result["loss"] if isinstance(result, dict) else result).isfinite().all()
