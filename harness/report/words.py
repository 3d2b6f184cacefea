"""Small helpers for the report's text."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

TIME_UNITS = ((3600, " h"), (60, " min"))
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


def natural_order(text: str) -> list[Any]:
    """A sort key that puts `5%` before `10%`, and `0.15` before `0.2`."""
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", text))]


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K], ordered: bool = False) -> dict[K, list[T]]:
    """The items by their keys, which come as they first appear, or `ordered` naturally."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items(), key=lambda item: natural_order(str(item[0]))) if ordered else groups)


def unique[T](values: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(values))


def counted(n: int, plural: str) -> str:
    return f"{n} {plural.removesuffix('s') if n == 1 else plural}"


def joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def one_line(text: str) -> str:
    """The text without line breaks and control characters, which would break a table or drive the terminal."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def number(value: float, like: float | None = None) -> str:
    """A number as text, to the precision that suits one of the size of `like`."""
    size = abs(value if like is None else like)
    text = f"{value:.2g}" if 0 < size < 1 else f"{value:,.0f}" if size >= 1000 else f"{value:.1f}"
    return "0.0" if text == "-0.0" else text.replace("-", "−")


def signed(value: float, like: float) -> str:
    text = number(value, like)
    return text if text.startswith("−") else f"+{text}"


def amount(unit: str, value: float, std: float | None = None, like: float | None = None, sign: bool = False) -> str:
    """A value as text, such as `93.7 ± 0.2`. Seconds become hours or minutes, where they or `like` are that many."""
    like = value if like is None else like
    size, name = next(((s, n) for s, n in TIME_UNITS if abs(like) >= s), (1, " s")) if unit == "s" else (1, "")
    spread = "" if std is None or math.isnan(std) else f" ± {number(std / size, like / size)}"
    return (signed if sign else number)(value / size, like / size) + spread + name


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
