"""Edits inside a clone, where a user's files lie beside the built-in ones and the harness itself can be changed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Plans without running, and edits a file after it has been read.
PLAN = """
import json, sys
from pathlib import Path
from harness.execution.planner import make_plan
from harness.execution.request import Request

def ids():
    request = Request("point-jem,point-jepa", "linear-probe,few-shot", dataset="demo-objects", seeds=1, device="cpu")
    return {f"{job.method} {job.stage}": job.id for job in make_plan(request).jobs.values()}

before = ids()
with Path("harness/layers/dense.py").open("a") as file:
    file.write(sys.argv[1])
assert ids() == before
print(json.dumps(before))
"""
DIGESTS = """
from pathlib import Path
from harness.plugins.code import code_of
for name in ("methods/point_jem.py", "methods/point_jepa.py", "protocols/linear_probe.py", "protocols/few_shot.py"):
    print(Path(name).stem, code_of(Path(name).resolve()).digest)
"""
EVERYTHING = {"point_jem", "point_jepa", "linear_probe", "few_shot"}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("harness", "methods", "protocols", "tests/edits"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / name, folder / name)
    return folder


def python(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout), "POINTSSL_TEST_CHECKOUT": str(checkout)}
    result = subprocess.run([sys.executable, *arguments], cwd=checkout, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_own_code_is_followed_inside_a_checkout(checkout):
    assert " passed" in python(checkout, "-m", "pytest", "-q", "tests/edits/test_own_code.py")


@pytest.fixture(scope="module")
def digests(checkout):
    return set(python(checkout, "-c", DIGESTS).splitlines())


@pytest.mark.parametrize(
    ("file", "old", "new", "affected"),
    [
        ("harness/data/augment.py", "def normalise(", "def normalize(", EVERYTHING),
        ("harness/layers/attention.py", "def standardise(", "def standardize(", {"point_jepa"}),
        ("harness/contracts/folds.py", "[way, shot, fold]", "[fold]", {"few_shot"}),
        ("methods/point_jem.py", "Mutual information between segments", "Information", set()),
        ("methods/point_jem.py", "epochs=200", "epochs=300", set()),
        ("harness/backbones/base.py", '"few-labels": ', '"few-labels": 1 + ', set()),
        ("harness/training/loop.py", "Training diverged", "It diverged", set()),
        ("harness/training/tsne.py", "MOST_SHAPES = ", "MOST_SHAPES = 1 + ", set()),
        ("harness/data/catalog.py", "def load_dataset(", "def load_dataset(_, ", set()),
    ],
)
def test_an_edit_to_the_harness_reaches_what_computes_with_it(checkout, digests, file, old, new, affected):
    source = (checkout / file).read_text()
    assert old in source
    (checkout / file).write_text(source.replace(old, new))
    try:
        changed = set(python(checkout, "-c", DIGESTS).splitlines()) - digests
    finally:
        (checkout / file).write_text(source)
    assert {line.split()[0] for line in changed} == affected


def test_ids_follow_the_harness_as_it_was_loaded(checkout):
    first, second = (json.loads(python(checkout, "-c", PLAN, edit)) for edit in ("EDITED = True\n", ""))
    assert len(first) == 6 and set(first.values()).isdisjoint(second.values())
