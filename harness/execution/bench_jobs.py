"""The jobs of `bench`, apart from their code so that listing them is instant."""

import tomllib
from pathlib import Path
from typing import Literal, NamedTuple


class BenchJob(NamedTuple):
    method: str
    backbone: str
    work: Literal["pretraining", "classification", "segmentation", "features"]
    batch: int  # the paper's
    stored_points: int  # in the dataset that the paper uses


JOBS = {
    name: BenchJob(**fields) for name, fields in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items()
}
