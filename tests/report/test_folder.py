"""`report` touches only the files that it wrote."""

import io

import pytest
from matplotlib.figure import Figure

from harness.errors import HarnessError
from harness.report.api import write_report
from tests.report.made_up import record, save


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def pdf(**metadata):
    Figure().savefig(file := io.BytesIO(), format="pdf", metadata=metadata)
    return file.getvalue()


@pytest.mark.parametrize("name", ["report.md", "scores.csv", "figures/point-jepa.png"])
def test_a_projects_own_file_is_named_and_nothing_is_written(tmp_path, drawn, monkeypatch, name):
    monkeypatch.chdir(save(tmp_path, [record()]))
    put(tmp_path / "report", {name: b"mine", "figures/teaser.pdf": b"mine"})
    before = contents(tmp_path)
    with pytest.raises(HarnessError, match=f"did not write.*: {name}. Move them"):
        write_report(".")
    assert contents(tmp_path) == before


def test_other_figures_stay_and_so_does_a_copy_or_an_edit_of_ours(tmp_path, drawn):
    folder, old = tmp_path / "report", record(method="old")
    put(folder, {"figures/teaser.pdf": b"mine", "figures/scores_mine_paper.pdf": pdf(CreationDate=None)})
    write_report(save(tmp_path, [record(), old]))
    put(folder, {"figures/copy.png": (folder / "figures/old.png").read_bytes(), "figures/old.pdf": b"edited"})
    (tmp_path / "records" / f"{old.job.id}.json").unlink()
    write_report(tmp_path, figures=False)
    write_report(tmp_path)
    kept = {"teaser.pdf", "scores_mine_paper.pdf", "copy.png", "old.pdf", "point-jepa.pdf", "point-jepa.png"}
    assert {path.name for path in (folder / "figures").iterdir()} == kept
    put(folder, {"report.md": (folder / "report.md").read_bytes() + b"My notes."})
    with pytest.raises(HarnessError, match=r"changed since: report\.md"):
        write_report(tmp_path)


def test_the_first_releases_files_are_replaced(tmp_path, drawn):
    theirs = {
        "report.html": b"<head>\n<title>pointssl-bench results</title>",
        "report.md": b"# Results\n\n# Reading the tables\n\n- last: The last epoch, or the mean voting round, in",
        "tables.tex": b"% A table that is copied into a paper needs these three lines.\n",
        "scores.csv": b"method,backbone,preset,dataset,protocol,setting,metric,selection,n,mean,std,paper_mean,paper_",
        "figures/scores_finetune_small.pdf": pdf(CreationDate=None),
        "figures/scores_finetune_small.png": b"its twin",
    }
    mine = {"figures/scores_mine_small.pdf": pdf(), "figures/teaser.png": b"mine"}
    put(tmp_path / "report", theirs | mine)
    write_report(save(tmp_path, [record()]), figures=False)
    write_report(tmp_path)
    left = set(contents(tmp_path / "report").values())
    assert left.isdisjoint(theirs.values()) and left.issuperset(mine.values())
