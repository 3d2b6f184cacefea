"""ShapeNet55: ShapeNetCore (Chang et al. 2015) as sampled for Point-BERT. Its loaders all normalise the clouds."""

from collections.abc import Iterator
from pathlib import Path

from harness.data.benchmarks.layout import Layout, words
from harness.data.formats.arrays import load_npy
from harness.data.parallel import read_files
from harness.data.places import download_folder
from harness.data.shapes import Contents, Problem, Shape, checked, normalised
from harness.errors import MissingDataError

CLOUDS = "shapenet_pc"
LISTS = ("train.txt", "test.txt")
CLASSES = 55


def _lists(folder: Path) -> list[Path]:
    for place in (folder, folder / "ShapeNet-55", folder.parent / "ShapeNet55", download_folder() / "ShapeNet55"):
        if all((place / name).is_file() for name in LISTS):
            return [place / name for name in LISTS]
    raise MissingDataError(
        f"shapenet55 is in {folder}, but without train.txt and test.txt, which its archive lacks. "
        "Run `python -m harness data fetch shapenet55`."
    )


def _npy_files(folder: Path) -> list[str]:
    lists = _lists(folder)
    return [*map(str, lists), *(f"{CLOUDS}/{name}" for path in lists for name in words(path))]


def _read_cloud(path: Path) -> Shape:
    return normalised(checked(load_npy(path)))


def _read_npy(folder: Path) -> Contents:
    train, test = map(words, _lists(folder))
    synsets = sorted({name.partition("-")[0] for name in train + test})

    def shapes(names: list[str]) -> Iterator[Shape | Problem]:
        entries = [(f"{CLOUDS}/{name}", synsets.index(name.partition("-")[0])) for name in names]
        return read_files(folder, entries, _read_cloud)

    return Contents(shapes(train), shapes(test), len(train + test), tuple(synsets))


LAYOUTS = (
    Layout(
        "shapenet55",
        ".npy files",
        lambda folder: (folder / CLOUDS).is_dir(),
        _npy_files,
        _read_npy,
        shapes=(41952, 10518),
        classes=CLASSES,
        points=8192,
    ),
)
