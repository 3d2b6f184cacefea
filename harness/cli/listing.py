import textwrap
from typing import Annotated

from tabulate import tabulate
from typer import Argument, Option

from harness.runs.bench_jobs import JOBS
from harness.runs.catalogue import catalogue


def show(
    name: Annotated[str | None, Argument(help="A method, backbone or protocol whose settings to show.")] = None,
    preset: Annotated[str, Option(metavar="demo|small|paper", help="The preset whose values to show.")] = "paper",
    backbone: Annotated[str | None, Option(help="The backbone whose values to show.")] = None,
) -> None:
    """List methods, backbones, protocols, datasets and ablations, or one's settings."""
    if name:
        from harness.runs.describe import settings_of

        table = settings_of(name, preset, backbone)
        rows = table.to_numpy().tolist()
        print(
            table.attrs["heading"],
            tabulate(rows, list(table.columns), maxcolwidths=[None, 22, 44], disable_numparse=True)
            if rows
            else "It has no settings.",
            sep="\n\n",
        )
        return
    for kind, entries in catalogue().items():
        print(f"{kind.capitalize()}s")
        for entry, summary in entries.items():
            print(
                textwrap.fill(summary, 100, initial_indent=f"  {entry:<23} ", subsequent_indent=" " * 26)
                or f"  {entry}"
            )
        print()
    print(
        "Benchmark jobs",
        textwrap.fill(", ".join(JOBS), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False),
        sep="\n",
    )
    print("\nFor the settings of a method, backbone or protocol: python -m harness list NAME")
