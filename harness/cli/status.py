"""The `status` command."""

from pathlib import Path
from typing import Annotated

from tabulate import tabulate
from typer import Option

MOST_LISTED = 10


def _section(heading: str, lines: list[str]) -> None:
    if lines:
        more = [f"and {len(lines) - MOST_LISTED} more"] if len(lines) > MOST_LISTED else []
        print(f"\n{heading}", *lines[:MOST_LISTED], *more, sep="\n  ")


def status(results: Annotated[Path, Option(metavar="DIR", help="The results folder.")] = Path("results")) -> None:
    """Show which jobs are done, running, failed and left."""
    from harness.runs.status import STATES, status

    jobs = status(results)
    shown = [state for state in STATES if state != "queued" or (jobs["state"] == state).any()]
    table = jobs.groupby(["method", "backbone", "preset", "protocol"])["state"].value_counts().unstack(fill_value=0)
    table = table.reindex(columns=shown, fill_value=0)
    totals = ", ".join(f"{count} {state}" for state, count in table.sum().items())
    table = table.reset_index()
    print(tabulate(table.to_numpy().tolist(), list(table.columns)), f"{len(jobs)} jobs: {totals}.", sep="\n\n")
    names = jobs[["method", "backbone", "protocol", "dataset", "setting"]].agg(" ".join, axis=1).str.strip()
    titles = names + " seed " + jobs["seed"].astype(str)
    _section("Running:", list(titles[jobs["state"] == "running"]))
    _section("Failed:", list((titles + ": " + jobs["error"].fillna(""))[jobs["state"] == "failed"]))
    _section(
        "Commands with jobs failed or left:",
        list(jobs["command"][jobs["state"].isin(["failed", "left"])].dropna().unique()),
    )
