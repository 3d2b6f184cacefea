"""Runs the tests under `stand_ins/`, in processes whose torch accepts CUDA tensors without a GPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).with_name("stand_ins")


@pytest.fixture(scope="module")
def passes(tmp_path_factory):
    if sys.platform != "linux" or torch.cuda.is_available() or not shutil.which("g++"):
        pytest.skip("needs Linux and g++, and no real GPU")
    root, library = Path(torch.__file__).parent, tmp_path_factory.mktemp("guard") / "guard.so"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"]
    subprocess.run(["g++", *flags, FOLDER / "device_guard.cpp", "-lc10", "-o", library], check=True)

    def run(file, selection):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", FOLDER / file, "-k", selection]
        command += ["--basetemp", tmp_path_factory.mktemp("inner")]  # or it would clear away earlier runs' folders
        result = subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(library)}, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["point_jepa", "not point_jepa and not paper_size", "paper_size"])
def test_inductor_generates_cuda_code(passes, selection):
    pytest.importorskip("triton")
    passes("generated.py", selection)


@pytest.mark.parametrize("selection", ["not every", pytest.param("every", marks=pytest.mark.slow)])
def test_whole_jobs_keep_cudas_rules(passes, selection):
    passes("whole_jobs.py", selection)
