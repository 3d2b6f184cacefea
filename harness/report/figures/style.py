"""One look for every figure, whatever the user's matplotlibrc says."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib.style
import seaborn as sns
from matplotlib.lines import Line2D

from harness.plugins.discovery import BUILT_IN, name_of
from harness.report.figures.series import Series
from harness.report.figures.text import FONT_POINTS, font_families

INK, GREY, UNASSIGNED, PALE = "#222222", "#6f6f6f", "#c8c8c8", "#e6e6e6"
# Okabe and Ito's colours without the yellow, then three of Paul Tol's: apart under every common colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#332288", "#882255", "#999933")
MARKERS = ("o", "s", "^", "v", "d", "P", "X", "<", ">", "*", "p", "h")
DASHES = ((), (1, 1.2), (5, 1.2, 1, 1.2), (2.2, 1), (7, 1.5), (4, 1, 1, 1, 1, 1))
CONTROL_DASHES = (3.5, 1.8)

_SETTINGS = {
    "font.size": FONT_POINTS,
    "axes.titlesize": FONT_POINTS,
    "axes.labelsize": FONT_POINTS,
    "figure.labelsize": FONT_POINTS,
    "legend.fontsize": FONT_POINTS,
    "xtick.labelsize": FONT_POINTS - 0.5,
    "ytick.labelsize": FONT_POINTS - 0.5,
    "axes.titlepad": 4,
    "axes.titley": 1.0,  # spares matplotlib a search for what the title might hit
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.8,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    **{
        f"{axis}tick.major.{key}": value
        for axis in "xy"
        for key, value in {"size": 2.5, "width": 0.6, "pad": 2}.items()
    },
    "text.parse_math": False,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Leaves matplotlib's settings as it found them."""
    with matplotlib.style.context(["default", sns.axes_style("ticks"), _SETTINGS | {"font.family": font_families()}]):
        yield


def method_colours(from_scratch: Mapping[str, bool]) -> dict[str, str]:
    """Controls are grey. A built-in method has its colour in every report, and the others share out the rest."""
    names = sorted(map(name_of, BUILT_IN["method"].glob("[!_]*.py")))
    reserved = dict(zip(names, PALETTE, strict=False))
    trained = sorted(method for method, is_control in from_scratch.items() if not is_control)
    taken = {reserved.get(method) for method in trained}
    spare = cycle(colour for colour in PALETTE[len(reserved) :] + PALETTE[: len(reserved)] if colour not in taken)
    return dict.fromkeys(from_scratch, GREY) | {method: reserved.get(method) or next(spare) for method in trained}


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    dashes: tuple[float, ...]

    def line(self, marked: bool = False) -> dict[str, Any]:
        style = {"color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "-"}
        return style | ({"marker": self.marker, "markeredgecolor": "white", "markeredgewidth": 0.25} if marked else {})

    def handle(self, marked: bool = False) -> Line2D:
        return Line2D([], [], **self.line(marked))


def looks(labels: Mapping[Series, str], colours: Mapping[str, str]) -> dict[str, Look]:
    """By label. Each colour has its marker, for print in grey. Further runs of it differ in dashes and marker."""
    found: dict[str, Look] = {}
    uses: Counter[str] = Counter()
    for series, label in labels.items():
        if label not in found:
            colour = colours[series.job.method]
            dashes = (CONTROL_DASHES, *DASHES[1:]) if series.from_scratch else DASHES
            marker = MARKERS[([GREY, *PALETTE].index(colour) + 5 * uses[colour]) % len(MARKERS)]
            found[label] = Look(colour, marker, dashes[uses[colour] % len(dashes)])
            uses[colour] += 1
    return found
