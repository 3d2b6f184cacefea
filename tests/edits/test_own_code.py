"""A result follows the user's code that made it. `test_checkout.py` runs this again inside a checkout."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import harness
from harness.errors import HarnessError
from harness.plugins.discovery import discover

# The score is the spread of the features, which a `SCALE` multiplies: so it shows which code really ran.
METHOD = '''
"""Learns nothing."""
import json
import torch
from harness import Method, TrainingSettings, as_backbone
from harness.exhibits import Heatmap
SCALE = 1
EPOCHS = {"demo": 1, "small": 20, "paper": 200}

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 8)

    def forward(self, clouds):
        return super().forward(clouds).amax(1) * SCALE

class MineSettings(TrainingSettings):
    spare: int = 1

class Mine(Method):
    default_backbone = as_backbone(Net, "net")

    @classmethod
    def defaults(cls, preset, backbone):
        return MineSettings(epochs=EPOCHS[preset], spare=0, weight_decay=0)

    def forward(self, points):
        if not len(points):
            raise ValueError("no points")
        return 0 * self.backbone(points).sum()

    def exhibits(self, clouds):
        return {"map": Heatmap(title="A title", values=[[1.0]], x="x", y="y", unit="none")}
'''
PROTOCOL = """
import torch
from harness import Metric, Protocol
from harness.contracts.protocol import scores
from harness.runs.records import Outcome

class Spread(Protocol):
    metrics = {"spread": Metric("higher")}

    def evaluate(self, trial):
        features = trial.weights.build()(torch.from_numpy(self.dataset.test.points))
        return Outcome(scores=scores("all", {"spread": 1 * features.std().item()}))
"""
BOTH = ["mine pretraining", "mine spread"]


@pytest.fixture(autouse=True)
def project(write):
    write("methods/mine.py", METHOD)
    write("protocols/spread.py", PROTOCOL)


def scaled_by(expression, prelude=""):
    return METHOD.replace("SCALE = 1", prelude).replace("* SCALE", f"* {expression}")


def test_an_edit_to_a_methods_own_backbone_reruns_its_control(write, run, report):
    run("mine,untrained")
    write("methods/mine.py", METHOD.replace("SCALE = 1", "SCALE = 50"))
    assert run("mine,untrained") == [*BOTH, "untrained pretraining", "untrained spread"]
    assert report()["mean"].tolist() == pytest.approx([report()["mean"][0]] * 2)


def test_a_control_of_other_backbone_code_gives_no_gain(write, run, report):
    run("mine,untrained", seeds=3)
    write("methods/mine.py", METHOD.replace("SCALE = 1", "SCALE = 50"))
    run(seeds=3)
    assert report()["gain"].isna().all()


def test_an_edit_to_a_protocol_reruns_it_alone_and_is_never_pooled(write, run, report, capsys):
    run(seeds=2)
    first = report()["mean"].item()
    write("protocols/spread.py", PROTOCOL.replace("1 * ", "10 * "))
    assert run(seeds=3) == ["mine spread"] * 3
    assert "Changed: protocols/spread.py. That costs 2 finished jobs: 2 of mine spread." in capsys.readouterr().err
    assert report()[["n", "mean"]].to_numpy().tolist() == [[3, pytest.approx(10 * first)]]
    assert sorted(report(all=True)["n"]) == [2, 3]


@pytest.mark.parametrize("folder", ["methods", "."])
def test_a_notebook_runs_an_edited_helper_and_keeps_its_own_import(write, run, report, folder):
    write(f"{folder}/scales.py", "SCALE = 1")
    write("methods/mine.py", scaled_by("SCALE", "from scales import SCALE"))
    sys.path.append(str(Path(folder).resolve()))
    sys.modules.pop("scales", None)
    own = importlib.import_module("scales")
    run()
    first = report()["mean"].item()
    write(f"{folder}/scales.py", "SCALE = 2")
    own.SCALE = 7
    assert run() == BOTH and report()["mean"].item() == pytest.approx(2 * first)
    assert sys.modules["scales"] is own


def test_an_edit_during_a_command_does_not_reach_its_jobs(write, run, report):
    write("methods/scales.py", "SCALE = 1")
    edit = "open('methods/scales.py', 'w').write('SCALE = 2')\n        import scales\n        if not len"
    write("methods/mine.py", scaled_by("__import__('scales').SCALE").replace("if not len", edit))
    run()
    first = report()["mean"].item()
    assert run() == BOTH and report()["mean"].item() == pytest.approx(2 * first)


READS = {
    "at import": scaled_by("SCALE", "SCALE = json.load(open('methods/cfg.json'))"),
    "in a job": METHOD.replace("0 * self", "0 * json.load(open('methods/cfg.json')) * self"),
    "through a library": METHOD.replace(
        "0 * self", "0 * __import__('numpy').loadtxt('methods/cfg.json').item() * self"
    ),
}


@pytest.mark.parametrize("how", READS)
def test_a_side_file_counts(write, run, report, capsys, how):
    write("methods/mine.py", READS[how])
    write("methods/cfg.json", "1")
    assert run() == BOTH and not run() and len(report(all=True)) == 1
    write("methods/cfg.json", "2")
    assert run() == BOTH and "Changed: methods/cfg.json." in capsys.readouterr().err
    write("methods/cfg.json", "1")
    assert not run()


def test_a_file_that_a_setting_names_counts_for_its_own_jobs(write, run):
    source = METHOD.replace("spare: int = 1", "spare: int = 1\n    file: str = ''")
    write("methods/mine.py", source.replace("0 * self", "0 * json.load(open(self.settings.file)) * self"))
    for name in "ab":
        write(f"{name}.json", "1")
        assert run(settings={"file": f"{name}.json"}) == BOTH
    write("b.json", "2")
    assert not run(settings={"file": "a.json"}) and run(settings={"file": "b.json"}) == BOTH


def test_a_folder_of_side_files_counts_as_one(write, run, tmp_path):
    for number in range(30):
        write(tmp_path / f"extra/{number}.txt", "1")
    read = f"sum(len(open(f'{tmp_path}/extra/{{n}}.txt').read()) for n in range(30))"
    write("methods/mine.py", METHOD.replace("0 * self", f"0 * {read} * self"))
    assert run() == BOTH and len(list(tmp_path.glob("results/code/reads/*"))) == 5
    write(tmp_path / "extra/29.txt", "22")
    assert run() == BOTH


def test_a_library_that_pip_put_in_any_folder_is_loaded_once_and_a_file_beside_it_counts(write, run, tmp_path):
    write(tmp_path / "target/vendored/__init__.py", "")
    write(tmp_path / "target/vendored-1.0.dist-info/RECORD", "vendored/__init__.py,,\n")
    write(tmp_path / "target/beside.py", "X = 1")
    sys.path.append(str(tmp_path / "target"))
    write("methods/mine.py", METHOD.replace("import json", "import beside, vendored"))
    assert run() == BOTH
    library = sys.modules["vendored"]
    write(tmp_path / "target/beside.py", "X = 2")
    assert run() == BOTH and sys.modules.pop("vendored") is library


@pytest.mark.slow
def test_the_compilers_cache_is_no_part_of_it(run, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "scratch"))
    assert run(compile="always") == BOTH and list(tmp_path.glob("scratch/*/*.py"))
    assert not list(tmp_path.glob("results/code/reads/*"))


def test_a_file_that_a_job_writes_is_no_part_of_it(write, run, tmp_path):
    log = f"open('{tmp_path}/log', 'a').write('step'); open('{tmp_path}/log').read()\n        if not len"
    write("methods/mine.py", METHOD.replace("if not len", log))
    assert run() == BOTH and not run()


@pytest.mark.parametrize(
    "load", ["import late", "importlib.import_module('late')", "importlib.import_module('la' + 'te')"]
)
def test_a_helper_imported_at_run_time_counts(write, run, load):
    write("methods/late.py", "X = 1")
    write("methods/mine.py", METHOD.replace("if not len", f"import importlib; {load}\n        if not len"))
    assert run() == BOTH and not run()
    write("methods/late.py", "X = 2")
    assert run() == BOTH


def test_embed_refuses_weights_of_other_code(write, run, tiny, tmp_path):
    def embed():
        return harness.embed(tiny, method="mine", results=tmp_path / "results")["features"]

    run()
    first = embed()
    write("methods/mine.py", METHOD.replace("SCALE = 1", "SCALE = 2"))
    with pytest.raises(HarnessError, match=r"made by other code. Changed: methods/mine.py"):
        embed()
    run()
    assert embed() == pytest.approx(2 * first)
    write("methods/mine.py", METHOD)
    assert embed() == pytest.approx(first)


def test_after_an_undo_the_report_shows_the_restored_code(write, run, report):
    run()
    first = report()["mean"].item()
    write("methods/mine.py", METHOD.replace("SCALE = 1", "SCALE = 2"))
    run()
    write("methods/mine.py", METHOD)
    assert not run() and report()["mean"].item() == first and len(report(all=True)) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Learns nothing.", "Learns little."),
        ("import json", "import json  # a comment\n"),
        ("no points", "the batch is empty"),
        ("A title", "Another title"),
        ("[[1.0]]", "[[2.0]]"),
        ('"paper": 200', '"paper": 300'),
        ("spare: int = 1", "spare: int = 2"),
    ],
)
def test_what_computes_nothing_reruns_nothing(write, run, old, new):
    run()
    assert old in METHOD
    write("methods/mine.py", METHOD.replace(old, new))
    assert not run()


def test_this_presets_default_reruns_and_replaces_its_row(write, run, report, capsys):
    run()
    write("methods/mine.py", METHOD.replace("spare=0", "spare=5"))
    assert run(accept_edits=True) == BOTH and len(report()) == 1
    assert "Changed: the default of spare." in capsys.readouterr().err


@pytest.mark.parametrize("use", ["MineSettings().spare", "Mine.defaults('paper', '').epochs", "EPOCHS['paper']"])
def test_a_default_counts_where_it_is_computed_with(write, run, use):
    write("methods/mine.py", METHOD.replace("0 * self", f"0 * {use} * self"))
    run()
    write("methods/mine.py", Path("methods/mine.py").read_text().replace("200", "300").replace("int = 1", "int = 2"))
    assert run() == BOTH


def test_accepted_edits_keep_their_jobs_and_say_so(write, run, report, records, tiny, tmp_path):
    run(seeds=2)
    write("methods/mine.py", METHOD + "\nUNUSED = 1")
    assert run(seeds=2, accept_edits=True, dry_run=True) == [] and len(records()) == 3
    assert run(seeds=3, accept_edits=True) == ["mine spread"] and not run(seeds=3)
    assert report()["n"].item() == 3 and sum(bool(record.accepted_from) for record in records()) == 3
    harness.write_report(tmp_path / "results", figures=False)
    kept = next(record.job.id for record in records() if record.accepted_from)
    assert "+UNUSED = 1" in harness.source(kept, results=tmp_path / "results")
    assert "across edits" in (tmp_path / "results/report/report.md").read_text()
    assert len(harness.embed(tiny, method="mine", results=tmp_path / "results")["features"])


def test_a_side_file_that_arrives_with_an_accepted_edit_counts(write, run):
    run()
    write("methods/cfg.json", "1")
    write(
        "methods/mine.py",
        READS["in a job"].replace("if not len", "open('log.txt', 'a').write('x')\n        if not len"),
    )
    write("log.txt", "")
    assert not run(accept_edits=True)
    write("log.txt", "more")
    assert not run()
    write("methods/cfg.json", "2")
    assert run() == BOTH


def test_a_score_is_not_accepted_for_weights_that_have_been_made_again(write, run):
    run(seeds=2)
    write("methods/mine.py", METHOD + "\nUNUSED = 1")
    run(seeds=1)
    assert run(seeds=2, accept_edits=True) == ["mine spread"]


def test_the_source_behind_each_digest_is_stored(run, records, tmp_path):
    run()
    code = tmp_path / "results/code"
    listing = json.loads((code / f"{records()[0].job.code['method']}.json").read_text())
    assert (code / listing["files"]["methods/mine.py"]["source"]).read_text() == METHOD and "commit" in listing


def test_a_method_extends_its_neighbour_and_helpers_are_no_methods(write, run):
    write("methods/heir.py", "from mine import Mine\n\nclass Heir(Mine):\n    pass")
    write(
        "methods/tools.py",
        "import torch\nfrom harness import Settings\nclass A(Settings): pass\nclass B(torch.nn.Linear): pass",
    )
    write("methods/sums.py", "def add(a, b):\n    return a + b")
    assert {"heir", "tools", "sums"} & discover("method").keys() == {"heir"}
    assert len(run("mine,heir,untrained")) == 6
    with pytest.raises(HarnessError, match=r"sums\.py counts as a helper"):
        run("sums")


def test_a_method_that_exits_fails_alone(write, run, records):
    write("methods/mine.py", METHOD.replace("if not len", "__import__('sys').exit(3)\n        if not len"))
    with pytest.raises(HarnessError, match="SystemExit: 3"):
        run("mine,untrained")
    assert {record.job.method for record in records() if record.scores} == {"untrained"}


def test_other_precision_and_two_folders_of_one_name_are_ranked_apart(write, run, report, tiny):
    from dataclasses import replace

    run("mine,untrained", seeds=2)
    run(seeds=2, precision="bfloat16")
    run(seeds=2, pretrain_data=replace(tiny, fingerprint="another folder"))
    rows = report().query("method == 'mine'")
    assert len(rows) == 3 and rows["variant"].nunique() == 3 and rows["gain"].isna().any()


def test_compiling_is_part_of_a_timing(run, monkeypatch):
    monkeypatch.setattr("harness.training.engine.Engine.compiles", lambda *_: False)
    brief = {"timing.least_seconds": 0, "timing.least_steps": 1}
    for mode, expected in (("auto", 1), ("always", 1), ("auto", 0)):
        assert run(protocol="timing", settings=brief, compile=mode) == ["mine timing"] * expected


def test_the_report_is_the_same_from_any_folder(write, run, tiny, tmp_path, tmp_path_factory, monkeypatch):
    figure = (
        "backbone='net'\nprotocol='spread'\ndataset='tiny'\nsetting='all'\nmetric='spread'\nselection='last'\nmean=9"
    )
    write("methods/mine.toml", f"[[published.tables]]\npaper='P'\nwhere='T'\nrule='R'\n{figure}")
    run(preset="small")
    here, elsewhere = harness.scores(tmp_path / "results"), tmp_path_factory.mktemp("elsewhere")
    monkeypatch.chdir(elsewhere)
    assert here["paper_mean"].item() == 9 and harness.scores(shutil.copytree(tmp_path / "results", "copy")).equals(here)
