"""Reads the report as a user does."""

import re

import typer
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from harness.cli.report import report

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def printed(*folders, figures=False, options=()):
    app = typer.Typer()
    app.command()(report)
    arguments = [part for folder in folders for part in ("--results", str(folder))]
    arguments += [*options, "--figures" if figures else "--no-figures"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.partition("Written to")[0]


def markdown(folder):
    return (folder / "report" / "report.md").read_text(encoding="utf-8")


def plain_texts(source):
    """What a reader sees in each cell, heading and paragraph."""
    inlines = [token.children for token in PARSER.parse(source) if token.type == "inline"]
    return ["".join(child.content for child in children if child.type == "text") for children in inlines]


def tables(folder, *options):
    """Writes the report. By title, each table of report.md as its rows of cells, and its whole text."""
    printed(folder, options=options)
    found = {}
    for title, body in re.findall(r"^#### (.*)\n((?:(?!#).*\n)*)", markdown(folder), re.MULTILINE):
        lines = [line.replace("\\", "") for line in body.splitlines() if line.startswith("|") and "---" not in line]
        found[title.replace("\\", "")] = [[cell.strip() for cell in line[1:-1].split("|")] for line in lines], body
    return found
