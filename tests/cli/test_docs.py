"""The manual's links lead somewhere, and its commands run."""

import re
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from typer.testing import CliRunner

import harness
from harness.authoring.api import BRIEF
from harness.cli import app
from harness.execution.overrides import Overrides
from tests.checkpoints import files
from tests.data import builders

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
RELEASED = Path(__file__).with_name("manual_0_1_0.md")


def commands(page):
    blocks = page.read_text().replace("\\\n", "").split("\n```")[1::2]
    lines = (line.partition("-m harness ")[2] for block in blocks for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines if line]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for target, _, heading in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert heading in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """Has the files that the pages name, and makes every job brief."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARNESS_DATA", "DIR")
    builders.build(tmp_path / "DIR", "modelnet-hdf5", count=12, points=256)
    builders.build(tmp_path / "DIR", "shapenetpart-hdf5", count=4, points=256)
    builders.scanobjectnn(tmp_path / "DIR/ScanObjectNN/h5_files", count=8, points=256, classes=2)
    for index, cloud in enumerate(builders.clouds(12, 256)):
        np.save(builders.new(tmp_path / "my-scans" / "ab"[index % 2] / f"{index}.npy"), cloud)
    for name in ("theirs.pth", "pretrain.pth", "strl_dgcnn_encoder_epoch59.ckpt"):
        torch.save(files.tiny("dgcnn")[1], name)
    torch.save(files.lightning(files.tiny("transformer")[1]), "point_jepa.ckpt")
    shutil.copytree(ROOT / "experiments", "experiments")
    for name in ("mine", "hers"):
        shutil.copytree(ROOT / "tests/runs/format_1", name)
    apply = Overrides.apply

    def briefly(overrides, settings, *owners, start=None):
        brief = {key: value for key, value in BRIEF.items() if key in type(settings).model_fields}
        return apply(overrides, settings.replace(**brief), *owners, start=start and start.replace(**brief))

    monkeypatch.setattr(Overrides, "apply", briefly)


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize("pages", [[page for page in PAGES if page != TUTORIAL], [RELEASED]], ids=["today", "0.1.0"])
def test_every_command_runs(pages):
    """At the demo's size and on the CPU, since a later option replaces an earlier one. Slurm's only plans."""
    every = [command for page in pages for command in commands(page)]
    assert len(every) > 30
    for command in every:
        if command[0] in ("run", "sweep"):
            command += [
                "--preset",
                "demo",
                "--seeds",
                "1",
                "--device",
                "cpu",
                "--tag",
                "final",
                *["--dry-run"] * ("slurm" in command),
            ]
        elif command[0] == "bench":
            command += ["--batch", "2", "--steps", "1"]
        elif command[0] == "embed" and "--method" in command:
            command += ["--results", "for-embedding"]
            pretraining = ["run", *command[1:], "--pretrain-data", "my-scans/", "--preset", "demo", "--seeds", "1"]
            assert CliRunner().invoke(app, pretraining).exit_code == 0
        elif command[0] == "predict":
            command += ["--results", "for-predicting"]
            tuning = "run --method point-jem --protocol finetune --dataset my-scans --pretrain-data my-scans --seeds 1"
            assert CliRunner().invoke(app, [*tuning.split(), "--preset", "demo", *command[-2:]]).exit_code == 0
        elif command[0] == "new-method":
            shutil.rmtree("methods", ignore_errors=True)  # another page's
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 0, f"{shlex.join(command)}\n{result.exception}"


@pytest.mark.usefixtures("readers_folder")
def test_the_tutorial_ends_in_a_table():
    """The data folder stands in for the download."""
    for name, content in re.findall(r"^```toml\n# (\S+)\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE):
        Path(name).write_text(content)
    brief = ["--preset", "demo", "--seeds", "1", "--device", "cpu"]
    options = {"run": brief, "sweep": brief, "report": ["--no-figures"], "table": []}
    for command in (each for each in commands(TUTORIAL) if each[:2] != ["data", "fetch"]):
        result = CliRunner().invoke(app, command + options[command[0]])
        assert result.exit_code == 0, f"{shlex.join(command)}\n{result.exception}"
    table = Path("main.md").read_text()
    assert re.search(r"PointJEM, published.*88\.5", table)
    assert re.search(r"PointJEM \(ours\).*±.*±", table) and "3 pretraining runs" in table


@pytest.mark.usefixtures("readers_folder")
def test_the_programs_of_the_released_manual_run(tmp_path, monkeypatch):
    monkeypatch.delenv("HARNESS_DATA")
    programs = re.findall(r"^```python\n(.*?)^```", RELEASED.read_text(), re.DOTALL | re.MULTILINE)
    for program in (each for each in programs if each.startswith("# ")):
        builders.new(tmp_path / program.split()[1]).write_text(program)
    small = {"dataset": "demo-parts", "pretrain_data": "demo-parts", "seeds": 1, "settings": {"epochs": 1}}
    scores = harness.run("contrast,graph-contrast,untrained", "linear-probe,nearest-neighbour", **small)
    assert len(scores.groupby(["method", "backbone", "protocol"])) == 8

    def on_few_shapes(*names, run=harness.run, **options):
        pretraining = {} if "checkpoint" in options else {"pretrain_data": "demo-parts"}
        return run(*names, dataset="demo-parts", seeds=1, **pretraining, **options)

    monkeypatch.setattr(harness, "run", on_few_shapes, raising=False)
    shutil.copytree("my-scans", "scans")
    points, labels = builders.clouds(8, 64), np.arange(8) % 2
    graphs = [Data(pos=torch.as_tensor(cloud), y=torch.tensor([y])) for cloud, y in zip(points, labels, strict=True)]
    names = {"clouds": torch.rand(2, 128, 3), "Method": harness.Method, "views": [0, 1], "self": Mock()}
    names |= {
        "train_points": points[:4],
        "train_labels": labels[:4],
        "test_points": points[4:],
        "test_labels": labels[4:],
    }
    names |= {"ModelNet": lambda *_, train=True: graphs[:4] if train else graphs[4:]}
    for program in (each for each in programs if not each.startswith("# ")):
        exec(program, names)
    assert Path("probe.pdf").exists() and Path("results/report/tables.tex").exists()
