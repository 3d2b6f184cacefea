"""What a benchmark's reader provides."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.data.shapes import Contents


@dataclass(frozen=True)
class Layout:
    """One way that a benchmark lies on disk, and what the official release in that layout holds."""

    benchmark: str
    title: str
    is_in: Callable[[Path], bool]
    files: Callable[[Path], list[str]]  # all that `read` depends on
    read: Callable[[Path], Contents]
    shapes: tuple[int, int]  # training and test
    classes: int
    points: int | None = None  # where every shape has as many
    caveat: str = ""  # why even a complete copy is not what the papers used


def words(path: Path) -> list[str]:
    """The entries of a list file."""
    return path.read_text(encoding="utf-8-sig", errors="replace").split()
