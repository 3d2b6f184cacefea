"""Names as they can stand in a figure and in a file name."""

import hashlib
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from functools import cache

from matplotlib import font_manager

FONT = "DejaVu Sans"  # comes with matplotlib, so a figure is the same everywhere
CJK_FONTS = ("Microsoft YaHei", "Arial Unicode MS", "Noto Sans SC", "WenQuanYi Micro Hei", "Droid Sans Fallback")
INCHES_PER_CHARACTER = 0.058  # a generous mean, at the size of labels
LONGEST_NAME = 120
LONGEST_STEM_PART = 32


def font_families() -> list[str]:
    """OpenType outlines cannot be embedded as TrueType, so such fonts are passed over."""
    installed = {font.name for font in font_manager.fontManager.ttflist if not font.fname.endswith(".otf")}
    return [FONT, *(name for name in CJK_FONTS if name in installed)]


@cache
def _drawable(families: tuple[str, ...]) -> frozenset[int]:
    paths = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in families)
    return frozenset(code for path in paths for code in font_manager.get_font(path).get_charmap())


def legible(text: str) -> str:
    """On one line. A character that no font has becomes its escape, since empty boxes all look alike."""
    text = " ".join(text.split())
    if text.isascii() and text.isprintable():
        return text
    drawable = _drawable(tuple(font_families()))
    return "".join(char if ord(char) in drawable and char.isprintable() else ascii(char)[1:-1] for char in text)


def width(text: str) -> float:
    """Roughly, in inches."""
    cells = (sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in line) for line in text.split("\n"))
    return max(cells) * INCHES_PER_CHARACTER


def _characters(text: str, inches: float) -> int:
    return max(4, int(len(text) * inches / width(text))) if text else 4


def _shortened(text: str, most: int) -> str:
    """The ends of a name tell it from its neighbours more often than its middle does."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def clipped(text: str, inches: float) -> str:
    text = legible(text)
    return _shortened(text, _characters(text, inches))


def wrapped(text: str, inches: float) -> str:
    text = _shortened(legible(text), LONGEST_NAME)
    return textwrap.fill(text, _characters(text, inches), break_on_hyphens=False)


def line_count(texts: Sequence[str]) -> int:
    return max((text.count("\n") + 1 for text in texts), default=0)


def metric_label(metric: str) -> str:
    return f"{metric.replace('_', ' ').replace('miou', 'mIoU')} (%)"


def file_stem(parts: Sequence[str]) -> str:
    """A part that loses anything on the way gains a hash, so that two names never share a file."""

    def safe(part: str) -> str:
        slug = re.sub("[^a-z0-9]+", "-", part.lower())[:LONGEST_STEM_PART].strip("-")
        digest = hashlib.sha256(part.encode(errors="backslashreplace")).hexdigest()[:6]
        return part if slug == part else f"{slug}-{digest}".lstrip("-")

    return "_".join(safe(part) for part in parts if part)
