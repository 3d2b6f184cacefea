"""What a metric's name says about it."""

import re
from functools import cache

_MACHINE_UNITS = {"seconds", "second", "minutes", "hours", "ms", "mb", "gb"}
_LOWER_IS_BETTER = {"error", "loss", "distance", "chamfer"}


@cache
def is_cost(metric: str) -> bool:
    """Such a score depends on the hardware."""
    return metric.partition("/")[0].rpartition("_")[2] in _MACHINE_UNITS


@cache
def direction(metric: str) -> int:
    """1 where more is better, and -1 where less is."""
    return -1 if _LOWER_IS_BETTER & set(re.split("[_/ -]", metric)) else 1
