"""The command line: parse, call the Python API, print."""

import sys

import typer

from harness.cli import authoring, bench, data, embed, listing, report, run, status
from harness.errors import HarnessError

app = typer.Typer(
    help="Pretrain self-supervised point-cloud methods and score them under standard protocols.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.run)
app.command("sweep")(run.sweep)
app.command("status")(status.status)
app.command("report")(report.report)
app.command("embed")(embed.embed)
app.command("list")(listing.show)
app.command("new-method")(authoring.new_method)
app.command("check")(authoring.check)
app.command("bench")(bench.bench)
app.add_typer(data.app, name="data")


def main() -> None:
    try:
        app()
    except HarnessError as error:
        sys.exit(str(error))
