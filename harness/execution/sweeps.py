"""Expands a sweep into the plain requests that it stands for, and names a grid's winner."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import isclose, isnan, nan, prod
from statistics import fmean
from typing import Any, NamedTuple

from harness.errors import HarnessError, unknown
from harness.execution.request import Request, listed
from harness.plugins.published import ablations
from harness.runs.job import Job, SweepRow
from harness.runs.records import Record
from harness.settings import assignments

MOST_POINTS = 1_000
CONTROL = "untrained"


class Point(NamedTuple):
    """One row of a sweep, as a plain request."""

    request: Request
    rows: tuple[SweepRow, ...] = ()
    default_dataset: str | None = None  # an ablation's, in place of the protocol's own


def grid_values(key: str, values: str | Sequence[Any]) -> list[Any]:
    """The values of one key of a grid. Text is split at commas outside brackets: `[1,2],[2,3]` is two values."""
    if isinstance(values, str):
        values = [value.strip() for value in re.findall(r"(?:\[[^]]*]|\([^)]*\)|{[^}]*}|[^,])+", values)]
    if not isinstance(values, Sequence) or not values:
        raise HarnessError(f"The grid needs a list of values for {key}, such as {key}=1,2,3.")
    return list(values)


def _varied(point: Point, settings: Mapping[str, Any], row: SweepRow) -> Point:
    request = point.request
    for key in settings:
        if clash := {key, *(f"{method}.{key}" for method in listed(request.method))} & request.settings.keys():
            raise HarnessError(f"The sweep varies {key}, so it cannot also be set. Leave out {clash.pop()}.")
    return point._replace(request=replace(request, settings=request.settings | dict(settings)), rows=(*point.rows, row))


def _ablation_rows(request: Request) -> list[Point]:
    known, points = ablations(), []
    for name in (name for asked in listed(request.ablation) for name in (known if asked == "all" else [asked])):
        if name not in known:
            raise unknown("ablation", name, [*known, "all"])
        table = known[name]
        backbone, protocol = request.backbone or table.backbone, request.protocol or table.protocol
        plain = replace(request, ablation=None, method=table.method, backbone=backbone, protocol=protocol)
        start = Point(plain, default_dataset=None if request.protocol else table.dataset)
        points += [_varied(start, row.settings, SweepRow("ablation", name, row.label)) for row in table.rows]
    return points


def expand(request: Request) -> list[Point]:
    """Each row of each ablation at each point of the grid. A request that is no sweep gives itself."""
    axes = {key: grid_values(key, values) for key, values in request.grid.items()}
    if (count := prod(map(len, axes.values()))) > MOST_POINTS:
        raise HarnessError(f"The grid has {count:,} points, and the limit is {MOST_POINTS:,}.")
    request = replace(request, grid={}, split=request.split or ("val" if axes else "test"))
    points = _ablation_rows(request) if listed(request.ablation) else [Point(request)]
    if not axes:
        return points
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    name = ",".join(sorted(axes))
    return [_varied(p, each, SweepRow("grid", name, shlex.join(assignments(each)))) for p in points for each in grid]


def _with_control(request: Request) -> Any:
    """The request's methods and the control. An earlier control may not have the winner's backbone or recipe."""
    methods = listed(request.method)
    return request.method if request.ablation or {"all", CONTROL} & set(methods) else [*methods, CONTROL]


def winners(request: Request, records: Sequence[Record], planned: Mapping[str, Job]) -> Iterator[str]:
    """Lines that name the best point of a grid, and the command that scores it on the test set.

    A point's score is the mean, over its seeds and settings, of each setting's first metric in its `last` reading.
    A point with a job that failed or left no record cannot win.
    """
    scores: dict[tuple[str, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    headlines, signs = {record.job.id: record.headlines() for record in records}, {"higher": 1, "lower": -1, None: nan}
    for job in (job for job in planned.values() if job.split == "val" and not job.control):
        signed = [signs[score.better] * score.value for score in headlines.get(job.id, ())]
        for row in (row for row in job.sweeps if row.kind == "grid"):
            scores[job.method, job.backbone, job.stage, job.dataset][row.row] += signed or [nan]
    for (method, backbone, protocol, dataset), points in scores.items():
        if means := {row: mean for row, values in points.items() if not isnan(mean := fmean(values))}:
            winner, *tied = sorted(row for row, mean in means.items() if isclose(mean, max(means.values())))
            settings = request.settings | dict(pair.split("=", 1) for pair in shlex.split(winner))
            final = replace(request, method=_with_control(request), grid={}, split=None, settings=settings)
            best = ", tied with ".join([winner, *tied])
            yield f"Best on validation for {method} on {backbone}, {protocol}, {dataset}: {best}."
            yield f"  To score it on the test set: {final.command(without=['accept_edits'])}"
