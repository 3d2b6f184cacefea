"""Progress on standard error: a bar with time left on a terminal, plain lines in a log."""

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LOG_LINES = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Labelled(io.TextIOBase):
    def __init__(self, label: str) -> None:
        self.label = label

    def write(self, text: str) -> int:
        lines = "".join(f"  {self.label}: {line.strip()}\n" for line in text.splitlines() if line.strip())
        print(lines, end="", file=sys.stderr, flush=True)
        return len(text)


@contextmanager
def labelled_lines(label: str) -> Iterator[None]:
    """Starts each line with a label and draws no bars, for jobs that share a terminal."""
    console.file = _Labelled(label)  # type: ignore[assignment]
    try:
        yield
    finally:
        console.file = None  # type: ignore[assignment]


@contextmanager
def silence(silent: bool = True) -> Iterator[None]:
    before, console.quiet = console.quiet, silent or console.quiet
    try:
        yield
    finally:
        console.quiet = before


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """A progress display. It yields `advance(steps=1, note=None)`, whose note stays until the next one."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task(label, total=total, note="")
    started = logged = time.monotonic()

    def advance(steps: int = 1, note: str | None = None) -> None:
        nonlocal logged
        state = bar.tasks[0]
        bar.update(task, advance=steps, note=state.fields["note"] if note is None else note)
        now = time.monotonic()
        if bar.disable and state.completed and now - logged >= SECONDS_BETWEEN_LOG_LINES:
            logged = now
            left = duration((now - started) * max(0, total / state.completed - 1))
            console.print(f"  {label}: {state.completed:.0f}/{total}, {left} left  {state.fields['note']}".rstrip())

    with nullcontext() if bar.disable else bar:
        yield advance
