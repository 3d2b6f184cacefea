"""The `data` commands."""

from pathlib import Path
from typing import Annotated

import typer

from harness.data.catalog import data_folder, load_dataset
from harness.data.places import cache_folder, destination

app = typer.Typer(help="Show which datasets are present; fetch or import the others.")

DataOption = Annotated[
    Path | None, typer.Option("--data", help="The data folder. By default HARNESS_DATA, else your user data folder.")
]


@app.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    data: DataOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Read every file, and list differences from the official releases.")
    ] = False,
    dataset: Annotated[str | None, typer.Option(help="Check just this benchmark, or this folder of your own.")] = None,
    up_axis: Annotated[
        str | None,
        typer.Option(help="The axis that points up in your own clouds. By default the one that they state, else y."),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(help="Your files' columns in order, such as id,x,y,z; or from their header, as x=px,y=py,z=pz."),
    ] = None,
) -> None:
    context.obj = data
    if context.invoked_subcommand:
        return
    if dataset is None:
        _print_survey(data_folder(data), check)
        return
    from harness.data.status import describe

    loaded = load_dataset(dataset, data_folder(data), up_axis, columns)
    typer.echo("\n    ".join([loaded.name, *describe(loaded)]))


@app.command()
def fetch(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help="modelnet40, shapenetpart and shapenet55 (its lists), which are the default; "
            "or modelnet40-resampled, modelnet40-meshes."
        ),
    ] = None,
    data: DataOption = None,
    mirror: Annotated[str | None, typer.Option(help="The address of a folder to download from instead.")] = None,
) -> None:
    """Download the datasets that need no agreement."""
    from harness.data.downloads import fetch_all

    folder = destination(data or context.obj)
    fetch_all(names or [], folder, mirror)
    _print_survey(folder)


@app.command("import")
def import_(
    context: typer.Context,
    archive: Annotated[Path, typer.Argument(help="A benchmark's .zip, .tar or .tar.gz, such as h5_files.zip.")],
    data: DataOption = None,
) -> None:
    """Unpack an archive that you downloaded into the data folder."""
    from harness.data.archives import import_archive

    folder = destination(data or context.obj)
    for added in import_archive(archive, folder):
        typer.echo(f"Imported {added}")
    _print_survey(folder)


def _print_survey(folder: Path | None, check: bool = False) -> None:
    from harness.data.status import survey

    typer.echo(f"Data folder: {folder or f'none yet; downloads go to {destination(None)}'}")
    typer.echo(f"Converted copies: {cache_folder()}\n")
    states = set()
    for status in survey(folder, check):
        typer.echo("\n    ".join([f"{status.name}: {status.state}", *status.details]))
        states.add(status.state)
    if check and "unusable" in states:
        raise typer.Exit(1)
