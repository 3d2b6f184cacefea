from typing import Annotated

from typer import Argument, Option

from harness.authoring import scaffold
from harness.errors import HarnessError


def new_method(name: Annotated[str, Argument(help="Such as my-idea.")]) -> None:
    """Write a small method that already trains, under ./methods."""
    path = scaffold.new_method(name)
    print(f"Wrote {path}. Edit it, then test it with: python -m harness check {name}")


def check(
    name: Annotated[str, Argument(help="A method's name, or the path of its file.")],
    backbone: Annotated[str | None, Option(help="Default: the method's own.")] = None,
) -> None:
    """Test a method against the contract, and say what to fix."""
    from harness.authoring import api

    table = api.check(name, backbone, show=True)
    if failed := table["check"][~table["passed"]].tolist():
        raise HarnessError(f"{name} failed: {', '.join(failed)}.")
    print(f"{name} passed every check.")
