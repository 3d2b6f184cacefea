"""Expands a sweep into the plain requests that it stands for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from harness.ablations import ablations
from harness.errors import HarnessError, unknown
from harness.runs.request import Request, listed

MOST_POINTS = 1_000


def grid_values(key: str, values: str | Sequence[Any]) -> list[Any]:
    """Text is split at the commas outside brackets, so `[0.1,0.2],[0.2,0.3]` is two values."""
    if isinstance(values, str):
        values = [value.strip() for value in re.findall(r"(?:\[[^]]*]|\([^)]*\)|{[^}]*}|[^,])+", values)]
    if not isinstance(values, Sequence) or not values:
        raise HarnessError(f"The grid needs a list of values for {key}, such as {key}=1,2,3.")
    return list(values)


def _with_settings(request: Request, varied: Mapping[str, Any]) -> Request:
    for key in varied:
        if clash := {key, *(f"{method}.{key}" for method in listed(request.method))} & request.settings.keys():
            raise HarnessError(f"The sweep varies {key}, so it cannot also be set. Leave out {clash.pop()}.")
    return replace(request, settings=request.settings | dict(varied))


def _rows(request: Request) -> list[Request]:
    if not listed(request.ablation):
        return [request]
    known, rows = ablations(), []
    for name in (name for asked in listed(request.ablation) for name in (known if asked == "all" else [asked])):
        if name not in known:
            raise unknown("ablation", name, [*known, "all"])
        table = known[name]
        plain = replace(
            request,
            ablation=None,
            method=table.method,
            backbone=request.backbone or table.backbone,
            protocol=request.protocol or table.protocol,
            default_dataset=None if request.protocol else table.dataset,
        )
        rows += [_with_settings(plain, row.settings) for row in table.rows]
    return rows


def expand(request: Request) -> list[Request]:
    """Each row of each ablation at each point of the grid. A request that is no sweep gives itself."""
    axes = {key: grid_values(key, values) for key, values in request.grid.items()}
    if (points := prod(map(len, axes.values()))) > MOST_POINTS:
        raise HarnessError(f"The grid has {points:,} points, and the limit is {MOST_POINTS:,}.")
    grid = [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]
    return [_with_settings(row, point) for row in _rows(request) for point in grid]
