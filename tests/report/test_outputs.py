import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from harness.errors import HarnessError
from harness.files import render_csv
from harness.report.api import scores, write_report
from harness.report.outputs.markdown import escape
from tests.report.made_up import every_protocol, record, save, seeds
from tests.report.reading import markdown, plain_texts, printed

PROTOCOLS = ("linear-probe", "finetune", "few-shot", "label-fraction", "part-seg", "timing")


def widest(text):
    return max(map(cell_len, text.splitlines()))


@pytest.mark.parametrize(("preset", "most_lines"), [("demo", 130), ("paper", 190)])
def test_three_methods_give_one_compact_table_per_protocol(tmp_path, preset, most_lines):
    for method, backbone in [("point-jepa", "transformer"), ("point-jem", "dgcnn"), ("untrained", "dgcnn")]:
        save(tmp_path, every_protocol(preset=preset, method=method, backbone=backbone))
    output = printed(tmp_path)
    assert all(f"\n{protocol}: " in output for protocol in PROTOCOLS)
    assert len(re.findall("^─", output.partition("\nfew-shot: ")[2], re.MULTILINE)) == len(PROTOCOLS)
    assert widest(output) <= 100
    assert len(output.splitlines()) <= most_lines
    assert ("93.7 ± 0.2" in output) == (preset == "paper")
    assert re.search(r"1% +5% +10% +20%", output)
    assert "voting: 3 voting seeds" in output


def test_files_hold_every_score_and_the_terminal_no_breakdown(tmp_path):
    assert "airplane" not in printed(save(tmp_path, every_protocol()))
    frame, cells = scores(tmp_path), plain_texts(markdown(tmp_path))
    assert "airplane" in cells
    starts = {cell.partition(" (")[0].partition(" [")[0] for cell in cells}
    for row in frame.query("unit != 's'").itertuples():
        assert (f"{row.mean:.1f} ± {row.std:.1f}" if row.n > 1 else f"{row.mean:.1f}") in starts
    written = pd.read_csv(tmp_path / "report" / "scores.csv")
    assert list(written) == list(frame)
    assert written["mean"].tolist() == pytest.approx(frame["mean"].tolist())


def test_times_come_with_their_hardware(tmp_path):
    times = {("measured", "pretrain_seconds", "last"): 136969}
    for name in ("H100", "Laptop"):
        save(tmp_path, [record(times, protocol="timing", dataset="shapenet55", hardware=name, group=name)])
    for output in (printed(tmp_path), markdown(tmp_path)):
        assert re.search(r"H100.*\n.*38\.0 h", output)
        assert re.search(r"Laptop.*\n.*38\.0 h", output)
        assert re.search(r"7\.5 h.*other hardware \(paper: RTX A5500\\?\)", output, re.DOTALL)


def test_a_new_protocol_gets_a_table(tmp_path):
    values = {(f"noise-{level}", "chamfer_mm", "last"): level / 1000 for level in range(1, 21)}
    output = printed(save(tmp_path, [record(values, protocol="denoise", dataset="mine")]))
    assert "denoise: mine, chamfer mm" in output
    assert re.findall(r"0\.0\d+", output.partition("last: ")[0].partition("denoise: ")[2]) == [
        f"{value:g}" for value in values.values()
    ]
    assert widest(output) <= 100


def test_failures_show_in_cells_and_in_a_list(tmp_path):
    save(tmp_path, [*seeds([90] * 7, planned_seeds=10), record(seed=7, planned_seeds=10, error="out of memory")])
    save(tmp_path, [record(method="mine", error="bad shape"), record(protocol=None, error="NaN loss")])
    assert not re.search(r"mine.*failed", printed(tmp_path)) and "seed 0: bad shape" in markdown(tmp_path)
    for output in (printed(tmp_path, options=["--all"]), markdown(tmp_path)):
        assert "7/10 seeds" in output
        assert re.search(r"mine.*failed", output)
        assert "seed 7: out of memory" in output
        assert re.search("pretraining.*NaN loss", output)


def test_a_failure_names_the_run_that_failed(tmp_path):
    failed = [record(error="NaN", overrides={"lr": lr}, split="val", pretrain_seed=1) for lr in (1, 2)]
    output = " ".join(printed(save(tmp_path, [record(), *failed])).split())
    assert all(f"modelnet40, lr={lr}, on validation, pretraining 1, seed 0: NaN" in output for lr in (1, 2))


def test_pretraining_runs_are_named_with_their_missing_jobs(tmp_path):
    output = printed(save(tmp_path, [*seeds([90, 92]), *seeds([93], planned_seeds=2, pretrain_seed=1)]))
    assert "over 2 pretraining runs" in output
    assert "only 3 of 4 jobs finished" in output


def test_differences_become_numbered_notes(tmp_path):
    save(tmp_path, [record(method="a", differences=["small", "own folds"]), record(method="b", differences=["small"])])
    output = printed(tmp_path)
    assert "a [a]" in output
    assert "[a] own folds" in output
    assert "All rows: small" in output


def test_a_long_table_is_cut_short_on_the_terminal_only(tmp_path):
    output = printed(save(tmp_path, [record(method="mine", overrides={"k": k}) for k in range(30)]))
    assert "6 more rows" in output
    assert (
        markdown(tmp_path).partition("### In the papers")[0].partition("### Leaderboards")[2].count(" | 90.0 |") == 30
    )


@pytest.mark.parametrize("name", ["_a_&amp;", "<b>x</b>", "a|b\\|c", "[red]x[/red](y)", "=SUM(A1)", ":smile:*x*"])
def test_names_stay_text(tmp_path, name):
    job = {"method": name, "dataset": name, "protocol": name, "differences": [name]}
    save(tmp_path, [record({(name, "accuracy", "last"): 90}, **job), record(seed=1, error=name, **job)])
    assert f"\n{name}  " in printed(tmp_path)
    assert name in plain_texts(markdown(tmp_path))
    [row] = csv.DictReader(io.StringIO((tmp_path / "report" / "scores.csv").read_text(encoding="utf-8")))
    assert {row["method"], row["setting"], row["differences"]} == {f"'{name}" if name[0] == "=" else name}


@given(st.text("a1 _*&<>|[]()\\`~#!=-+.;$", min_size=1).map(str.strip).filter(bool))
def test_escaped_text_reads_back_the_same(text):
    escaped = escape(text)
    assert plain_texts(f"## {escaped}\n\n| {escaped} |\n|---|\n\n- {escaped}") == [text] * 3


def test_long_wide_and_control_characters_keep_to_the_width(tmp_path):
    name = "点" * 80 + "\x1b[2J\n" + "x" * 150
    values = {(setting, "accuracy", "last"): 90 for setting in (name, "b")}
    output = printed(save(tmp_path, [record(values, method=name, dataset=name, differences=[name])]))
    assert widest(output) <= 100
    assert "\x1b" not in output


def test_reference_results_are_shown_apart(tmp_path):
    save(tmp_path / "reference", [record(77.7)])
    assert re.search(r"77\.7.*python -m harness run", printed(tmp_path).replace("\n", " "))
    save(tmp_path, [record(66.6)])
    output = printed(tmp_path)
    assert re.search(r"reference results.*report\.html.*66\.6", output, re.DOTALL) and "77.7" not in output
    assert re.search(r"66\.6.*# Reference.*77\.7", markdown(tmp_path), re.DOTALL)


def test_merged_folders_are_reported_under_the_first(tmp_path):
    first, second = save(tmp_path / "a", [record(90)]), save(tmp_path / "b", [record(92, seed=1)])
    (second / "records" / "bad.json").write_text("{")
    output = printed(first, second)
    assert "91.0 ± 1.4" in output
    assert "Skipped records" in output
    assert "bad.json is damaged" in markdown(first)
    assert not (second / "report").exists()


@pytest.mark.parametrize("records", [[], [record({}, protocol=None)]])
def test_without_results_it_says_what_to_run(tmp_path, monkeypatch, records):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "results", records)
    with pytest.raises(HarnessError, match="python -m harness run"):
        printed()
    assert not (tmp_path / "results" / "report").exists()


def test_an_unwritable_report_folder_is_explained(tmp_path):
    (save(tmp_path, [record()]) / "report").touch()
    with pytest.raises(HarnessError, match="Cannot write"):
        write_report(tmp_path, figures=False)


def test_figures_are_written_linked_and_kept_apart_and_stale_ones_removed(tmp_path, drawn):
    save(tmp_path / "reference", [record(method="theirs")])
    write_report(tmp_path)
    assert "(figures/reference/theirs.png)" in markdown(tmp_path)
    old = record(method="old")
    printed(save(tmp_path, [record(method="mine"), old]), figures=True)
    (tmp_path / "records" / f"{old.job.id}.json").unlink()
    (tmp_path / "report" / "figures" / "notes.txt").touch()
    names = [path.name for path in write_report(tmp_path)]
    assert names == ["report.html", "report.md", "tables.tex", "scores.csv", "figures"]
    files = {path.relative_to(tmp_path / "report").as_posix() for path in (tmp_path / "report").rglob("*.p??")}
    assert files == {"figures/mine.pdf", "figures/mine.png"}
    assert set(re.findall(r"\]\((.*?)\)", markdown(tmp_path))) == files
    assert (tmp_path / "report" / "figures" / "notes.txt").exists()


def test_no_figures_draws_none(tmp_path, drawn):
    printed(save(tmp_path, [record()]))
    assert not (tmp_path / "report" / "figures").exists()


@given(st.text("a1 =+-@\t\r\n,\"'_&<", min_size=1))
def test_no_name_becomes_a_formula(name):
    [row] = csv.DictReader(io.StringIO(render_csv(pd.DataFrame({"method": [name], "gap": [-1.0]})), newline=""))
    assert row["method"] in (name, f"'{name}")
    assert not row["method"].lstrip().startswith(("=", "+", "-", "@"))
    assert row["gap"] == "-1.0"


def test_published_times_sort_by_their_seconds_as_ours_do(tmp_path):
    write_report(save(tmp_path, every_protocol(n=1)), figures=False)
    assert re.search(r'data-order="27000.0">\s*7.5 h', (tmp_path / "report/report.html").read_text())
