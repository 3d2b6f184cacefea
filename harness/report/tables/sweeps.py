"""The tables of ablations and grids."""

from collections import defaultdict
from collections.abc import Iterable

from harness.report.aggregates import Aggregate, Column, Group
from harness.report.statistics.ranking import Ranking
from harness.report.sweeps import Grid, Study, varied
from harness.report.tables import cells
from harness.report.tables.leaderboards import score_lines
from harness.report.tables.model import Cell, Line, Row, Table, annotated, filled, lift
from harness.report.variants import assignments, differing
from harness.report.words import listed, natural_order
from harness.runs.overrides import spelt
from harness.runs.records import Job


def _caption(usual: cells.Counts, rankings: Iterable[Ranking], baseline: str) -> str:
    rankings = list(rankings)
    change = f"Changes are from {baseline}." if any(ranking.baseline for ranking in rankings) else ""
    tests = cells.tests_caption(each for ranking in rankings for each in ranking.comparisons.values())
    return " ".join(filter(None, [cells.spread_caption(usual), change, tests]))


def study_table(study: Study) -> Table:
    """The lines of the other tables are columns here, as the papers give each setting one row."""
    ablation, ranking, keys = study.ablation, study.ranking, varied(study.ablation)
    usual, first = cells.usual_counts(ranking.entries), ranking.entries[0]
    stated = [text for each in ranking.entries for key, text in _changes(each.group).items() if key in keys]
    by_reading = score_lines(
        study.entries, [ranking] * len(study.entries), usual, study.checks, [*stated, *study.context], "change"
    )
    if study.checks:  # also for the rows that were not run
        printed = [Cell() if row.mean is None else Cell(f"{row.mean:.1f}") for row in ablation.rows]
        by_reading = [Line(line.name, printed) if line.name == "paper" else line for line in by_reading]
    ran = [index for index, entry in enumerate(study.entries) if entry]
    shared = [note for line in by_reading for note in lift([line.cells[index] for index in ran])]
    rows = []
    for index, (row, entry) in enumerate(zip(ablation.rows, study.entries, strict=True)):
        score, *others = (line.cells[index] for line in by_reading)
        label = f"{row.label} (default)" if entry and entry is ranking.baseline else row.label
        rows.append(Row((label,), [Line("", [score if entry else Cell("no score"), *others])], notes=tuple(shared)))

    job = first.group.job
    subject = listed(job.method, job.backbone, *study.context, job.protocol, job.dataset, first.setting, first.metric)
    source = next((f" Published rows: {check.figure.source}." for check in study.checks.values()), "")
    caption = f"{subject}. {_caption(usual, [ranking], 'the default')}{source}"
    remarks = [ablation.note] if study.checks and ablation.note else []
    columns = [(line.name,) for line in by_reading]
    return annotated(Table(f"{ablation.name}: {ablation.title}", caption, ("setting",), columns, rows, remarks))


def _changes(group: Group) -> dict[str, str]:
    return assignments(group.job.overrides)


def _value(job: Job, key: str) -> str:
    """Of a `--set` key, whether or not this job changed it."""
    owner, _, name = key.rpartition(".")
    settings = job.settings.get("protocol" if owner == job.protocol else owner or "method", {})
    return spelt(job.overrides.get(key, settings.get(name, "default")))


def grid_table(grid: Grid) -> Table:
    changes = {group: _changes(group) for group in grid.groups}
    keys = sorted(differing(changes.values()))
    ranking_of = {each: ranking for _, ranking in grid.rankings for each in ranking.entries}
    columns, usual = cells.ordered_columns(ranking_of), cells.usual_counts(ranking_of)
    by_labels: dict[tuple[str, ...], dict[Column, Aggregate]] = defaultdict(dict)
    for each in ranking_of:
        group = each.group
        rest = listed(*(part for part in group.variant if part not in changes[group].values()))
        by_labels[*(_value(group.job, key) for key in keys), rest][each.column] = each
    width = len(keys) + any(labels[-1] for labels in by_labels)
    rows = []
    for labels in sorted(by_labels, key=lambda labels: [natural_order(label) for label in labels]):
        entries = [by_labels[labels].get(column) for column in columns]
        group = next(iter(by_labels[labels].values())).group
        stated = [text for key, text in changes[group].items() if key in keys]
        rankings = [ranking_of[each] if each else None for each in entries]
        lines = score_lines(entries, rankings, usual, {}, stated, "change")
        *leading, final = labels[:width]
        rows.append(Row((*leading, f"{final} (base)".strip() if group in grid.base else final), filled(lines)))
    job = grid.groups[0].job
    title, headings = cells.headings(job.protocol or "", columns)
    caption = _caption(usual, (ranking for _, ranking in grid.rankings), "the base")
    title = f"Variants of {job.method} on {job.backbone}, {title}"
    return annotated(Table(title, caption, (*keys, "variant")[:width], headings, rows))
