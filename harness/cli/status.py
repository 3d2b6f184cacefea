"""The commands that look after a results folder: `status`, `rm` and `source`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from tabulate import tabulate
from typer import Argument, Option, confirm

import harness
from harness.settings import assignments

MOST_LISTED = 10
ID_DIGITS = 8
Results = Annotated[Path, Option(metavar="DIR", help="The results folder.")]


def _section(heading: str, lines: list[str]) -> None:
    if lines:
        more = [f"and {len(lines) - MOST_LISTED} more"] if len(lines) > MOST_LISTED else []
        print(f"\n{heading}", *lines[:MOST_LISTED], *more, sep="\n  ")


def status(
    results: Results = Path("results"), ids: Annotated[bool, Option("--ids", help="List every job.")] = False
) -> None:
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
    seeds = (" seed " + jobs["seed"].astype(str) + " " + jobs["changes"]).str.rstrip()
    titles = jobs["id"].str[:ID_DIGITS] + "  " + names + seeds
    if ids:
        print("", *(titles + ": " + jobs["state"]), sep="\n  ")
    else:
        _section("Pretrainings and imports:", list(titles[jobs["protocol"].isin(["pretraining", "import"])]))
    _section("Running:", list(titles[jobs["state"] == "running"]))
    _section("Failed:", list((titles + ": " + jobs["error"].fillna(""))[jobs["state"] == "failed"]))
    commands = jobs["command"][jobs["state"].isin(["failed", "left"])]
    _section("Commands with jobs failed or left:", list(commands.dropna().unique()))


def rm(
    job: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Ids of jobs, or groups from scores.csv.")
    ] = None,
    method: Annotated[list[str] | None, Option(metavar="NAMES", help="Only jobs of these methods.")] = None,
    tag: Annotated[list[str] | None, Option(metavar="NAMES", help="Only jobs with one of these tags.")] = None,
    failed: Annotated[bool, Option("--failed", help="Only jobs that failed.")] = False,
    results: Results = Path("results"),
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete jobs, with their weights and the jobs that started from them."""
    jobs = harness.remove(job or (), method=method or (), tag=tag or (), failed=failed, results=results, dry_run=True)
    counts = Counter(
        (each.method, each.backbone, each.preset, each.stage, " ".join(assignments(each.overrides))) for each in jobs
    )
    rows = [(*names, count) for names, count in sorted(counts.items())]
    print(tabulate(rows, ["method", "backbone", "preset", "stage", "changes", "jobs"]))
    if not yes:
        confirm(f"\nDelete these {len(jobs)} jobs and their weights for good?", abort=True)
    print(f"Deleted {len(harness.remove([each.id for each in jobs], results=results))} jobs.")


def source(
    job: Annotated[str, Argument(metavar="ID", help="A job's id, or a row's group from scores.csv.")],
    other: Annotated[str | None, Argument(metavar="[OTHER]", help="A second one, to print the diff.")] = None,
    results: Results = Path("results"),
) -> None:
    """Print the source behind a result, or how two results' code differs."""
    print(harness.source(job, other, results))
