"""Errors that a user can fix. The command line prints them without a traceback."""

import re
from collections.abc import Iterable


class HarnessError(Exception):
    """Bad input or a missing resource; the message names the cause and the fix."""


class MissingDataError(HarnessError):
    """A dataset is absent; the message says how to get it."""


class UnsupportedError(HarnessError):
    """A pairing of method, backbone, protocol and dataset cannot work; the message says why."""


class DivergedError(HarnessError):
    """A loss or an output is not finite, so the job gives no score."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> HarnessError:
    return HarnessError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def build_failure(error: Exception) -> str:
    """Why GPU code could not be built or run, in one line, with advice if a compiler is missing."""
    text = str(error).strip()
    cause = ": ".join([type(error).__name__, *text.splitlines()[:1]])
    if re.search(r"C(\+\+)? compiler|Python\.h|\bgcc\b", text):
        return f"{cause.rstrip('.')}. Install a compiler and Python's headers: apt install build-essential python3-dev"
    return cause
