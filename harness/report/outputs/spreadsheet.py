"""The score frame as CSV."""

import re

import pandas as pd

_FORMULA_START = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")


def render_csv(scores: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = scores.copy()
    for name in frame.select_dtypes(exclude=["number", "boolean"]):
        frame[name] = frame[name].map({text: _FORMULA_START.sub("'", text) for text in frame[name].unique()})
    return frame.to_csv(index=False, lineterminator="\r\n")
