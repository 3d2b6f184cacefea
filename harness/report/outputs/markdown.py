"""The report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote

from harness.report.document import LEGEND, Report, Section
from harness.report.tables.model import Markup, Table
from harness.report.words import joined, one_line

# An underscore inside a word is never emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|^[-+](?!\d)|^=|(?<=\d)[.)](?= |$)")


@lru_cache(maxsize=4096)
def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text).strip())


STYLE = Markup(escape, marks=r" \[{}\]", bold="**{}**", cite=" [@{}]", ours="▶ ours: {}")


def render_markdown(report: Report) -> str:
    blocks = []
    for part in report.parts:
        blocks += [f"# {part.title}", escape("" if part.sections else report.no_scores), escape(part.left_out)]
        blocks += [block for section in part.sections for block in _section(section)]
        blocks += ["## Figures"] * bool(part.pictures)
        for stem, drawn in part.pictures.items():
            title, link = escape(drawn.title), quote(stem)
            blocks += [f"### {title}", f"![{title}]({link}.png)", f"{escape(drawn.caption)} ([PDF]({link}.pdf))"]
    legend = [f"{term}: {meaning}" for term, meaning in LEGEND.items()]
    lists = report.problems | {"Reading the tables": legend, "How the published figures were chosen": report.sources}
    blocks += [f"# {title}\n\n{_bullets(entries)}" for title, entries in lists.items() if entries]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _bullets(entries: Iterable[str]) -> str:
    return "\n".join(f"- {escape(entry)}" for entry in entries)


def _section(section: Section) -> Iterator[str]:
    yield f"## {escape(section.title)}"
    for index, chapter in enumerate(section.chapters):
        yield f"### {chapter.title}"
        yield from (f"#### {escape(table.title)}\n\n{render_table(table)}" for table in chapter.tables)
        for question, findings in () if index else section.answers.items():
            yield from (f"### {question}", _bullets(f"{subject}: {answer}" for subject, answer in findings))


def render_table(table: Table) -> str:
    headings = [*table.label_headings, *["reading"] * table.names_lines, *(joined(*parts) for parts in table.columns)]
    lines = [[escape(heading) for heading in headings], ["---"] * len(headings)]
    for _, block, own in table.written(STYLE):
        lines += [[f"*{block}*", *[""] * (len(headings) - 1)]] * bool(block) + own
    notes = _bullets([*table.remarks, *(f"[{mark}] {note}" for mark, note in table.footnotes())])
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join(filter(None, [escape(table.caption), grid, notes]))
