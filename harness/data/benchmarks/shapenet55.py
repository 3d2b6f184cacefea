"""ShapeNet55: ShapeNetCore (Chang et al. 2015) as sampled for Point-BERT. Its loaders all normalise the clouds."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.data.benchmarks.layout import Layout, labelled_arrays, list_entries, read_normalised
from harness.data.formats.arrays import read_array, read_header
from harness.data.parallel import read_files
from harness.data.places import download_folder
from harness.data.shapes import Contents, Problem, Shape, parsing, problems_error
from harness.errors import HarnessError, MissingDataError

CLOUDS = "shapenet_pc"
LISTS = ("train.txt", "test.txt")
FETCHED_LISTS = "ShapeNet55-lists"
ARCHIVES = ("shapenet_train.npz", "shapenet_test.npz")
CLASSES = 55


def _lists(folder: Path) -> list[Path]:
    fetched = (root / FETCHED_LISTS for root in (folder, *folder.parents, download_folder()))
    for place in (folder, folder / "ShapeNet-55", *fetched):
        if all((place / name).is_file() for name in LISTS):
            return [place / name for name in LISTS]
    raise MissingDataError(
        f"shapenet55 is in {folder}, but without train.txt and test.txt, which its archive lacks. "
        "Run `python -m harness data fetch shapenet55`."
    )


def _npy_files(folder: Path) -> list[str]:
    lists = _lists(folder)
    return [*map(str, lists), *(f"{CLOUDS}/{name}" for path in lists for name in list_entries(path))]


def _read_npy(folder: Path) -> Contents:
    train, test = map(list_entries, _lists(folder))
    if others := [name for name in train + test if not name.endswith(".npy")]:
        raise problems_error(str(folder), (Problem(name, "is listed, but is not a .npy file") for name in others))
    synsets = sorted({name.partition("-")[0] for name in train + test})

    def shapes(names: list[str]) -> Iterator[Shape | Problem]:
        entries = [(f"{CLOUDS}/{name}", synsets.index(name.partition("-")[0])) for name in names]
        return read_files(folder, entries, read_normalised)

    return Contents(shapes(train), shapes(test), len(train + test), tuple(synsets))


def _archive_labels(path: Path) -> list[int]:
    damaged = parsing(f"{path} is missing or damaged; make it again, or remove both .npz files.")
    with damaged, zipfile.ZipFile(path) as archive, archive.open("labels.npy") as file:
        return read_array(file).reshape(-1).astype(np.int64).tolist()


def _archive_shapes(path: Path, labels: list[int]) -> Iterator[Shape | Problem]:
    """An .npz file's shapes, read one by one, where NumPy would read all 4 GB at once."""
    try:
        with parsing("is truncated or damaged"), zipfile.ZipFile(path) as archive, archive.open("data.npy") as file:
            shape, is_fortran, dtype = read_header(file)
            if is_fortran or len(shape) != 3 or shape[0] != len(labels):
                raise HarnessError(f"has data of shape {shape} for {len(labels):,} labels, or not in C order")
            size = math.prod(shape[1:]) * dtype.itemsize
            rows = ((np.frombuffer(file.read(size), dtype).reshape(shape[1:]), label) for label in labels)
            yield from labelled_arrays(path.name, rows, CLASSES, normalise=True)
    except HarnessError as error:
        yield Problem(path.name, str(error))


def _read_archives(folder: Path) -> Contents:
    labels = {folder / name: _archive_labels(folder / name) for name in ARCHIVES}
    train, test = (_archive_shapes(*archive) for archive in labels.items())
    return Contents(train, test, sum(map(len, labels.values())), tuple(map(str, range(CLASSES))))


LAYOUTS = (
    Layout(
        "shapenet55",
        ".npz caches",
        "ShapeNet55",
        lambda folder: (folder / ARCHIVES[0]).is_file(),
        lambda _: list(ARCHIVES),
        _read_archives,
        shapes=(41952, 10518),
        classes=CLASSES,
        points=8192,
    ),
    Layout(
        "shapenet55",
        ".npy files",
        "ShapeNet55",
        lambda folder: (folder / CLOUDS).is_dir(),
        _npy_files,
        _read_npy,
        shapes=(41952, 10518),
        classes=CLASSES,
        points=8192,
    ),
)
