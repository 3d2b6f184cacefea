"""One look for every figure, whatever the user's matplotlibrc says."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import seaborn as sns

from harness.report.aggregates import Group
from harness.report.figures.text import FONT_POINTS, font_families
from harness.report.variants import GREY, METHOD_COLOURS

INK, UNASSIGNED, PALE = "#222222", "#c8c8c8", "#e6e6e6"
MARKERS = ("o", "s", "^", "v", "d", "P", "X", "<", ">", "*", "p", "h")
DASHES = ((), (1, 1.2), (5, 1.2, 1, 1.2), (2.2, 1), (7, 1.5), (4, 1, 1, 1, 1, 1))
CONTROL_DASHES = (3.5, 1.8)

_SETTINGS = {
    "font.size": FONT_POINTS,
    **dict.fromkeys(["axes.titlesize", "axes.labelsize", "figure.labelsize", "legend.fontsize"], FONT_POINTS),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize"], FONT_POINTS - 0.5),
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
    **{f"{x}tick.major.{key}": value for x in "xy" for key, value in {"size": 2.5, "width": 0.6, "pad": 2}.items()},
    "text.parse_math": False,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Leaves matplotlib's settings as it found them."""
    with matplotlib.style.context(["default", sns.axes_style("ticks"), _SETTINGS | {"font.family": font_families()}]):
        yield


class Look(NamedTuple):
    label: str
    colour: str
    marker: str
    dashes: tuple[float, ...]

    def line(self, marked: bool = False) -> dict[str, Any]:
        style = {"label": self.label, "color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "-"}
        return style | ({"marker": self.marker, "markeredgecolor": "white", "markeredgewidth": 0.25} if marked else {})


def looks(labels: Mapping[Group, str], colours: Mapping[str, str]) -> dict[Group, Look]:
    """Each colour has its marker, for print in grey. Further runs of it differ in dashes and marker."""
    found, uses = dict[str, Look](), Counter[str]()
    for group, label in labels.items():
        if label not in found:
            colour = colours[group.job.method]
            dashes = (CONTROL_DASHES, *DASHES[1:]) if group.job.control else DASHES
            marker = MARKERS[([GREY, *METHOD_COLOURS].index(colour) + 5 * uses[colour]) % len(MARKERS)]
            found[label] = Look(label, colour, marker, dashes[uses[colour] % len(dashes)])
            uses[colour] += 1
    return {group: found[label] for group, label in labels.items()}
