"""A metric's unit and direction, which every score carries."""

import re
from typing import Literal, NamedTuple

_HIGHER = {"accuracy", "miou", "iou", "f1", "map", "auc", "precision", "recall"}
_LOWER = {"error", "loss", "distance", "chamfer", "rmse", "mse", "mae"}
_COST_UNITS = {"seconds": "s", "second": "1/s", "minutes": "min", "hours": "h", "ms": "ms", "mb": "MB", "gb": "GB"}


class Metric(NamedTuple):
    better: Literal["higher", "lower"] | None  # a metric with no direction is shown, but never ranked
    unit: str = ""
    cost: bool = False  # whether it depends on the hardware, as a time does


def usual_metric(name: str) -> Metric:
    """The field's meaning of a name, for a metric that its protocol does not declare."""
    words = re.split("[_ -]", name.lower().partition("/")[0])
    if unit := _COST_UNITS.get(words[-1]):
        return Metric("higher" if unit == "1/s" else "lower", unit, cost=True)
    if _LOWER.intersection(words):
        return Metric("lower")
    return Metric("higher", "%") if _HIGHER.intersection(words) else Metric(None)
