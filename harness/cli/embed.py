from pathlib import Path
from typing import Annotated, Any

from typer import Option

from harness.cli import options


def embed(
    dataset: Annotated[str, Option(help="A name or a folder.")],
    checkpoint: Annotated[Path | None, Option(metavar="FILE", help="Weights of ours or of another repository.")] = None,
    method: Annotated[str | None, Option(help="Or a method that `run` has pretrained in --results.")] = None,
    backbone: Annotated[str | None, Option(help="Chooses among the method's pretrainings.")] = None,
    preset: Annotated[str | None, Option(metavar="demo|small|paper", help="Likewise.")] = None,
    pretrain_seed: Annotated[int, Option(help="Likewise.")] = 0,
    results: Annotated[Path, Option(metavar="DIR", help="Where the method's weights are.")] = Path("results"),
    data: options.Data = None,
    up_axis: options.UpAxis = "y",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="backbone.KEY=VALUE", help="A setting that the weights do not fix.")
    ] = None,
    seed: Annotated[int, Option(help="Of the points and patches that are drawn.")] = 0,
    device: options.Device = None,
    out: Annotated[Path, Option(metavar="FILE", help="The .npz file to write.")] = Path("features.npz"),
) -> None:
    """Export the features of a dataset, with its labels, as .npz."""
    arguments: dict[str, Any] = locals() | {"settings": options.parse_settings(settings)}
    from harness.runs import embedding

    embedding.embed(**arguments)
