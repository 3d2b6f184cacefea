"""What a release has stored opens, whole, in every later one. The files in `format_1/` are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from typer.testing import CliRunner

import harness
from harness.backbones.weights import Weights
from harness.cli import app
from harness.errors import HarnessError
from harness.runs.records import read_record
from harness.runs.store import Store

STORED = Store(Path(__file__).with_name("format_1"))


def test_records_open_whole():
    assert len(STORED.record_paths()) == 2
    for path in STORED.record_paths():
        record, stored = read_record(path), json.loads(path.read_bytes())
        job, outcome = stored.pop("job"), stored.pop("outcome")
        assert stored.items() <= record.model_dump().items()
        assert list(map(str, record.job.differences)) == job.pop("differences")
        assert set(record.job.fingerprints.values()) == set(job.pop("fingerprints").values())
        assert job.items() <= record.job.model_dump(mode="json").items()
        without_units = {"scores": {"__all__": {"better", "unit", "cost"}}}
        assert outcome.items() <= record.outcome.model_dump(mode="json", exclude=without_units).items()
    assert len(harness.scores(STORED.folder)) == 4


def test_weights_open_whole():
    (path,) = (STORED.folder / "weights").iterdir()
    loaded = {f"backbone.{key}": value for key, value in harness.load_backbone(path).state_dict().items()}
    torch.testing.assert_close(loaded, safetensors.torch.load_file(path), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["records", "weights"])
def test_a_newer_format_is_refused_and_left_alone(quick, tmp_path, monkeypatch, kind):
    quick()
    path = next((tmp_path / "results" / kind).glob("*[ns]"))
    if kind == "records":
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 99}))
    else:
        with monkeypatch.context() as patch:
            patch.setattr("harness.backbones.weights.FORMAT_VERSION", 99)
            Weights.load(path).save(path)
    before = path.read_bytes()
    with pytest.raises(HarnessError, match="written by a newer pointssl-bench"):
        quick()
    assert path.read_bytes() == before


def test_accept_edits_adopts_format_1_as_done(tmp_path):
    results, before = shutil.copytree(STORED.folder, tmp_path / "results"), harness.scores(STORED.folder)
    (probe,) = (record for record in STORED.records() if record.job.protocol)
    command = ["run", *probe.job.command, "--seeds", "1", "--device", "cpu", "--results", str(results)]
    assert "Changed: pointssl-bench's version." in CliRunner().invoke(app, [*command, "--dry-run"]).stderr
    for more in (["--accept-edits"], []):
        assert "2 jobs are done, 2 of them before this run" in CliRunner().invoke(app, command + more).stderr
    after = harness.scores(results)
    assert after["mean"].tolist() == before["mean"].tolist() and "first release's sampling" in after["differences"][0]
    assert all((results / "records" / path.name).read_bytes() == path.read_bytes() for path in STORED.record_paths())
    assert harness.embed("demo-parts", method="point-jem", results=results)["features"].shape[1] == 4
