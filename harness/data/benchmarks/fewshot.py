"""The few-shot folds of ModelNet40 that Point-BERT published. Their generator had no seed, so they cannot be remade."""

from dataclasses import replace
from pathlib import Path

from harness.data.benchmarks.layout import labelled_arrays
from harness.data.benchmarks.modelnet import CLASSES
from harness.data.cache import cached
from harness.data.dataset import Dataset
from harness.data.formats.arrays import load_pickle
from harness.data.shapes import Contents
from harness.differences import Difference
from harness.errors import HarnessError

FOLDER_NAME = "ModelNetFewshot"
SETTINGS = ((5, 10), (5, 20), (10, 10), (10, 20))
FOLDS = 10
TEST_SHAPES_PER_CLASS = 20
POINTS = 8192
HOW_TO_GET = (
    "Download the folder https://drive.google.com/drive/folders/1gqvidcQsvdxP_3MdUr424Vkyjb_gt7TW as a zip file, "
    "then run `python -m harness data import` on it."
)


def _setting_folder(folder: Path, way: int, shot: int) -> Path:
    documented = folder / f"{way}way{shot}shot"  # Point-BERT's documents omit the underscore that its loader needs
    return documented if documented.is_dir() else folder / f"{way}way_{shot}shot"


def holds_folds(folder: Path) -> bool:
    return any(_setting_folder(folder, *setting).is_dir() for setting in SETTINGS)


def check_complete(folder: Path, way: int, shot: int) -> None:
    place = _setting_folder(folder, way, shot)
    if absent := [f"{fold}.pkl" for fold in range(FOLDS) if not (place / f"{fold}.pkl").is_file()]:
        raise HarnessError(
            f"The published few-shot folds are incomplete: {place} lacks {', '.join(absent)}. "
            f"Move {folder} away to use seeded folds, or to get them again. {HOW_TO_GET}"
        )


def load_fold(folder: Path, way: int, shot: int, fold: int) -> Dataset:
    if not 0 <= fold < FOLDS:
        raise HarnessError(f"The published few-shot folds are numbered 0 to {FOLDS - 1}; there is no fold {fold}.")
    check_complete(folder, way, shot)
    path = _setting_folder(folder, way, shot) / f"{fold}.pkl"
    dataset = cached("modelnet40", path, "fold", [str(path)], lambda: _read_fold(path, way, shot))
    points = dataset.train.points.shape[1]
    text = f"the few-shot folds have {points:,} points a shape, not {POINTS:,}"
    thinner = (Difference("modelnet40.points", str(points), text),) if points != POINTS else ()
    return replace(dataset, benchmark="modelnet40", differences=thinner + dataset.differences)


def _read_fold(path: Path, way: int, shot: int) -> Contents:
    fold = load_pickle(path)
    try:
        train, test = (
            [(cloud, int(label), int(kind)) for cloud, label, kind in fold[key]] for key in ("train", "test")
        )
        originals = {label: CLASSES[kind] for _, label, kind in train}
        names = tuple(originals[label] for label in range(way))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise HarnessError(f"{path} is not a {way}-way few-shot fold. {HOW_TO_GET}") from error
    if (len(train), len(test)) != (way * shot, way * TEST_SHAPES_PER_CLASS):
        raise HarnessError(
            f"{path} has {len(train)} training and {len(test)} test shapes, "
            f"not {way * shot} and {way * TEST_SHAPES_PER_CLASS}. {HOW_TO_GET}"
        )
    return Contents(
        labelled_arrays("train", (row[:2] for row in train), way),
        labelled_arrays("test", (row[:2] for row in test), way),
        len(train + test),
        names,
    )
