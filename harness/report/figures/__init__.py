"""The report's figures. What is drawn follows from the shape of the records, never from a name."""

from harness.report.figures.drawing import Drawn, Plot, draw, plot
from harness.report.figures.style import paper_style

__all__ = ["Drawn", "Plot", "draw", "paper_style", "plot"]
