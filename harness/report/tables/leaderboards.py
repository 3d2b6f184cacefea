"""A protocol's tables: its leaderboard, the comparisons behind that, its other metrics and its costs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from harness.report.aggregates import Aggregate, Column, Group
from harness.report.analysis import Analysis
from harness.report.blocks import Block
from harness.report.statistics.ranking import Ranking, best_first
from harness.report.tables import cells
from harness.report.tables.model import Cell, Line, Row, Table, annotated, filled
from harness.report.verdicts import Check
from harness.report.words import listed, p_value, unique


def score_lines(
    entries: cells.Entries,
    ranked: Mapping[Aggregate, Ranking],
    usual: cells.Counts,
    checks: Mapping[Aggregate, Check],
    stated: Sequence[str],
    difference: str = "gain",
) -> list[Line]:
    """One run's lines. `difference` names the line of changes from the baselines."""
    selections = {each.selection for each in entries if each}

    def score(each: Aggregate) -> Cell:
        return cells.score_cell(each, stated, bold=each in ranked and each in ranked[each].leaders)

    def gain(each: Aggregate) -> Cell | None:
        return cells.difference_cell(ranked[each].gain(each), each.mean) if each in ranked else None

    others = [
        cells.line("best", entries, cells.best_cell),
        cells.line("n", entries, lambda each: cells.count_cell(each, usual)),
        cells.line(difference, entries, gain),
        *cells.paper_lines(entries, checks),
    ]
    return [cells.line("best" if selections == {"best"} else "last", entries, score), *filled(others)]


def _block_rows(block: Block) -> dict[str, dict[Column, Aggregate]]:
    """By name, in the order of their mean place over the columns."""
    rows: dict[str, dict[Column, Aggregate]] = defaultdict(dict)
    places = defaultdict(list)
    for column, ranking in block.rankings.items():
        ordered = best_first(ranking.entries)
        for place, each in enumerate(ordered):
            rows[name := each.group.name(block.label)][column] = each
            places[name].append((place + 0.5) / len(ordered))
    return {name: rows[name] for name in sorted(rows, key=lambda name: (sum(places[name]) / len(places[name]), name))}


def _leaderboard(protocol: str, blocks: Sequence[Block], checks: Mapping[Aggregate, Check]) -> Table:
    rankings = [ranking for block in blocks for ranking in block.rankings.values()]
    scores = [each for ranking in rankings for each in ranking.entries]
    columns, usual = cells.ordered_columns(scores), cells.usual_counts(scores)
    rows = []
    for block in blocks:
        ranked = {each: ranking for ranking in block.rankings.values() for each in ranking.entries}
        for name, own in _block_rows(block).items():
            stated = (*block.label, *next(iter(own.values())).group.variant)
            lines = score_lines([own.get(column) for column in columns], ranked, usual, checks, stated)
            rows.append(Row((name,), lines, block=listed(*block.label)))
    title, headings = cells.headings(protocol, columns, scores)
    tests = cells.tests_caption(each for ranking in rankings for each in ranking.comparisons.values())
    return annotated(Table(title, f"{cells.spread_caption(usual)} {tests}".strip(), ("method",), headings, rows))


def _pairs(protocol: str, blocks: Sequence[Block]) -> Iterator[Table]:
    """Only where there is more to say than the leaderboard's gains."""
    rankings = [ranking for block in blocks for ranking in block.rankings.values()]
    if all(r.baselines.get(a) is b or r.baselines.get(b) is a for r in rankings for a, b in r.comparisons):
        return
    scores = [each for ranking in rankings if ranking.comparisons for each in ranking.entries]
    columns = cells.ordered_columns(scores)
    rows = []
    for block in blocks:
        named = _block_rows(block)
        place = {each: index for index, own in enumerate(named.values()) for each in own.values()}
        found: dict[tuple[int, int], dict[Column, tuple[Cell, Cell]]] = defaultdict(dict)
        for column, ranking in block.rankings.items():
            for pair in ranking.comparisons:
                first, second = sorted(pair, key=place.__getitem__)
                comparison = ranking.between(first, second)
                if comparison and (difference := cells.difference_cell(comparison, first.mean)):
                    found[place[first], place[second]][column] = difference, Cell(p_value(comparison.p))
        names = list(named)
        for (one, other), own in sorted(found.items()):
            differences, p_values = zip(*(own.get(column, (Cell(), Cell())) for column in columns), strict=True)
            lines = [Line("", list(differences)), Line("", list(p_values))]
            rows.append(Row((f"{names[one]} − {names[other]}",), lines, block=listed(*block.label)))
    title, headings = cells.headings(protocol, columns, scores)
    tests = cells.tests_caption(each for ranking in rankings for each in ranking.comparisons.values())
    caption = (
        f"Differences in last, with 95% intervals, and p after Holm's correction in each block and column. {tests}"
    )
    yield Table(f"{title}: paired comparisons", caption, ("pair",), headings, rows)


def _unranked_rows(
    scores: Sequence[Aggregate], columns: Sequence[Column], checks: Mapping[Aggregate, Check]
) -> list[Row]:
    usual = cells.usual_counts(scores)
    by_run: dict[tuple[str, str], dict[Column, Aggregate]] = defaultdict(dict)
    for each in scores:
        by_run[each.group.job.backbone, each.group.name()][each.column] = each
    return [
        Row((name,), score_lines([own.get(column) for column in columns], {}, usual, checks, ()), block=backbone)
        for (backbone, name), own in by_run.items()
    ]


def _other_metrics(protocol: str, scores: Sequence[Aggregate], checks: Mapping[Aggregate, Check]) -> Iterator[Table]:
    """A table for each metric, or for each breakdown (metrics with a slash) of one dataset and setting."""
    topics = defaultdict(list)
    for each in scores:
        prefix, slash, _ = each.metric.partition("/")
        topics[(prefix, *each.column[:2]) if slash else (prefix,)].append(each)
    for (prefix, *place), members in sorted(topics.items(), key=lambda item: len(item[0])):
        columns = cells.ordered_columns(members)
        title, headings = cells.headings(protocol, columns, members)
        if place:
            title = f"{protocol}: {listed(*place)}, {prefix} breakdown"
            headings = [(column.metric.partition("/")[2],) for column in columns]
        caption = f"{cells.spread_caption(cells.usual_counts(members))} Not ranked."
        rows = _unranked_rows(members, columns, checks)
        yield annotated(Table(title, caption, ("method",), headings, rows))


def _costs(protocol: str, scores: Sequence[Aggregate], checks: Mapping[Aggregate, Check]) -> Table:
    metrics = unique(each.metric for each in sorted(scores, key=lambda each: each.position))
    usual = cells.usual_counts(scores)
    by_run: dict[tuple[str, Group, str], dict[str, Aggregate]] = defaultdict(dict)
    for each in sorted(scores, key=lambda each: (each.group.hardware, each.group.job.dataset)):
        by_run[listed(each.group.hardware, each.group.job.dataset), each.group, each.setting][each.metric] = each
    rows = []
    for (block, group, setting), own in by_run.items():
        details = listed(group.job.backbone, *(part for part in group.variant if part != group.hardware), setting)
        lines = score_lines([own.get(metric) for metric in metrics], {}, usual, checks, group.variant)
        rows.append(Row((f"{group.job.method} ({details})",), lines, block=block))
    caption = f"{cells.spread_caption(usual)} Compare costs only on one machine."
    return annotated(Table(f"{protocol}: costs", caption, ("method",), [(metric,) for metric in metrics], rows))


def _scores(groups: Sequence[Group]) -> list[Aggregate]:
    """One reading of each, as its table finds the other."""
    return [each for group in groups for each in group.aggregates.values() if (each.read("last") or each) is each]


def main_tables(analysis: Analysis) -> Iterator[Table]:
    for protocol, groups in analysis.main.items():
        if blocks := analysis.blocks[protocol]:
            yield _leaderboard(protocol, blocks, analysis.checks)
        if costs := [each for each in _scores(groups) if each.score.cost]:
            yield _costs(protocol, costs, analysis.checks)


def further_tables(analysis: Analysis) -> Iterator[Table]:
    for protocol, groups in analysis.main.items():
        yield from _pairs(protocol, analysis.blocks[protocol])
        ranked = {each for group in groups for each in group.headlines}
        others = [each for each in _scores(groups) if each not in ranked and not each.score.cost]
        yield from _other_metrics(protocol, others, analysis.checks)
