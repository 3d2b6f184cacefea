"""The command line: parse, call the Python API, print."""

import sys

import typer

from harness.cli import data, plugins, report, running, status
from harness.errors import HarnessError

app = typer.Typer(
    help="Pretrain self-supervised point-cloud methods and score them under standard protocols.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(running.run)
app.command("sweep")(running.sweep)
app.command("status")(status.status)
app.command("rm")(status.rm)
app.command("source")(status.source)
app.command("report")(report.report)
app.command("table")(report.table)
app.command("embed")(running.embed)
app.command("predict")(running.predict)
app.command("list")(plugins.show)
app.command("new-method")(plugins.new_method)
app.command("check")(plugins.check)
app.command("bench")(running.bench)
app.add_typer(data.app, name="data")


def main() -> None:
    try:
        app()
    except HarnessError as error:
        sys.exit(str(error))
