"""A protocol's tables: its leaderboard, the comparisons behind that, its other metrics and its costs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from harness.report.aggregates import Aggregate, Column, aggregates_of
from harness.report.analysis import Analysis
from harness.report.statistics import best_first
from harness.report.tables.model import Cell, Line, Row, Table
from harness.report.tables.scores import Placed, difference_cell, ordered_columns, score_table, tests_caption
from harness.report.words import grouped, joined, p_value


def _ranked(analysis: Analysis, protocol: str) -> list[Placed]:
    """A protocol's headline scores. Each block's rows are in the order of their mean place over the columns."""
    placed, places = [], defaultdict[tuple[str, ...], list[float]](list)
    for label, ranking in analysis.rankings[protocol]:
        for at, each in enumerate(best_first(ranking.entries)):
            row = joined(*label), each.group.name(label)
            placed.append(Placed(each, row, each.column, ranking, (*label, *each.group.variant)))
            places[row].append((at + 0.5) / len(ranking.entries))
    return sorted(placed, key=lambda each: (each.row[0], fmean(places[each.row]), each.row))


def _unranked(analysis: Analysis, protocol: str) -> list[Aggregate]:
    """The costs and the scores outside the leaderboard, each in its main reading."""
    scores = (each for each in aggregates_of(analysis.main[protocol]) if each.main_reading is each)
    return [each for each in scores if each.score.cost or each not in each.group.headlines]


def _pairs(placed: Sequence[Placed], leaderboard: Table) -> Iterator[Table]:
    """The tested differences, if they say more than the leaderboard's gains."""
    columns, rows, beyond_gains = ordered_columns(placed), [], False
    for block, own in grouped(placed, lambda each: each.row[0]).items():
        names = {each.score: each.row[1] for each in own}
        place = {name: at for at, name in enumerate(dict.fromkeys(names.values()))}
        found: dict[tuple[str, str], dict[Column, tuple[Cell, Cell]]] = defaultdict(dict)
        for ranking in {each.ranking for each in own if each.ranking}:
            for first, second in (sorted(pair, key=lambda s: place[names[s]]) for pair in ranking.comparisons):
                if (test := ranking.between(first, second)) and test.tested:
                    difference = difference_cell(test, first.mean)
                    found[names[first], names[second]][first.column] = difference, Cell(p_value(test.p))
                    beyond_gains |= not ranking.is_gain(first, second)
        for *_, pair in sorted((place[one], place[other], (one, other)) for one, other in found):
            lines = zip(*(found[pair].get(column, (Cell(), Cell())) for column in columns), strict=True)
            rows.append(Row((" − ".join(pair),), [Line("", list(cells)) for cells in lines], block=block))
    caption = "Differences in last, with 95% intervals, and p after Holm's correction in each block and column."
    if beyond_gains:
        title = f"{leaderboard.title}: paired comparisons"
        yield Table(title, caption + tests_caption(placed), ("pair",), leaderboard.columns, rows)


def protocol_tables(analysis: Analysis) -> tuple[list[Table], list[Table]]:
    """The leaderboards and costs, and then the pairs and other metrics."""
    main, further = [], list[Table]()
    for protocol in analysis.main:
        if placed := _ranked(analysis, protocol):
            main.append(score_table(placed, analysis.checks))
            further += _pairs(placed, main[-1])
        costs, topics = [], defaultdict(list)  # a table for each metric, or each breakdown of one dataset and setting
        for each in _unranked(analysis, protocol):
            group, job, (topic, _, part) = each.group, each.group.job, each.metric.partition("/")
            if each.score.cost:
                variant = (text for text in group.variant if text != group.hardware)
                details = joined(job.backbone, *variant, each.setting)
                row = joined(group.hardware, job.dataset), f"{job.method} ({details})"
                costs.append(Placed(each, row, Column("", "", each.metric), stated=group.variant))
            else:
                column = each.column._replace(metric=part or topic)
                table = bool(part), topic, column[:2] if part else ()
                topics[table].append(Placed(each, (job.backbone, group.name()), column))
        if costs:
            costs.sort(key=lambda each: each.row[0])
            main.append(score_table(costs, analysis.checks, "Compare costs only on one machine.", "costs"))
        for (is_breakdown, topic, _), own in sorted(topics.items(), key=lambda item: item[0][0]):
            further.append(score_table(own, analysis.checks, "Not ranked.", f"{topic} breakdown" * is_breakdown))
    return main, further
