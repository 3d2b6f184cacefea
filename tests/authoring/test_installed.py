"""The package as users install it, used from a folder that has nothing to do with the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def call(*arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, arguments)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_method_from_start_to_report(tmp_path, source):
    """The new environment borrows this one's dependencies, but not its copy of the package."""
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python, work = tmp_path / "env/bin/python", tmp_path / "work"
    packages = next((tmp_path / "env/lib").glob("python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    target = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        call(python, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", CHECKOUT, cwd=tmp_path)
        target = next(tmp_path.glob("*.whl"))
    call(
        python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", target, cwd=tmp_path
    )
    (work / "methods").mkdir(parents=True)
    (work / "methods/__init__.py").touch()
    assert str(packages) in call(python, "-c", "import harness; print(harness.__file__)", cwd=work)

    command = [python, "-m", "harness"] if source == "wheel" else [tmp_path / "env/bin/pointssl-bench"]
    call(*command, "new-method", "my-idea", cwd=work)
    assert "passed every check" in call(*command, "check", "my-idea", cwd=work)
    call(*command, "run", "--method", "my-idea", "--protocol", "all", "--seeds", 1, "--set", "epochs=2", cwd=work)
    report = call(*command, "report", cwd=work)
    assert list((work / "results/report/figures").glob("*.pdf"))
    assert all(protocol in report for protocol in ("few-shot", "finetune", "label-fraction", "part-seg", "timing"))
    assert "point-jepa" in call(*command, "list", cwd=work)
