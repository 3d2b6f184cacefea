import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.differences import Difference
from harness.report.api import write_report
from harness.report.outputs.latex import PREAMBLE, escape
from harness.report.own_table import table
from tests.report.made_up import every_protocol, record, save, sweep

pytestmark = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)


def compiled(source):
    """The text of the PDF, in which nothing may run over the page's edge or lack a glyph."""
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", source.name]
    finished = subprocess.run(command, cwd=source.parent, capture_output=True, encoding="latin-1")
    assert finished.returncode == 0, finished.stdout[-2000:]
    log = source.with_suffix(".log").read_text(encoding="latin-1")
    assert not re.findall("^(?:Overfull|Missing character|LaTeX Warning: Float).*", log, re.MULTILINE)
    command = ["pdftotext", "-raw", source.with_suffix(".pdf"), "-"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def test_a_large_report_compiles_within_its_pages(tmp_path):
    name = "[Ünï_β&点]*"
    save(tmp_path, every_protocol() + sweep("jem-loss"))
    for index in range(16):
        job = {"method": f"{name}{index}", "differences": [f"note {index} " + "long " * 30]}
        save(tmp_path, [each for each in every_protocol(**job) if each.job.protocol == "few-shot"])
    save(tmp_path, [record({(f"level-{level}", "accuracy", "last"): 50 for level in range(20)}, protocol="wide")])
    save(tmp_path, [record(method="x" * 100, protocol="long", differences=["f=" + "y" * 200])])
    write_report(tmp_path, figures=False)
    text = compiled(tmp_path / "report" / "tables.tex")
    assert "Ours:[Ünï_β&[U+70B9]]*15" in text.replace(" ", "")
    assert all(part in text for part in ("Point-M2AE", "(continued)", "level-19", "JED + JEO", "note 15"))


@settings(max_examples=3, deadline=None)
@given(st.lists(st.text('a1_&%$#{}[]<>|\\^~*=-,!?`"', min_size=1, max_size=20), min_size=40, max_size=40))
def test_names_read_back_the_same(tmp_path_factory, names):
    source = tmp_path_factory.mktemp("latex") / "names.tex"
    rows = "".join(f"{escape(name)} \\\\\n" for name in names)
    source.write_text(f"{PREAMBLE}\\pagestyle{{empty}}\\begin{{tabular}}{{l}}\n{rows}\\end{{tabular}}\\end{{document}}")
    assert compiled(source).replace(" ", "").split() == names


BARE = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n%s\n\\end{document}"


@pytest.mark.parametrize(
    "document", [BARE, f"{PREAMBLE}\n%s\n\\end{{document}}".replace("% A", "%% A")], ids=["bare", "ours"]
)
def test_every_character_compiles(tmp_path, document):
    characters = [chr(code) for code in (*range(0x500), *range(0x2000, 0x2300), 0x1F600)]
    lines = ("".join(characters[start : start + 4]) for start in range(0, len(characters), 4))
    (tmp_path / "all.tex").write_text(document % "\n\n".join(map(escape, lines)), encoding="utf-8")
    assert "[U+1F600]" in compiled(tmp_path / "all.tex")


def test_a_users_table_compiles_with_booktabs_alone(tmp_path):
    save(tmp_path / "results", [record(91.0, method="mine", differences=[Difference("overlap", "3", "3% shared")])])
    (tmp_path / "main.toml").write_text("""
        label = "tab:main_1"
        caption = "R&D"
        columns = [{ heading = "Top_1 %", protocol = "linear-probe", dataset = "modelnet40" }]
        rows = [{ name = "[A]", cite = "a_2020", values = ["88.0"] }, { name = "Mine", method = "mine", ours = true }]
    """)
    table(tmp_path / "main.toml")
    body = r"\input{main}See \ref{tab:main_1}.\begin{thebibliography}{9}\bibitem{a_2020}A.\end{thebibliography}"
    (tmp_path / "paper.tex").write_text(BARE % body)
    compiled(tmp_path / "paper.tex")
    text = compiled(tmp_path / "paper.tex")
    assert all(part in text for part in ("R&D", "[A] [1] 88.0", "Mine (ours) 91.0", "3% shared", "See 1."))
