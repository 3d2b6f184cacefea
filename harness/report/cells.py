"""What a table says of one aggregate: its number, its n and its notes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from harness.report.frames import PRETRAINING_RUNS, counted, natural_order

Aggregate = Any  # a row of the score frame, as a named tuple
Count = tuple[int, str]  # such as 10 folds

ABSENT = "–"
_MACHINE_UNITS = ("seconds", "second", "minutes", "hours", "ms", "mb", "gb")


@dataclass(frozen=True)
class Cell:
    text: str
    notes: tuple[int, ...] = ()
    count: str = ""  # such as `n = 7/10`, where the caption's is not true of this cell

    def __str__(self) -> str:
        text = f"{self.text} ({self.count})" if self.count else self.text
        return f"{text} [{','.join(map(str, self.notes))}]" if self.notes else text


@cache
def depends_on_hardware(metric: str) -> bool:
    return metric.partition("/")[0].rpartition("_")[2] in _MACHINE_UNITS


def usual_counts(aggregates: Sequence[Aggregate]) -> dict[str, Count]:
    """What the caption says that ± is over, by setting. Cells that differ say so themselves."""

    def commonest(members: Iterable[Aggregate]) -> Count:
        seen = Counter((each.planned_n, each.spread) for each in members)
        return max(seen, key=lambda count: (count[0] > 1, seen[count], count))

    overall = commonest(aggregates)
    settings = sorted({each.setting for each in aggregates}, key=natural_order)
    own = {setting: commonest(each for each in aggregates if each.setting == setting) for setting in settings}
    return {setting: count if count[0] > 1 else overall for setting, count in own.items()}


def caption(counts: dict[str, Count]) -> str:
    [(usual, _)] = Counter(counts.values()).most_common(1)
    exceptions = [f"{setting}: {counted(*count)}" for setting, count in counts.items() if count != usual]
    return "; ".join([f"mean ± sd over {counted(*usual)}" if usual[0] > 1 else "n = 1", *exceptions])


def _number(value: float, like: float) -> str:
    """To the precision that suits a number of the size of `like`."""
    if 0 < abs(like) < 1:
        return f"{value:.2g}"
    return f"{value:,.0f}" if abs(like) >= 1000 else f"{value:.1f}"


def our_cell(each: Aggregate, counts: dict[str, Count]) -> Cell:
    if each.n == 0:
        return Cell("failed" if each.failed_jobs else ABSENT)
    text = _number(each.mean, each.mean)
    if not math.isnan(each.std):
        text += f" ± {_number(each.std, each.mean)}"
    if each.n < each.planned_n:
        return Cell(text, count=f"n = {each.n}/{each.planned_n}")
    return Cell(text, count="" if each.n == counts[each.setting][0] else f"n = {each.n}")


def our_notes(each: Aggregate, counts: dict[str, Count]) -> list[str]:
    notes = list(each.run_differences)
    if each.pretrain_data and not each.demo and not depends_on_hardware(each.metric):
        notes.append(f"pretraining set {each.pretrain_data}")
    if each.planned_n > 1 and each.spread != counts[each.setting][1]:
        notes.append(f"n and ± are over {each.spread}")
    if each.spread == PRETRAINING_RUNS and each.jobs < each.planned_jobs:
        notes.append(f"only {each.jobs} of {each.planned_jobs} jobs finished")
    return notes


def paper_text(each: Aggregate) -> str:
    """With the digits that the paper prints."""
    figure = each.figure
    text = _number(figure.mean, figure.mean) if round(figure.mean, 1) == figure.mean else f"{figure.mean:g}"
    if figure.std is not None:
        text += f" ± {figure.std:g}"
    return f"{text} ({figure.hardware})" if figure.hardware else text


def paper_notes(each: Aggregate) -> list[str]:
    return [*each.paper_differences, *filter(None, [each.figure.note])]
