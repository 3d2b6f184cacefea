"""All that a command can name, found without importing any of it."""

from harness.ablations import ablations
from harness.data.catalog import BENCHMARKS
from harness.data.demo_names import DEMO_DATASETS
from harness.plugins.discovery import KINDS, discover


def catalogue() -> dict[str, dict[str, str]]:
    """One-line summaries by kind and name."""
    plugins = {str(kind): {name: plugin.summary() for name, plugin in discover(kind).items()} for kind in KINDS}
    datasets = {name: entry.summary for table in (BENCHMARKS, DEMO_DATASETS) for name, entry in table.items()}
    tables = {
        name: ", ".join(filter(None, (each.method, each.where))) + f": {each.title}"
        for name, each in ablations().items()
    }
    return plugins | {"dataset": datasets, "ablation": tables}
