import json
from typing import Annotated, Any

from typer import Argument, Option

from harness.cli import options


def bench(
    job: Annotated[str, Argument(help="One of the benchmark jobs in `list`.")],
    batch: Annotated[int | None, Option(help="Clouds a step. Default: the paper's.")] = None,
    steps: Annotated[int, Option(help="Timed steps, after a warm-up.")] = 5,
    settings: options.Set = None,
    device: options.Device = None,
    precision: options.Precision = None,
    compile: options.Compile = "auto",
) -> None:
    """Time the step that `run` uses, at paper size, and print one line of JSON."""
    arguments: dict[str, Any] = locals() | {"settings": options.parse_settings(settings)}
    from harness.runs.bench import bench as measure

    print(json.dumps(measure(**arguments)))
