import textwrap
from typing import Annotated

from tabulate import tabulate
from typer import Argument, Option

from harness.data.catalog import BENCHMARKS
from harness.data.demo_names import DEMO_DATASETS
from harness.discovery import KINDS, discover
from harness.runs.bench_jobs import JOBS


def show(
    name: Annotated[str | None, Argument(help="A method, backbone or protocol whose settings to show.")] = None,
    preset: Annotated[str, Option(metavar="demo|small|paper", help="The preset whose values to show.")] = "paper",
    backbone: Annotated[str | None, Option(help="The backbone whose values to show.")] = None,
) -> None:
    """List methods, backbones, protocols and datasets, or one's settings."""
    if name:
        from harness.runs.describe import settings_of

        heading, table = settings_of(name, preset, backbone)
        rows = table.to_numpy().tolist()
        print(
            heading,
            tabulate(rows, list(table.columns), maxcolwidths=[None, 22, 44], disable_numparse=True)
            if rows
            else "It has no settings.",
            sep="\n\n",
        )
        return
    sections = {f"{kind}s": {name: plugin.summary() for name, plugin in discover(kind).items()} for kind in KINDS}
    sections["datasets"] = {name: entry.summary for name, entry in (BENCHMARKS | DEMO_DATASETS).items()}
    for heading, entries in sections.items():
        print(heading.capitalize(), *(f"  {name:<24}{summary}" for name, summary in entries.items()), "", sep="\n")
    print(
        "Benchmark jobs",
        textwrap.fill(", ".join(JOBS), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False),
        sep="\n",
    )
    print("\nFor the settings of a method, backbone or protocol: python -m harness list NAME")
