"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    results: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            show_default="results",
            help="Results folder. Repeat it to merge several; the report is written under the first.",
        ),
    ] = None,
) -> None:
    """Print the result tables, and write report.md and scores.csv."""
    from rich.console import Console

    from harness.report.api import write_files
    from harness.report.document import read_report
    from harness.report.terminal import render_terminal

    content = read_report(results or [Path("results")])
    written = write_files(content)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(render_terminal(content))
    console.print("\nWritten, with every metric:", *written, sep="\n  ")
