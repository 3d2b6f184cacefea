"""Chooses the preset, and loads each dataset of a run once."""

from pathlib import Path
from typing import cast, get_args

from harness.data.catalog import BENCHMARKS, data_folder, load_dataset
from harness.data.dataset import Dataset
from harness.data.demo import demo_dataset
from harness.data.demo_names import DEMO_DATASETS, DEMO_PRETRAINING
from harness.errors import HarnessError, MissingDataError, unknown
from harness.runs.request import Request, Source, listed
from harness.settings import Preset
from harness.training.engine import Engine


def named_preset(name: str) -> Preset:
    if name not in get_args(Preset):
        raise unknown("preset", name, get_args(Preset))
    return cast(Preset, name)


def _is_demo(source: Source) -> bool:
    return isinstance(source, str) and source in DEMO_DATASETS


def choose_preset(request: Request, folder: Path | None, engine: Engine) -> tuple[Preset, str]:
    """The preset, and a sentence that says why and how to get another."""
    if request.preset:
        unused = request.preset == "demo" and folder and not request.dataset
        return named_preset(request.preset), "as asked." + (
            " It uses your data only if you name a --dataset." if unused else ""
        )
    named = [source for source in (*listed(request.dataset), request.pretrain_data) if source is not None]
    if not folder and all(map(_is_demo, named)):
        return "demo", (
            "as there is no data folder: generated shapes, tiny models. "
            "For real data, pass --data DIR or run `python -m harness data`."
        )
    if engine.device.type == "cuda":
        return "paper", "as there is real data and a GPU. For a quick run, pass --preset small or demo."
    return "small", "as there is real data but no GPU: reduced models. For the published ones, pass --preset paper."


class Sources:
    def __init__(self, request: Request, engine: Engine) -> None:
        self.request, self.folder = request, data_folder(request.data)
        self.preset, self.reason = choose_preset(request, self.folder, engine)
        self.loaded: dict[str | Path, Dataset | MissingDataError] = {}

    def _read(self, source: str | Path) -> Dataset:
        if _is_demo(source):
            return demo_dataset(str(source))
        if source not in BENCHMARKS and not Path(source).expanduser().exists():
            if isinstance(source, Path) or "/" in source:
                raise HarnessError(f"There is no folder at {source}.")
            raise unknown("dataset", source, [*BENCHMARKS, *DEMO_DATASETS, "or the path of a folder"])
        return load_dataset(source, self.folder, self.request.up_axis)

    def load(self, source: Source) -> Dataset:
        if isinstance(source, Dataset):
            return source
        if source not in self.loaded:
            try:
                self.loaded[source] = self._read(source)
            except MissingDataError as error:
                self.loaded[source] = error
        if isinstance(found := self.loaded[source], MissingDataError):
            raise found
        return found

    def to_score(self, defaults: tuple[str, ...]) -> list[Source]:
        """The datasets asked for, or else a protocol's own."""
        if asked := listed(self.request.dataset):
            return asked
        by_role = {demo.role: name for name, demo in DEMO_DATASETS.items()} if self.preset == "demo" else {}
        return [by_role.get(name, name) for name in defaults]

    def to_pretrain(self, default: str | None, scored: Dataset | None) -> Dataset:
        if self.request.pretrain_data is not None:
            return self.load(self.request.pretrain_data)
        if default is None and scored is not None and not _is_demo(scored.name):
            return scored
        if self.preset == "demo":
            return self.load(DEMO_PRETRAINING)
        try:
            return self.load(default or "modelnet40")
        except MissingDataError as error:
            other = "DIR" if default == "modelnet40" else "modelnet40, or --pretrain-data DIR"
            raise MissingDataError(f"{error} Or pretrain on other shapes: --pretrain-data {other}.") from None
