import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_kernels_equal_the_cpus_under_the_interpreter(tmp_path):
    """In a process of its own, because Triton reads the variable as it is imported."""
    pytest.importorskip("triton", minversion="3.7")  # the interpreter of 3.6 cannot loop under NumPy 2.4
    tests = Path(__file__).with_name("interpreted.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path, tests]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
