"""The report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote

from harness.report.document import LEGEND, Report, Section
from harness.report.tables.model import Cell, Notes, Table
from harness.report.words import listed, one_line

# An underscore inside a word is never emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|^[-+](?!\d)|^=|(?<=\d)[.)](?= |$)")


@lru_cache(maxsize=4096)
def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text).strip())


def render_markdown(report: Report) -> str:
    blocks = []
    for part in report.parts:
        blocks += [f"# {part.title}", *([] if part.sections else [escape(report.no_scores)])]
        blocks += [block for section in part.sections for block in _section(section)]
        blocks += [escape(part.left_out)] * bool(part.left_out) + ["## Figures"] * bool(part.pictures)
        for stem, drawn in part.pictures.items():
            title, link = escape(drawn.title), quote(stem)
            blocks += [f"### {title}", f"![{title}]({link}.png)", f"{escape(drawn.caption)} ([PDF]({link}.pdf))"]
    legend = [f"{term}: {meaning}" for term, meaning in LEGEND.items()]
    lists = report.problems | {"Reading the tables": legend, "How the published figures were chosen": report.sources()}
    blocks += [f"# {title}\n\n{_bullets(entries)}" for title, entries in lists.items() if entries]
    return "\n\n".join(blocks) + "\n"


def _bullets(entries: Iterable[str]) -> str:
    return "\n".join(f"- {escape(entry)}" for entry in entries)


def _section(section: Section) -> Iterator[str]:
    yield f"## {escape(section.title)}"
    for question, findings in section.answers.items():
        yield from (f"### {question}", _bullets(f"{subject}: {answer}" for subject, answer in findings))
    for chapter in section.chapters:
        yield f"### {chapter.title}"
        for table in chapter.tables:
            yield from (f"#### {escape(table.title)}", escape(table.caption), _grid(table))
            if notes := [*table.remarks, *(f"[{mark}] {note}" for mark, note in table.footnotes())]:
                yield _bullets(notes)


def _grid(table: Table) -> str:
    def marked(text: str, notes: Notes) -> str:
        return rf"{text} \[{table.marked(notes)}\]" if notes else text

    def shown(cell: Cell) -> str:
        text = f"**{escape(cell.text)}**" if cell.bold else escape(cell.text)
        return marked(" ".join(filter(None, [text, cell.aside, cell.verdict])), cell.notes)

    names_lines, ours = table.names_lines, "▶ ours: " if table.quotes_others else ""
    headings = [*table.label_headings, *["reading"] * names_lines, *(listed(*parts) for parts in table.columns)]
    lines, block = [[escape(heading) for heading in headings], ["---"] * len(headings)], ""
    for row in table.rows:
        if row.block != block:
            lines.append([f"*{escape(block := row.block)}*", *[""] * (len(headings) - 1)])
        first, *others = map(escape, row.labels)
        labels = [marked(first if row.published else ours + first, row.notes), *others]
        for line in row.lines:
            lines.append([*labels, *[marked(line.name, line.notes)] * names_lines, *map(shown, line.cells)])
            labels = [""] * len(labels)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
