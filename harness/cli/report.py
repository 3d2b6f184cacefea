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
    figures: Annotated[bool, typer.Option(help="Draw the figures, which takes longer than the tables.")] = True,
) -> None:
    """Print the result tables, and write them as HTML, Markdown, LaTeX and CSV, with the figures."""
    from rich.console import Console

    from harness.report.api import uncollected, write_files
    from harness.report.document import read_report
    from harness.report.outputs.terminal import render_terminal
    from harness.report.words import one_line

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with uncollected():
        content = read_report(results or [Path("results")])
        content.require_content()
        console.print(render_terminal(content))
    with console.status("Drawing the figures (--no-figures skips them)" if figures else "Writing"):
        written = write_files(content, figures, lambda problem: console.print(one_line(problem), style="yellow"))
    names = ", ".join(path.name for path in written)
    console.print(f"\nWritten to {content.output_folder}: {names}")
