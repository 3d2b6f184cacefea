"""Why a checkpoint is not loaded."""

from collections.abc import Collection
from itertools import islice

from harness.errors import HarnessError

MOST_KEYS_NAMED = 8
LONGEST_KEY_SHOWN = 120


class RefusedError(HarnessError):
    """The message is the rest of a sentence that starts with the file's name."""


def some(keys: Collection[str]) -> str:
    """The first few, on one line. They come from a file, so control characters are escaped."""
    shown = ", ".join(repr(key[:LONGEST_KEY_SHOWN])[1:-1] for key in islice(keys, MOST_KEYS_NAMED))
    return shown if len(keys) <= MOST_KEYS_NAMED else f"{shown} and {len(keys) - MOST_KEYS_NAMED:,} more"
