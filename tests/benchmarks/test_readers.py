"""The speed of each file reader and benchmark layout, and how a folder's cost grows with its size."""

import os
import shutil
import subprocess
import sys

import pytest

from harness.data.catalog import load_dataset, published_folds
from harness.data.formats.clouds import read_cloud
from harness.data.in_memory import from_arrays
from tests.data import builders

pytestmark = pytest.mark.speed

# In a process of its own, so that the peak memory is this load's alone. The limit stands for a small machine: it counts
# what the process allocates, but not the mapped cache, which the system can always drop and read again.
LOAD = """
import pathlib, re, resource, sys, time
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
import numpy as np
from harness.data.catalog import load_dataset
started = time.process_time()
train = load_dataset(sys.argv[1], None).train
seconds = time.process_time() - started
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
if sys.argv[2] == "again":
    batches = np.array_split(np.random.default_rng(0).permutation(len(train)), len(train) // 64 + 1)
    assert all(train.points[batch].any() for batch in batches)
print(len(train), seconds, int(peak) / 1024)
"""
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HARNESS_CACHE", str(folder))
    yield lambda: shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("ending", builders.POINT_ENDINGS)
def test_point_file(benchmark, tmp_path, ending):
    path = builders.write_cloud(tmp_path / f"a{ending}", builders.cloud(points=10_000))
    assert len(benchmark.pedantic(read_cloud, (path,), rounds=10, warmup_rounds=1).points) == 10_000


@pytest.mark.parametrize("ending", builders.MESH_ENDINGS)
def test_mesh_file(benchmark, tmp_path, ending):
    import trimesh

    trimesh.creation.icosphere(4).export(tmp_path / f"a{ending}")  # 5,120 faces
    assert len(benchmark.pedantic(read_cloud, (tmp_path / f"a{ending}",), rounds=10, warmup_rounds=1).points) == 8192


@pytest.mark.parametrize("layout", builders.LAYOUTS)
def test_conversion(benchmark, tmp_path, empty_cache, layout):
    name, _ = builders.build(tmp_path, layout, count=20, points=2048)
    assert len(benchmark.pedantic(load_dataset, (name, tmp_path), setup=empty_cache, rounds=3).test) == 20


def test_few_shot_fold(benchmark, tmp_path, empty_cache):
    builders.folds(tmp_path / "ModelNetFewshot", points=1024)
    assert len(benchmark.pedantic(published_folds, (tmp_path, 5, 10, 0), setup=empty_cache, rounds=3).test) == 100


def test_arrays(benchmark):
    assert len(benchmark.pedantic(from_arrays, (builders.clouds(200, 2048),), rounds=3).train) == 200


def measure_loads(benchmark, folder):
    """Converts the folder on one core, then loads it again and streams an epoch. Returns its training shapes."""
    environment = {**os.environ, "LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "1"}

    def load(stage):
        output = subprocess.check_output([sys.executable, "-c", LOAD, folder, stage], env=environment)
        trained, seconds, peak = map(float, output.split())
        benchmark.extra_info[stage] = {"cpu_seconds": round(seconds, 2), "peak_mib": round(peak)}
        return trained

    benchmark.pedantic(load, ("first",), rounds=1)
    trained = load("again")
    print(benchmark.name, benchmark.extra_info)
    shutil.rmtree(folder)
    return trained


@needs_linux
@pytest.mark.slow
@pytest.mark.parametrize("shapes", [1_000, 10_000, 100_000])
def test_growth(benchmark, tmp_path, shapes):
    builders.write_folder(tmp_path, *(f"class{i % 10}/{i}.npy" for i in range(shapes)), points=64)
    assert measure_loads(benchmark, tmp_path) == 0.8 * shapes


@needs_linux
@pytest.mark.slow
def test_growth_to_the_size_of_shapenet55(benchmark, tmp_path):
    """5.2 GB once converted. The source files are links to a hundred clouds."""
    sources = [builders.write_cloud(tmp_path / f"{seed}.npy", builders.cloud(seed, 8192)) for seed in range(100)]
    names = [f"{index % 55:08}-{index}.npy" for index in range(41_952 + 10_518)]
    for index, name in enumerate(names):
        builders.new(tmp_path / "shapenet_pc" / name).hardlink_to(sources[index % 100])
    (tmp_path / "train.txt").write_text("\n".join(names[:41_952]))
    (tmp_path / "test.txt").write_text("\n".join(names[41_952:]))
    assert measure_loads(benchmark, tmp_path) == 41_952


@needs_linux
@pytest.mark.slow
def test_text_ply_of_five_million_points(benchmark, tmp_path):
    rows = "".join(f"{x:.6f} {y:.6f} {z:.6f} 200 100 50\n" for x, y, z in builders.cloud(points=100_000))
    properties = [*(f"float {axis}" for axis in "xyz"), *(f"uchar {colour}" for colour in ("red", "green", "blue"))]
    header = ["ply", "format ascii 1.0", "element vertex 5000000", *(f"property {each}" for each in properties)]
    (tmp_path / "scan.ply").write_text("\n".join([*header, "end_header", rows * 50]))
    assert measure_loads(benchmark, tmp_path) == 1
