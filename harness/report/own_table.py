"""The table for a user's paper, laid out by a TOML file."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.errors import HarnessError
from harness.files import write_atomically
from harness.plugins.published import reading
from harness.report.aggregates import Aggregate, Group, aggregates_of
from harness.report.document import read_report
from harness.report.loading import published
from harness.report.outputs import latex, markdown
from harness.report.papers import OwnRow, OwnTable
from harness.report.tables.model import Cell, Table, annotated, filled
from harness.report.tables.printed import quoted_row
from harness.report.tables.scores import Counts, Placed, cautions, estimate, spread_caption, unusual_count, usual_counts
from harness.report.variants import setting_labels
from harness.report.words import joined
from harness.words import name_a_few

WRITTEN_BY = "Written by `python -m harness table`, which will replace this file."


def _with_dotted_keys(spec: OwnTable, row: OwnRow) -> OwnRow:
    """The row with its settings under their `--set` keys. TOML reads an unquoted `backbone.width` as a nested table."""
    owners, settings = {"backbone", *(column.protocol for column in spec.columns)}, dict[str, object]()
    for key, value in row.settings.items():
        is_nested = key in owners and isinstance(value, dict)
        settings |= {f"{key}.{name}": own for name, own in value.items()} if is_nested else {key: value}
    return row.model_copy(update={"settings": settings})


def _is_run_of(spec: OwnTable, row: OwnRow, group: Group) -> bool:
    job = group.job
    asked = row.method, row.backbone, row.pretrain_data, row.like, row.precision, spec.preset, spec.split
    actual = job.method, job.backbone, job.pretrain_data, job.control_of, job.precision, job.preset, job.split
    is_named = all(name in ("", own) for name, own in zip(asked, actual, strict=True))
    prefixes = {"method": "", "backbone": "backbone.", "protocol": f"{job.protocol}."}
    held = {start + key: value for part, start in prefixes.items() for key, value in job.settings.get(part, {}).items()}
    others = {column.protocol for column in spec.columns} - {job.protocol}  # whose settings apply to their own columns
    wanted = {key: value for key, value in row.settings.items() if key.partition(".")[0] not in others}
    is_tagged = not row.tag or any(row.tag in record.job.tags for record in group.records)
    return is_named and is_tagged and wanted.items() <= (held | job.overrides).items()


def _origin(score: Aggregate) -> tuple[object, ...]:
    group = score.group
    return group.scope, group.job.backbone, group.job.control or group.pretraining_set


def _run_name(score: Aggregate) -> str:
    job = score.group.job
    return joined(job.preset, job.backbone, job.pretrain_data, *score.group.variant, score.setting)


def _scores(spec: OwnTable, row: OwnRow, groups: Sequence[Group]) -> list[Aggregate | None]:
    """For each column, the score that fits with the fewest changed settings. All must be of one pretraining."""

    def distance(score: Aggregate) -> tuple[int, ...]:
        return score.group.job.control_of != row.like, len(score.group.job.overrides), score.position

    own = list(aggregates_of(group for group in groups if _is_run_of(spec, row, group)))
    fitting = [
        sorted((each for each in own if column.fits(*each.subject[1:])), key=distance) for column in spec.columns
    ]
    is_tied = any(len(found) > 1 and distance(found[0]) == distance(found[1]) for found in fitting)
    pretrainings = {str(found[0].group.job.settings.get("method")) for found in fitting if found}
    if is_tied or len(pretrainings) > 1 or len({_origin(each) for found in fitting for each in found}) > 1:
        runs = name_a_few((_run_name(each) for found in fitting for each in found), separator="; ")
        raise HarnessError(
            f"Several runs fit row {row.name!r}: {runs}. Choose by the table's preset, a column's "
            "setting, or the row's backbone, pretrain_data, precision, like, tag or settings."
        )
    return [found[0] if found else None for found in fitting]


def _cell(each: Aggregate | None, row: OwnRow, usual: Counts) -> Cell:
    """A score's cell, with the notes that qualify it: another n, changes that the row does not name, and cautions."""
    if not each:
        return Cell()
    unnamed = [text for key, text in setting_labels(each.group.job.overrides).items() if key not in row.settings]
    return Cell(estimate(each), notes=tuple(filter(None, (unusual_count(each, usual), *unnamed, *cautions(each)))))


def _table(spec: OwnTable, folders: Sequence[Path]) -> Table:
    measured = {
        at: _with_dotted_keys(spec, row) for at, row in enumerate(spec.rows) if row.method and not row.published
    }
    groups = read_report(folders).own.groups if measured else []
    found = {at: _scores(spec, row, groups) for at, row in measured.items()}
    ours = [Placed(each, (), each.column) for own in found.values() for each in own if each]
    usual, rows = usual_counts(ours), []
    for at, row in enumerate(spec.rows):
        made = quoted_row(spec, row, published(row.method, folders[0]))
        if at in found:
            made.published, made.lines[0].cells = False, [_cell(each, measured[at], usual) for each in found[at]]
        if row.method and not filled(made.lines):
            scores = aggregates_of(group for group in groups if group.job.method == row.method)
            own = [joined(*each.subject, each.group.job.split) for each in scores]
            known = name_a_few(own or sorted(group.job.method for group in groups), separator="; ") or "none"
            raise HarnessError(
                f"No score of {row.method} fits row {row.name!r}. The results have: {known}. "
                "Scores of code that has since been edited are left out, until their `run` is repeated."
            )
        rows.append(replace(made, labels=(row.name + " (ours)" * row.ours,), cite=row.cite))
    for column, entries in zip(spec.columns, zip(*found.values(), strict=True), strict=False):
        origins = {_origin(each) for each in entries if each and not each.group.job.control}
        if len(origins) > 1 or len({each.group.conditions for each in entries if each}) > 1:
            warnings.warn(f"The runs under {column.heading!r} differ in backbone, recipe, code or data.", stacklevel=3)
    best = joined(*(column.heading for column in spec.columns if column.selection == "best" and ours))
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
