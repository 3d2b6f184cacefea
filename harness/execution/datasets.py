"""The datasets of a job, each read once a command, and kept from leaking into each other."""

import os
from dataclasses import replace
from pathlib import Path

from harness.data.catalog import BENCHMARKS, DEMO_DATASETS, load_dataset
from harness.data.dataset import Dataset
from harness.data.demo import demo_dataset
from harness.data.overlap import shared_shapes, without
from harness.data.splitting import for_validation
from harness.differences import Difference
from harness.errors import HarnessError, unknown
from harness.execution.request import Source
from harness.plugins.loading import once_a_command
from harness.runs.job import Inputs
from harness.words import name_a_few


def is_demo(source: Source) -> bool:
    return isinstance(source, str) and source in DEMO_DATASETS


def load(source: Source, inputs: Inputs) -> Dataset:
    if not isinstance(source, str | os.PathLike):
        return source
    if is_demo(source):
        return once_a_command(str(source), lambda: demo_dataset(str(source)))
    if source not in BENCHMARKS and not Path(source).expanduser().exists():
        if not isinstance(source, str) or "/" in source:
            raise HarnessError(f"There is no folder at {source}.")
        raise unknown("dataset", source, [*BENCHMARKS, *DEMO_DATASETS, "or the path of a folder"])
    arguments = source if isinstance(source, str) else Path(source), inputs.data_folder, inputs.up_axis, inputs.columns
    return once_a_command(arguments, lambda: load_dataset(*arguments))


def scored_set(inputs: Inputs) -> Dataset:
    """The dataset to score on. Its `test` holds the validation shapes, if those were asked for."""
    whole = load(inputs.datasets["scored"], inputs)
    return once_a_command(("val", id(whole)), lambda: for_validation(whole)) if inputs.validating else whole


def _shared(pretraining: Dataset, scored: Dataset) -> list[tuple[int, int]]:
    key = "shared", pretraining.fingerprint, scored.fingerprint
    return once_a_command(key, lambda: shared_shapes(pretraining.train, scored.test))


def pretraining_set(inputs: Inputs) -> Dataset:
    """The dataset to pretrain on, without any shapes that are scored for validation."""
    whole = load(inputs.datasets["pretraining"], inputs)
    if not (inputs.validating and (rows := sorted({row for row, _ in _shared(whole, scored_set(inputs))}))):
        return whole
    held_out = Difference("held_out", text="validation shapes are left out of pretraining")
    rest = once_a_command(("without", id(whole), *rows), lambda: without(whole, rows))
    return replace(rest, differences=(*rest.differences, held_out))


def how_read(dataset: Dataset) -> list[str]:
    """A line on a user's own files, whose up axis the harness cannot check."""
    if dataset.benchmark or not dataset.up_axis:
        return []
    return [f"Reading {dataset.name} with {dataset.up_axis} up. If that is wrong, so are the results: set --up-axis."]


def not_pretrained_on(dataset: Dataset) -> list[str]:
    """A line on the shapes of a user's pretraining set that are kept for scoring, if there are any."""
    kept = len(dataset.test) + len(dataset.validation or ())
    if dataset.benchmark or not kept:
        return []
    return [
        f"Pretraining on {len(dataset.train):,} shapes of {dataset.name}, and not on its {kept:,} test or validation "
        "shapes. To pretrain on all of them, give a --pretrain-data without classes or splits, and score on other data."
    ]


def overlap(pretraining: Dataset, scored: Dataset, allowed: bool) -> list[Difference]:
    """Refuses to score shapes that were pretrained on. Official benchmarks stay as the papers used them."""
    if pretraining.benchmark and scored.benchmark:
        return []
    if not (leaked := sorted({row for _, row in _shared(pretraining, scored)})):
        return []
    fact = f"{len(leaked):,} of the {len(scored.test):,} scored shapes of {scored.name}"
    if allowed:
        return [Difference("overlap", str(len(leaked)), f"pretrained on {fact}")]
    names = (f"row {row}" if scored.test.names is None else str(scored.test.names[row]) for row in leaked)
    raise HarnessError(
        f"The pretraining set {pretraining.name} holds at least {fact}, such as {name_a_few(names, 3)}. "
        "That would flatter the scores. Pretrain on the training shapes alone, "
        "or pass --allow-overlap, which the report then shows."
    )


def refuse_leaked_weights(differences: list[Difference], allowed: bool) -> None:
    """Refuses imported weights whose own file says that they were pretrained on scored shapes."""
    if not allowed and (leaks := [str(each) for each in differences if each.key == "overlap"]):
        raise HarnessError(
            f"These weights were {' and '.join(leaks)}. That would flatter the scores of those shapes. "
            "To score them all the same, pass --allow-overlap, which the report then shows."
        )
