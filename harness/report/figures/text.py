"""Names as they can stand in a figure and in a file name."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache

from matplotlib import font_manager, rcParams

from harness.report.aggregates import Aggregate
from harness.report.tables.scores import metric_name

FONT = "DejaVu Sans"  # comes with matplotlib, so a figure is the same everywhere
CJK_FONTS = ("Microsoft YaHei", "Arial Unicode MS", "Noto Sans SC", "WenQuanYi Micro Hei", "Droid Sans Fallback")
FONT_POINTS = 7.0
LONGEST_NAME = 120
LONGEST_STEM_PART = 32
_BREAKS = ("(?<=, )", "(?<= )", "(?<==)", "(?<=[-_./,])", "")  # where a line may end, the best first


def font_families() -> list[str]:
    """The font and its installed fallbacks. OpenType fonts cannot be embedded as TrueType, so they are left out."""
    installed = {font.name for font in font_manager.fontManager.ttflist if not font.fname.endswith(".otf")}
    return [FONT, *(name for name in CJK_FONTS if name in installed)]


@cache
def _advance(char: str, families: tuple[str, ...]) -> float | None:
    """A character's width in inches, or None if no font has it."""
    for family in families:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        if char.isprintable() and font.get_char_index(ord(char)):
            font.set_size(FONT_POINTS, 72)
            return font.load_char(ord(char)).linearHoriAdvance / 2**16 / 72
    return None


def legible(text: str) -> str:
    """The text on one line. A character that no font has becomes its escape, since empty boxes all look alike."""
    families = tuple(rcParams["font.family"])
    return "".join(ascii(char)[1:-1] if _advance(char, families) is None else char for char in " ".join(text.split()))


def width(text: str) -> float:
    """The width of a text's longest line, in inches."""
    families = tuple(rcParams["font.family"])
    return max(sum(_advance(char, families) or 0 for char in line) for line in text.split("\n"))


def _shortened(text: str, most: int) -> str:
    """Cuts the middle out of a long name, as its ends more often tell it from its neighbours."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def clipped(text: str, inches: float) -> str:
    text = legible(text)
    return text if width(text) <= inches else _shortened(text, max(3, int(len(text) * inches / width(text)) - 1))


def _pieces(text: str, inches: float, breaks: Sequence[str] = _BREAKS) -> list[str]:
    if width(text.rstrip()) <= inches or not breaks:
        return [text]
    return [piece for part in re.split(breaks[0], text) for piece in _pieces(part, inches, breaks[1:])]


def wrapped(text: str, inches: float) -> str:
    lines = [""]
    for piece in _pieces(_shortened(legible(text), LONGEST_NAME), inches):
        if lines[-1] and width((lines[-1] + piece).rstrip()) > inches:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def line_count(texts: Sequence[str]) -> int:
    return max((text.count("\n") + 1 for text in texts), default=0)


def metric_label(of: Aggregate | None) -> str:
    return metric_name(of.metric, of.score.unit) + " (%)" * (of.score.unit == "%") if of else "score"


def file_stem(parts: Sequence[str]) -> str:
    """A safe file name. A part that had to change gains a hash, so that two names never share a file."""

    def safe(part: str) -> str:
        slug = re.sub("[^a-z0-9]+", "-", part.lower())[:LONGEST_STEM_PART].strip("-")
        digest = hashlib.sha256(part.encode(errors="backslashreplace")).hexdigest()[:6]
        return part if slug == part else f"{slug}-{digest}".lstrip("-")

    return "_".join(safe(part) for part in parts if part)
