import os
import sys
import textwrap
from pathlib import Path

import pytest

import harness
from harness.runs.store import Store


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Works in an empty project, or in the checkout that `test_checkout.py` copies, and writes files there."""
    monkeypatch.chdir(os.environ.get("POINTSSL_TEST_CHECKOUT") or tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = {}

    def write_file(name, source):
        path = Path(name).resolve()
        before.setdefault(path, path.read_bytes() if path.exists() else None)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))

    yield write_file
    for path, content in before.items():
        path.unlink(missing_ok=True) if content is None else path.write_bytes(content)


@pytest.fixture
def run(quick, tmp_path):
    """Gives the sorted `method stage` of the jobs that a call really computed."""

    def computed():
        records = Store(tmp_path / "results").records()
        return {each.job.id: each.job for each in records if not (each.error or each.accepted_from)}

    def call(method="mine", protocol="spread", settings=None, **options):
        before = computed()
        quick(method, protocol, settings, **options)
        return sorted(f"{job.method} {job.stage}" for key, job in computed().items() if key not in before)

    return call


@pytest.fixture
def report(tmp_path):
    return lambda **options: harness.scores(tmp_path / "results", **options)
