"""The tables as a LaTeX document for pdflatex. Each `table` can be copied out, given the preamble's lines."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache

from harness.report.document import LEGEND, Report
from harness.report.tables.model import ABSENT, Cell, Notes, Row, Table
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
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "…": r"\dots{}",
    "→": r"$\to$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "‘": "`",
    "’": "'",
    "“": "{``}",
    "”": "{''}",
}
# A break goes inside a long word, and between two characters that would join in a ligature.
_BREAKS = re.compile(r"([-,'])(?=\1)|(?<=\S{30})\S(?=\S)")
_NOT_IN_T1 = "ĦħĸĿŀŉŦŧſ"
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


@cache
def _character(character: str) -> str:
    """One that pdflatex has no glyph for is written as its code point, so that names still differ."""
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
    """Cut between columns and between rows, so that each fits a page."""
    count = len(table.columns)
    step = math.ceil(count / math.ceil(count / MOST_COLUMNS))
    title = table.title
    for start in range(0, count, step):
        part = table if step == count else table.with_columns(slice(start, start + step))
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


def _marked(table: Table, text: str, notes: Notes) -> str:
    return rf"{text}\textsuperscript{{{table.marked(notes)}}}" if notes else text


def _cell(table: Table, cell: Cell) -> str:
    text = "--" if cell.text == ABSENT else escape(cell.text)
    text = rf"{{\boldmath\bfseries {text}}}" if cell.bold else text
    if cell.aside:
        text += rf" {{\scriptsize {escape(cell.aside)}}}"
    return _marked(table, rf"{text} \textsc{{{cell.verdict}}}" if cell.verdict else text, cell.notes)


def _body(table: Table, width: int) -> Iterator[str]:
    block, names_lines, among_others = "", table.names_lines, table.quotes_others
    for index, row in enumerate(table.rows):
        if row.block != block:
            yield from [r"\midrule"] * bool(index)
            yield rf"\multicolumn{{{width}}}{{l}}{{\textit{{{escape(block := row.block)}}}}} \\"
        elif index and len(table.rows[index - 1].lines) > 1 and not among_others:
            yield r"\addlinespace[2pt]"
        is_ours = among_others and not row.published
        first, *others = map(escape, row.labels)
        labels = [_marked(table, f"Ours: {first}" if is_ours else first, row.notes), *others]
        for line in row.lines:
            name = _marked(table, rf"{{\scriptsize {line.name}}}" if line.name else "", line.notes)
            entries = [*labels, *[name] * names_lines, *(_cell(table, cell) for cell in line.cells)]
            yield r"\ours " * is_ours + " & ".join(entries) + r" \\"
            labels = [""] * len(labels)


def _table(table: Table, heading: str) -> str:
    labels = [*map(escape, table.label_headings), *[""] * table.names_lines]
    depth = len(table.columns[0])
    headings = [
        " & ".join(
            [*(labels if level == depth - 1 else [""] * len(labels)), *(escape(c[level]) for c in table.columns)]
        )
        + r" \\"
        for level in range(depth)
    ]
    notes = [*map(escape, table.remarks), *(rf"\textsuperscript{{{m}}}\,{escape(n)}" for m, n in table.footnotes())]
    lines = [
        r"\begin{table}[H]",
        heading,
        r"\centering\small",
        rf"\caption[]{{\textbf{{{escape(table.title)}.}} {escape(table.caption)}}}",
        rf"\fitwidth{{\begin{{tabular}}{{{'l' * len(labels)}{'c' * len(table.columns)}}}",
        r"\toprule",
        *headings,
        r"\midrule",
        *_body(table, len(labels) + len(table.columns)),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip{\footnotesize\raggedright " + "\\par\n".join(notes) + r"\par}" if notes else "",
        r"\end{table}",
    ]
    return "\n".join(filter(None, lines))
