"""What the TOML file beside each method says: its paper's figures, and whether it is the control."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from harness.plugins.discovery import discover
from harness.runs.records import Selection
from harness.toml_files import Entry, reading

CLAIM_SIGN = "@"
MATCHED_ON = ("method", "backbone", "protocol", "dataset", "setting", "metric", "selection")


class Figure(Entry):
    """One published number."""

    method: str
    backbone: str
    protocol: str
    dataset: str
    setting: str
    metric: str
    selection: Selection
    mean: float
    std: float | None = None
    n: int | None = None  # None where the paper does not say
    spread: str = "seeds"
    pretrain_data: str | None = None
    hardware: str = ""
    paper: str
    where: str  # the table or section
    rule: str  # how the paper chose the number, in words
    note: str = ""  # a known misprint or doubt
    differences: tuple[str, ...] = ()  # that hold for every run of ours, and rule out a verdict
    departures: tuple[str, ...] = ()  # that hold for every run of ours, and leave the verdict standing
    accepted: tuple[str, ...] = ()  # patterns of a run's differences that leave the verdict standing
    # Patterns of differences that the paper's run has too, and what to say without one.
    needs: dict[str, str] = Field(default_factory=dict)

    @property
    def source(self) -> str:
        return f"{self.paper}, {self.where}"


class Control(Entry):
    """Marks the method that does not train, which gains are measured from."""

    exempt: tuple[str, ...] = ()  # protocol settings in which it may differ from those that it is the control of


def read_figures(path: Path, method: str) -> list[Figure]:
    """A figure inherits the keys of its `[[published.tables]]` entry, which inherits those of `[published]`."""
    with reading(path) as content:
        shared = content.get("published", {})
        return [
            Figure.model_validate(
                {key: value for key, value in (shared | table | figure).items() if key not in ("tables", "figures")}
                | {"method": method}
            )
            for table in shared.get("tables", [])
            for figure in table.get("figures", [{}])
        ]


def claimed_method(name: str) -> str:
    """Imported weights named `METHOD@LABEL` are compared with that method's figures."""
    return name.partition(CLAIM_SIGN)[0]


def figure_files() -> dict[str, Path]:
    """By method."""
    paths = {name: plugin.path.with_suffix(".toml") for name, plugin in discover("method").items()}
    return {name: path for name, path in paths.items() if path.is_file()}


def published_figures(methods: Iterable[str]) -> dict[tuple[str, ...], Figure]:
    """The figures of those methods that have any, by their values of `MATCHED_ON`."""
    files = figure_files()
    return {
        tuple(getattr(figure, field) for field in MATCHED_ON): figure
        for method in methods
        if claimed_method(method) in files
        for figure in read_figures(files[claimed_method(method)], method)
    }


def controls(methods: Iterable[str]) -> dict[str, Control]:
    """Those of the methods whose file has a `[control]` table."""
    files, found = figure_files(), {}
    for method in files.keys() & methods:
        with reading(files[method]) as content:
            if "control" in content:
                found[method] = Control.model_validate(content["control"])
    return found
