"""The `report` and `table` commands."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

Results = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="DIR",
        show_default="results",
        help="Results folder. Repeat it to merge several; the report is written under the first.",
    ),
]


def report(
    results: Results = None,
    figures: Annotated[bool, typer.Option(help="Draw the figures, which takes longer than the tables.")] = True,
    all: Annotated[bool, typer.Option("--all", help="Add the rows of superseded code, and failed rows.")] = False,
    method: Annotated[str, typer.Option(metavar="NAMES", help="Only these methods, with their controls.")] = "",
    tag: Annotated[str, typer.Option(metavar="NAMES", help="Only the runs with one of these tags.")] = "",
) -> None:
    """Print the result tables, and write them as HTML, Markdown, LaTeX and CSV, with the figures."""
    from rich.console import Console

    from harness.report.api import gc_paused, write_files
    from harness.report.document import read_report
    from harness.report.outputs.terminal import render_terminal
    from harness.report.words import one_line, unique

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with warnings.catch_warnings(record=True) as problems:
        with gc_paused():
            content = read_report(results or "results", all, method, tag)
            content.require_content()
            console.print(render_terminal(content))
        with console.status("Drawing the figures (--no-figures skips them)" if figures else "Writing"):
            written = write_files(content, figures)
    for problem in unique(str(each.message) for each in problems):
        console.print(one_line(problem), style="yellow")
    console.print(f"\nWritten to {content.output_folder}: {', '.join(path.name for path in written)}")


def table(file: Annotated[Path, typer.Argument(help="A TOML file that chooses the rows and columns.")]) -> None:
    """Write one table for a paper, as LaTeX and as Markdown, beside the file that lays it out."""
    from harness.report import own_table
    from harness.report.words import one_line

    with warnings.catch_warnings(record=True) as problems:
        written = own_table.table(file)
    for line in [*(str(each.message) for each in problems), f"Written: {', '.join(map(str, written))}"]:
        typer.echo(one_line(line))
