"""The report's figures, and where their files go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from harness.report.document import Report

if TYPE_CHECKING:
    from harness.report.figures import Drawn

FOLDER = "figures"
SUFFIXES = (".pdf", ".png")


class Picture(NamedTuple):
    stem: str  # relative to the report's folder
    drawn: "Drawn"


Gallery = Mapping[str, Sequence[Picture]]  # by the title of the results that they show


def draw_gallery(report: Report, warn: Callable[[str], None]) -> Gallery:
    """Drawing is slow, so the reference figures, which ship ready made, give way to the user's own."""
    from harness.report.figures import draw  # seaborn takes a second to import

    part, folder = (report.own, FOLDER) if report.own.records else (report.reference, f"{FOLDER}/reference")
    return {part.title: [Picture(f"{folder}/{drawn.name}", drawn) for drawn in draw(part.records, warn)]}


def picture_files(gallery: Gallery) -> Iterator[tuple[str, bytes]]:
    for stem, drawn in (picture for pictures in gallery.values() for picture in pictures):
        yield from zip((stem + suffix for suffix in SUFFIXES), (drawn.pdf, drawn.png), strict=True)
