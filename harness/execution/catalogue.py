"""The plug-ins, datasets, ablations and benchmark jobs that a command can name, found without importing them."""

import tomllib
from pathlib import Path
from typing import Literal, NamedTuple

from harness.data.catalog import BENCHMARKS, DEMO_DATASETS
from harness.plugins.discovery import KINDS, discover
from harness.plugins.published import ablations


class BenchJob(NamedTuple):
    method: str
    backbone: str
    work: Literal["pretraining", "classification", "segmentation", "features"]
    batch: int  # the paper's
    stored_points: int  # in the dataset that the paper uses


_BENCH_FILE = Path(__file__).with_name("bench_jobs.toml")
BENCH_JOBS = {name: BenchJob(**fields) for name, fields in tomllib.loads(_BENCH_FILE.read_text()).items()}


def catalogue() -> dict[str, dict[str, str]]:
    """One-line summaries by kind and name."""
    plugins = {str(kind): {name: plugin.summary() for name, plugin in discover(kind).items()} for kind in KINDS}
    datasets = {name: entry.summary for table in (BENCHMARKS, DEMO_DATASETS) for name, entry in table.items()}
    tables = {
        name: ", ".join(filter(None, (each.method, each.where))) + f": {each.title}"
        for name, each in ablations().items()
    }
    return plugins | {"dataset": datasets, "ablation": tables}
