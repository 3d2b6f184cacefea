"""The tables as a LaTeX document for pdflatex. Each `table` can be copied out, given the preamble's lines."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache

from harness.report.document import LEGEND, Report
from harness.report.tables.model import Markup, Row, Table
from harness.report.words import one_line, unique

MOST_COLUMNS = 8
MOST_LINES = 44  # of a table and its notes, which leaves a page room for the caption and two headings
_CHARACTERS_IN_A_NOTE_LINE = 120

PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[T1]{fontenc}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{lmodern,float}
\usepackage[font=small,labelfont=bf,position=top,skip=6pt]{caption}
% A table that is copied into a paper needs these three lines.
\usepackage{booktabs,graphicx,xcolor,colortbl}
\newcommand{\fitwidth}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\newcommand{\ours}{\rowcolor{black!8}}

\setlength{\parindent}{0pt}
\raggedbottom
\begin{document}"""

_COMMANDS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be its arguments
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\textasciigrave{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "−": "$-$",
    "→": r"$\to$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "…": r"\dots{}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "‘": "`",
    "’": "'",
    "“": "{``}",
    "”": "{''}",
    **{character: rf"{{\fontencoding{{T1}}\selectfont {character}}}" for character in "«»ÐðÞþĄąĐđĘęĮįŊŋŲų"},
}
# A break goes inside a long word, and between two characters that would join in a ligature.
_BREAKS = re.compile(r"([-,'])(?=\1)|(?<=\S{30})\S(?=\S)")
_NOT_IN_T1 = "ĦħĸĿŀŉŦŧſ"
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


@cache
def _character(character: str) -> str:
    """A character in LaTeX. One that pdflatex has no glyph for becomes its code point, so that names still differ."""
    if character in _COMMANDS:
        return _COMMANDS[character]
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.capitalize() if character.isupper() else name.lower()}$"
    return character if character < "\u017f" and character not in _NOT_IN_T1 else f"{{[U+{ord(character):04X}]}}"


@lru_cache(maxsize=4096)
def escape(text: str) -> str:
    text = unicodedata.normalize("NFC", one_line(text))
    return r"\hspace{0pt}".join("".join(map(_character, piece)) for piece in _BREAKS.sub("\\g<0>\n", text).split("\n"))


STYLE = Markup(
    escape,
    r"\textsuperscript{{{}}}",
    r"{{\boldmath\bfseries {}}}",
    r"{{\scriptsize {}}}",
    r"\textsc{{{}}}",
    r"~\cite{{{}}}",
    r"Ours: {}",
)


def render_latex(report: Report) -> str:
    blocks = [PREAMBLE]
    for part in report.parts:
        if not part.sections:
            blocks.append(escape(report.no_scores))
        blocks += [escape(part.left_out)] * bool(part.left_out)
        for section in part.sections:
            blocks.append(rf"\section*{{{escape(f'{part.title}. {section.title}')}}}")
            for chapter in section.chapters:
                heading = rf"\subsection*{{{escape(chapter.title)}}}"  # inside the table, to stay on its page
                for piece in (piece for table in chapter.tables for piece in _pieces(table)):
                    blocks.append(_table(piece, heading))
                    heading = ""
    blocks.append(r"\section*{Reading the tables}")
    blocks += [rf"\textbf{{{term}}}: {escape(meaning)}" for term, meaning in LEGEND.items()]
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _pieces(table: Table) -> Iterator[Table]:
    """A table cut between columns and between rows, into pieces that each fit a page."""
    count = len(table.columns)
    step = math.ceil(count / math.ceil(count / MOST_COLUMNS))
    title = table.title
    for start in range(0, count, step):
        part = table if step == count else table.with_columns(range(count)[start : start + step])
        for rows in _pages(part):
            yield replace(part, title=title, rows=rows)
            title = f"{table.title} (continued)"


def _pages(table: Table) -> Iterator[list[Row]]:
    def height(notes: list[str]) -> int:
        return sum(1 + len(note) // _CHARACTERS_IN_A_NOTE_LINE for note in notes)

    rows: list[Row] = []
    lines, notes = 0.0, list(table.remarks)
    for row in table.rows:
        own = row.all_notes()
        needed = len(row.lines) + 0.3 + 1.5 * (not rows or row.block != rows[-1].block)
        if rows and lines + needed + height(unique([*notes, *own])) > MOST_LINES:
            yield rows
            rows, lines, notes = [], 0, list(table.remarks)
        rows.append(row)
        lines, notes = lines + needed, unique([*notes, *own])
    if rows:
        yield rows


def _body(table: Table, width: int) -> Iterator[str]:
    previous = 0  # the lines of the row above
    for row, block, lines in table.written(STYLE):
        if block:
            yield from [r"\midrule"] * bool(previous) + [rf"\multicolumn{{{width}}}{{l}}{{\textit{{{block}}}}} \\"]
        elif previous > 1 and not table.quotes_others:
            yield r"\addlinespace[2pt]"
        yield from (r"\ours " * (table.quotes_others and not row.published) + " & ".join(own) + r" \\" for own in lines)
        previous = len(lines)


def _tabular(table: Table) -> str:
    labels = [*map(escape, table.label_headings), *[""] * table.names_lines]
    levels = list(zip(*table.columns, strict=True))
    headings = [[*[""] * len(labels), *map(escape, level)] for level in levels]
    headings[-1][: len(labels)] = labels
    start = rf"\begin{{tabular}}{{{'l' * len(labels)}{'c' * len(table.columns)}}}"
    body = _body(table, len(labels) + len(table.columns))
    lines = [start, r"\toprule", *(" & ".join(each) + r" \\" for each in headings), r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _float(table: Table, start: str, caption: str, tabular: str) -> str:
    notes = [*map(escape, table.remarks), *(rf"\textsuperscript{{{m}}}\,{escape(n)}" for m, n in table.footnotes())]
    below = [r"\par\smallskip{\footnotesize\raggedright " + "\\par\n".join(notes) + r"\par}"] * bool(notes)
    return "\n".join([rf"\begin{{table}}{start}", r"\centering\small", caption, tabular, *below, r"\end{table}"])


def _table(table: Table, heading: str) -> str:
    caption = rf"\caption[]{{\textbf{{{escape(table.title)}.}} {escape(table.caption)}}}"
    return _float(table, f"[H]\n{heading}".strip(), caption, rf"\fitwidth{{{_tabular(table)}}}")


def plain_table(table: Table, label: str) -> str:
    """A table for any document that loads booktabs."""
    return _float(table, "[t]", rf"\caption{{{escape(table.caption)}}}\label{{{label}}}", _tabular(table))
