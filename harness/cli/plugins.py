"""The commands about plug-ins: `list`, `new-method` and `check`."""

import textwrap
from typing import Annotated

from tabulate import tabulate
from typer import Argument, Option

import harness
from harness.errors import HarnessError
from harness.execution.catalogue import BENCH_JOBS, catalogue


def show(
    name: Annotated[str | None, Argument(help="A method, backbone or protocol whose settings to show.")] = None,
    preset: Annotated[str, Option(metavar="demo|small|paper", help="The preset whose values to show.")] = "paper",
    backbone: Annotated[str | None, Option(help="The backbone whose values to show.")] = None,
) -> None:
    """List methods, backbones, protocols, datasets and ablations, or one's settings."""
    if name:
        table = harness.settings_of(name, preset, backbone)
        rows = table.to_numpy().tolist()
        print(table.attrs["heading"], end="\n\n")
        if rows:
            print(tabulate(rows, list(table.columns), maxcolwidths=[None, 22, 44], disable_numparse=True))
        else:
            print("It has no settings.")
        return
    for kind, entries in catalogue().items():
        print(f"{kind.capitalize()}s")
        for entry, summary in entries.items():
            line = textwrap.fill(summary, 100, initial_indent=f"  {entry:<23} ", subsequent_indent=" " * 26)
            print(line or f"  {entry}")
        print()
    print("Benchmark jobs")
    print(textwrap.indent(textwrap.fill(", ".join(BENCH_JOBS), 98, break_on_hyphens=False), "  "))
    print("\nFor the settings of a method, backbone or protocol: python -m harness list NAME")


def new_method(name: Annotated[str, Argument(help="Such as my-idea.")]) -> None:
    """Write a small method that already trains, under ./methods."""
    path = harness.new_method(name)
    print(f"Wrote {path}. Edit it, then test it with: python -m harness check {name}")


def check(
    name: Annotated[str, Argument(help="A method's name, or the path of its file.")],
    backbone: Annotated[str | None, Option(help="Default: the method's own.")] = None,
    device: Annotated[str, Option(help="Such as cuda, for a backbone whose kernels need it.")] = "cpu",
) -> None:
    """Test a method against the contract, and say what to fix."""
    table = harness.check(name, backbone, device=device, show=True)
    if failed := table["check"][~table["passed"]].tolist():
        raise HarnessError(f"{name} failed: {', '.join(failed)}.")
    print(f"{name} passed every check.")
