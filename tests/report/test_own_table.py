"""The table that a user lays out for a paper."""

import pytest
import typer
from typer.testing import CliRunner

from harness.cli import report
from harness.errors import HarnessError
from harness.report.own_table import table
from tests.report.made_up import record, save, seeds
from tests.report.test_published import figures_file

START = """
label = "tab:main"
protocol = "linear-probe"
columns = [{ heading = "MN40", dataset = "modelnet40" }, { heading = "Scans", dataset = "scans" }]
"""


def written(folder, *rows, start=START):
    (folder / "main.toml").write_text(start + f"rows = [{', '.join(rows)}]")
    return table(folder / "main.toml")[1].read_text()


@pytest.fixture
def project(tmp_path):
    runs = seeds([90, 92], method="mine") + seeds([70, 72], method="mine", dataset="scans")
    runs += seeds([50, 52], method="mine", overrides={"lr": 0.1}) + seeds([10, 12], method="mine", split="val")
    save(tmp_path / "results", runs)
    return tmp_path


def test_rows_are_typed_in_published_or_measured(project):
    figures_file(project / "methods" / "no_code.toml", 88.25)
    text = written(
        project,
        '{ name = "Theirs", cite = "them2020", values = ["89.0 ± 0.1", ""] }',
        '{ name = "No code", method = "no-code", published = true }',
        '{ name = "Fast", method = "mine", settings = { lr = 0.1 } }',
        '{ name = "Mine", method = "mine", ours = true }',
    )
    assert text.splitlines()[2:] == [
        r"Our runs: Mean ± sd over 2 seeds.",
        "",
        "| Method | MN40 | Scans |",
        "| --- | --- | --- |",
        "| Theirs [@them2020] | 89.0 ± 0.1 | – |",
        "| No code | 88.25 | – |",
        "| Fast | 51.0 ± 1.4 | – |",
        "| Mine (ours) | 91.0 ± 1.4 | 71.0 ± 1.4 |",
    ]
    latex = (project / "main.tex").read_text()
    assert latex.count(r"\begin{tabular}") == 1 and r"\label{tab:main}" in latex and r"\cite{them2020}" in latex


def test_validation_scores_and_unnamed_changes_say_so(project):
    assert "On validation shapes." in written(
        project, '{ name = "A", method = "mine" }', start=START + 'split = "val"\n'
    )
    save(project / "results", [record(method="long", overrides={"epochs": 900})])
    assert "epochs=900" in written(project, '{ name = "A", method = "long" }')


def test_runs_that_are_not_comparable_are_warned_of_by_the_command(project):
    save(project / "results", [record(method="other", pretrain_data="other")])
    with pytest.warns(UserWarning, match="'MN40' differ in backbone"):
        written(project, '{ name = "A", method = "mine" }', '{ name = "B", method = "other" }')
    (app := typer.Typer()).command()(report.table)
    output = CliRunner().invoke(app, [str(project / "main.toml")]).stdout
    assert "differ in backbone" in output and f"Written: {project / 'main.tex'}" in output


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{ name = "A", method = "typo" }', "No score of typo fits row 'A'. The results have: mine; two"),
        ('{ name = "A", method = "two" }', "Several runs fit row 'A': paper, dgcnn"),
        ('{ name = "A", values = ["1"] }', "one entry for each column"),
        (r"{ name = 'A', values = [1, 2], cite = 'a}\input{b' }", r"main\.toml: rows\.0\.cite"),
        ('{ name = "A", methd = "mine" }', "methd"),
    ],
)
def test_a_faulty_row_is_named(project, row, message):
    save(project / "results", [record(method="two", backbone=name) for name in ("dgcnn", "pointnet")])
    with pytest.raises(HarnessError, match=message):
        written(project, row)


def test_a_row_never_joins_the_scores_of_two_backbones(project):
    save(project / "results", [record(method="two"), record(method="two", backbone="dgcnn", dataset="scans")])
    with pytest.raises(HarnessError, match="Several runs fit row 'A'"):
        written(project, '{ name = "A", method = "two" }')
    assert "| A | – | 90.0 |" in written(project, '{ name = "A", method = "two", backbone = "dgcnn" }')


def test_a_row_can_choose_its_precision(project):
    save(project / "results", [record(80, method="two"), record(70, method="two", precision="bfloat16")])
    assert "| A | 70.0 |" in written(project, '{ name = "A", method = "two", precision = "bfloat16" }')


@pytest.mark.parametrize("key", ["finetune.frozen", '"finetune.frozen"'])
def test_a_dotted_setting_needs_no_quotes(project, key):
    save(project / "results", seeds([80, 82], method="mine", protocol="finetune", overrides={"finetune.frozen": 0.5}))
    start = START.replace('dataset = "scans"', 'dataset = "modelnet40", protocol = "finetune"')
    row = f'{{ name = "A", method = "mine", settings = {{ {key} = 0.5 }} }}'
    assert "| A | 91.0 ± 1.4 | 81.0 ± 1.4 |" in written(project, row, start=start)


def test_a_row_never_joins_the_scores_of_two_pretrainings(project):
    runs = [
        record(method="two", dataset=name, settings={"method": {"lr": len(name)}}) for name in ("modelnet40", "scans")
    ]
    save(project / "results", runs)
    with pytest.raises(HarnessError, match="Several runs fit row 'A'"):
        written(project, '{ name = "A", method = "two" }')


def test_it_replaces_its_own_files_and_no_others(project):
    assert "| 1" in written(project, '{ name = "A", values = [1, 2] }')
    assert "| 3" in written(project, '{ name = "A", values = [3, 4] }')
    (project / "main.tex").write_text("my paper")
    with pytest.raises(HarnessError, match=r"main\.tex is in the way"):
        written(project, '{ name = "A", values = [5, 6] }')
    assert (project / "main.tex").read_text() == "my paper"


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(HarnessError, match=r"Cannot read .*absent\.toml"):
        table(tmp_path / "absent.toml")
