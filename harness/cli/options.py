"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from harness.errors import HarnessError

Data = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of the benchmarks. Default: HARNESS_DATA.")]
UpAxis = Annotated[str, typer.Option(metavar="[-]x|y|z", help="Which way is up in your own clouds.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: cuda where there is one.")]
Precision = Annotated[str | None, typer.Option(help="float32, bfloat16 or float16. Default: 16 bits on CUDA only.")]
Compile = Annotated[str, typer.Option(metavar="auto|always|never", help="auto compiles long runs on CUDA.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A method's KEY, backbone.KEY or PROTOCOL.KEY. See `list NAME`."),
]


def parse_settings(pairs: list[str] | None, option: str = "--set") -> dict[str, str]:
    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise HarnessError(f"{option} takes KEY=VALUE, not {pair!r}.")
        settings[key.strip()] = value.strip()
    return settings
