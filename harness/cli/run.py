import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from harness.cli import options


def run(
    method: Annotated[list[str] | None, Option(help="A name, a comma list or all.")] = None,
    protocol: Annotated[list[str] | None, Option(help="A name, a comma list or all. Default: linear-probe.")] = None,
    backbone: Annotated[
        list[str] | None, Option(help="A name, a comma list or all. Default: the method's own.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Weights to score, ours or another repository's.")
    ] = None,
    name: Annotated[
        str | None,
        Option(
            help="The checkpoint's name in the tables. Default: the file's. METHOD@LABEL adds that paper's figures."
        ),
    ] = None,
    recipe: Annotated[
        str, Option(metavar="backbone|method", help="Fine-tune all methods alike, or each as its own paper does.")
    ] = "backbone",
    dataset: Annotated[
        list[str] | None, Option(help="Names or folders to score on. Default: the protocol's own.")
    ] = None,
    pretrain_data: Annotated[str | None, Option(help="A name or a folder. Default: the method's own.")] = None,
    data: options.Data = None,
    up_axis: options.UpAxis = "y",
    preset: Annotated[
        str | None, Option(metavar="demo|small|paper", help="Default: demo without data, small without a GPU.")
    ] = None,
    seeds: Annotated[int | None, Option(help="Seeds or folds of each score. Default: 10, or 3 in the demo.")] = None,
    pretrain_seeds: Annotated[int, Option(help="Pretraining runs of each method.")] = 1,
    settings: options.Set = None,
    results: Annotated[Path, Option(metavar="DIR", help="Where records and weights go.")] = Path("results"),
    device: options.Device = None,
    precision: options.Precision = None,
    compile: options.Compile = "auto",
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log pretraining curves to TensorBoard.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and the time it will take here.")] = False,
) -> None:
    """Pretrain where needed, then score. Finished jobs are not run again."""
    arguments: dict[str, Any] = locals() | {"settings": options.parse_settings(settings)}
    arguments["protocol"] = protocol or "linear-probe"
    from harness.runs import api

    try:
        api.run(**arguments)
    except KeyboardInterrupt:
        print("\nStopped. Finished jobs are kept, and the same command goes on from there.", file=sys.stderr)
        raise
