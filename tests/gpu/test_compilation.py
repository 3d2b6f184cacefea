"""Each kernel is built for real GPUs, from the very arguments that a launch at the paper's sizes would give it."""

import re
import subprocess

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from harness.geometry import cuda, triton_kernels  # noqa: E402


class AbsentGPU:
    """As much of a Triton driver as compiling needs."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return f"absent sm_{self.capability}"

    def get_current_stream(self, device):
        return None


@pytest.fixture(scope="module")
def empty_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("triton")


@pytest.fixture
def build_for(monkeypatch, empty_cache):
    """Turns launches into builds for one architecture. Returns the list that collects them."""

    def start(capability):
        built = []
        monkeypatch.setenv("TRITON_CACHE_DIR", str(empty_cache))
        monkeypatch.setattr(triton.runtime.driver, "_active", AbsentGPU(capability))

        def build(kernel, programs, *arguments, **constants):
            built.append(kernel.run(*arguments, grid=(programs,), warmup=True, **constants, enable_fp_fusion=True))

        monkeypatch.setattr(cuda, "_launch", build)
        return built

    return start


def blank(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def paper_calls():
    start, neighbours = blank(512, dtype=torch.long), blank(48, 1024, 20, dtype=torch.long)
    cuda.farthest_points(blank(512, 8192, 3), 1024, start)
    cuda.farthest_points(blank(512, 10_000, 3), 1024, start)
    cuda.greedy_path(blank(512, 64, 3), start)
    cuda.knn(blank(32, 2048, 3), blank(32, 2048, 3), 40)
    cuda.knn(blank(48, 1024, 128), blank(48, 1024, 128), 20)
    cuda.neighbour_argmax(blank(48, 1024, 256, dtype=torch.bfloat16), neighbours)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_builds_and_none_uses_tensor_cores(build_for, capability):
    built = build_for(capability)
    paper_calls()
    kernels = {name for name, value in vars(triton_kernels).items() if isinstance(value, triton.JITFunction)}
    assert {binary.name for binary in built} == {name for name in kernels if not name.startswith("_")}
    for binary in built:
        assert binary.asm["cubin"]
        assert f".target sm_{capability}" in binary.asm["ptx"]
        assert not re.search(r"mma\.|\.tf32", binary.asm["ptx"])
        assert binary.metadata.shared <= 48 * 1024  # what every card has


@pytest.mark.parametrize("size", [8192, 16_384])
def test_farthest_points_spill_no_registers(build_for, tmp_path, size):
    built = build_for(90)
    cuda.farthest_points(blank(512, size, 3), 1024, blank(512, dtype=torch.long))
    (tmp_path / "kernel.cubin").write_bytes(built[0].asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", tmp_path / "kernel.cubin"]
    assert " STACK:0 " in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_other_batches_counts_and_neighbours_need_no_other_binary(build_for):
    built = build_for(90)
    for clouds, size, count, k in [(32, 2048, 2048, 40), (1, 1025, 1, 1), (7, 4096, 333, 16)]:
        cuda.knn(blank(clouds, count, 3), blank(clouds, size, 3), k)
        cuda.farthest_points(blank(clouds, 4096 + size, 3), count, blank(clouds, dtype=torch.long))
        cuda.neighbour_argmax(blank(clouds, size, 64, dtype=torch.bfloat16), blank(clouds, count, k, dtype=torch.long))
    assert len({binary.hash for binary in built}) == 3


@pytest.mark.parametrize(("clouds", "size"), [(512, 2048), (2, 100_000)])
def test_feature_space_holds_a_bounded_number_of_keys(monkeypatch, clouds, size):
    pieces = []
    monkeypatch.setattr(cuda, "_launch", lambda *arguments, **constants: None)
    monkeypatch.setattr(cuda, "_select", lambda keys, *rest: pieces.append(keys.numel()))
    cuda.knn(blank(clouds, size, 64), blank(clouds, size, 64), 20)
    assert max(pieces) <= cuda.MOST_KEYS
    assert sum(pieces) == clouds * size * size
