"""The table for a user's paper, laid out by a TOML file."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.errors import HarnessError
from harness.files import write_atomically
from harness.plugins.published import reading
from harness.report.aggregates import Aggregate, aggregates_of
from harness.report.document import read_report
from harness.report.loading import published
from harness.report.outputs import latex, markdown
from harness.report.papers import ColumnSpec, OwnRow, OwnTable
from harness.report.tables.model import Cell, Table, annotated, filled
from harness.report.tables.printed import quoted_row
from harness.report.tables.scores import Counts, Placed, cautions, estimate, spread_caption, unusual_count, usual_counts
from harness.report.variants import assignments
from harness.report.words import listed, some_of

WRITTEN_BY = "Written by `python -m harness table`, which will replace this file."


def _score(spec: OwnTable, row: OwnRow, column: ColumnSpec, scores: Sequence[Aggregate]) -> Aggregate | None:
    """The one that fits, with the fewest changed settings beyond those that the row names."""

    def fits(each: Aggregate) -> bool:
        job, tags = each.group.job, {tag for record in each.group.records for tag in record.job.tags}
        named = [(row.backbone, job.backbone), (row.pretrain_data, job.pretrain_data), (spec.preset, job.preset)]
        # A protocol's setting applies only to that protocol's columns, and may be a default.
        held = {f"{job.protocol}.{key}": value for key, value in job.settings.get("protocol", {}).items()}
        held |= (
            {f"backbone.{k}": v for k, v in job.settings["backbone"].items()}
            | job.settings.get("method", {})
            | job.overrides
        )
        wanted = {key: v for key, v in row.settings.items() if key.rpartition(".")[0] in ("", "backbone", job.protocol)}
        is_named = (
            all(name in ("", own) for name, own in named)
            and row.tag in ("", *tags)
            and row.like in ("", job.control_of)
        )
        return is_named and job.split == spec.split and wanted.items() <= held.items()

    found = [e for e in scores if e.group.job.method == row.method and column.fits(*e.subject[1:]) and fits(e)]
    plainness = {e: (e.group.job.control_of != row.like, len(e.group.job.overrides), e.position) for e in found}
    found = [each for each in found if plainness[each] == min(plainness.values())]
    if len(found) > 1 or len({each.group.scope for each in plainness}) > 1:
        runs = (listed(e.group.job.preset, e.group.job.backbone, *e.group.variant, e.setting) for e in plainness)
        raise HarnessError(
            f"Several runs fit row {row.name!r} in column {column.heading!r}: {some_of(runs, '; ')}. Choose one by the "
            "table's preset, the column's setting, or the row's backbone, pretrain_data, like, tag or settings."
        )
    return found[0] if found else None


def _cell(each: Aggregate | None, row: OwnRow, usual: Counts) -> Cell:
    """Its notes are those that qualify a number: another n, changes that the row does not name, and cautions."""
    if not each:
        return Cell()
    unnamed = [text for key, text in assignments(each.group.job.overrides).items() if key not in row.settings]
    return Cell(estimate(each), notes=tuple(filter(None, (unusual_count(each, usual), *unnamed, *cautions(each)))))


def _table(spec: OwnTable, folders: Sequence[Path]) -> Table:
    measured = {at: row for at, row in enumerate(spec.rows) if row.method and not row.published}
    scores = list(aggregates_of(read_report(folders).own.groups)) if measured else []
    found = {at: [_score(spec, row, column, scores) for column in spec.columns] for at, row in measured.items()}
    ours = [Placed(each, (), each.column) for own in found.values() for each in own if each]
    usual, rows = usual_counts(ours), []
    for at, row in enumerate(spec.rows):
        made = quoted_row(spec, row, published(row.method, folders[0]))
        if at in found:
            made.published, made.lines[0].cells = False, [_cell(each, row, usual) for each in found[at]]
        if row.method and not filled(made.lines):
            own = [listed(*e.subject, e.group.job.split) for e in scores if e.group.job.method == row.method]
            known = some_of(own or (each.group.job.method for each in scores), "; ") or "none"
            raise HarnessError(f"No score of {row.method} fits row {row.name!r}. The results have: {known}.")
        rows.append(replace(made, labels=(row.name + " (ours)" * row.ours,), cite=row.cite))
    for column, entries in zip(spec.columns, zip(*found.values(), strict=True), strict=False):
        if len({each.group.conditions for each in entries if each}) > 1:
            warnings.warn(f"The runs under {column.heading!r} differ in backbone, recipe, code or data.", stacklevel=3)
    best = listed(*(column.heading for column in spec.columns if column.selection == "best" and ours))
    sentences = [
        spec.caption,
        f"Our runs: {spread_caption(ours)}" if ours else "",
        best and f"The best epoch or round on the scored shapes: {best}.",
        "On validation shapes." * (spec.split == "val"),
        "A demonstration, not comparable with any paper." * any(each.score.group.scope.demo for each in ours),
    ]
    headings = [(column.heading,) for column in spec.columns]
    return annotated(Table("", " ".join(filter(None, sentences)), ("Method",), headings, rows))


def table(file: str | os.PathLike[str]) -> list[Path]:
    """Writes the table that a TOML file lays out beside that file, as LaTeX and as Markdown. Returns their paths."""
    path = Path(file).expanduser()
    with reading(path) as content:
        spec = OwnTable.model_validate(content)
    folders = [spec.results] if isinstance(spec.results, str) else spec.results
    made = _table(spec, [path.parent / Path(folder).expanduser() for folder in folders])
    texts = {
        path.with_suffix(".tex"): f"% {WRITTEN_BY}\n{latex.plain_table(made, spec.label)}\n",
        path.with_suffix(".md"): f"<!-- {WRITTEN_BY} -->\n\n{markdown.render_table(made)}\n",
    }
    for target in texts:
        if os.path.lexists(target) and not (target.is_file() and WRITTEN_BY.encode() in target.read_bytes()[:100]):
            raise HarnessError(f"{target} is in the way, and `table` did not write it. Move it, or rename {path}.")
    for target, text in texts.items():
        write_atomically(target, text.encode())
    return list(texts)
