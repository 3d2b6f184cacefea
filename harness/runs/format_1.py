"""Reads a record of format 1, which held differences as sentences and left other facts to be guessed."""

import re
from datetime import datetime
from functools import cache
from typing import Any

from harness.differences import Difference
from harness.plugins.loading import BUILT_IN
from harness.plugins.published import Ablation, read_published
from harness.runs.job import CHECKPOINT, SweepRow
from harness.runs.metrics import Metric, usual_metric

# Each sentence that format 1 wrote, with its key and value. Any other is its own key.
_SENTENCES = {
    r"(\w+) preset": ("preset", r"\1"),
    r"([\w.-]+)=(.*)": (r"\1", r"\2"),
    r"its paper's own fine-tuning recipe": ("recipe", "method"),
    r"the backbone's fine-tuning recipe, not its paper's": ("recipe", "backbone"),
    r"imported weights \((.*)\)": ("imported", r"\1"),
    r"an encoder's own weights": ("encoder", ""),
    r"the backbone settings of an imported checkpoint": ("control_of", CHECKPOINT),
    r"the positional MLP is trained": ("train_positions", "true"),
    r"patch centres may lie at the origin": ("origin_centres", ""),
    r"seeded folds, not the published ones": ("folds", "seeded"),
    r"(\S+) is the HDF5 release, with .*": (r"\1.release", "hdf5"),
    r"(\S+) is the \.pts and \.seg release, .*": (r"\1.release", "pts"),
    r"(\S+) is .*the normal_resampled release, .*": (r"\1.release", "normal_resampled"),
    r"(\S+) repeats training shapes as .*": (r"\1.repeats", ""),
}


def _difference(text: str) -> Difference:
    for pattern, (key, value) in _SENTENCES.items():
        if match := re.fullmatch(pattern, text):
            return Difference(match.expand(key), match.expand(value), text)
    return Difference(text)


def _score(score: dict[str, Any]) -> dict[str, Any]:
    metric = usual_metric(score["metric"])
    return score | (metric if metric.better else Metric("higher", "%"))._asdict()  # as format 1 defined them


@cache
def _ablations(method: str) -> tuple[Ablation, ...]:
    path = BUILT_IN["method"] / f"{method.replace('-', '_')}.toml"
    return read_published(path, method).ablations if path.is_file() else ()


def _sweeps(job: dict[str, Any]) -> list[SweepRow]:
    """Format 1 named no sweeps, so a job is taken for each row of a built-in ablation whose settings it has."""
    settings, changed = job["settings"].get("method", {}), job.get("overrides", {}).keys()
    return [
        SweepRow("ablation", table.name, row.label)
        for table in _ablations(job["method"])
        for row in table.rows
        if job.get("protocol") == table.protocol
        and row.settings.items() <= settings.items()
        and not (table.keys - row.settings.keys()) & changed
    ]


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's record. The file stays as it is, and holds the arrays."""
    job, outcome = record["job"], record.get("outcome", {})
    protocol, imported = job.get("protocol"), CHECKPOINT in job["settings"]
    differences = [_difference(text) for text in job.get("differences", [])]
    copies = any(each.key == "control_of" for each in differences)
    roles = {"pretraining": None if imported else job["pretrain_data"], "scored": protocol and job["dataset"]}
    fingerprints = {role: job["fingerprints"][name] for role, name in roles.items() if name in job["fingerprints"]}
    fingerprints |= {name: value for name, value in job["fingerprints"].items() if name not in roles.values()}
    facts = {
        "kind": "evaluate" if protocol else "import" if imported else "pretrain",
        "control": job["method"] == "untrained",
        "control_of": CHECKPOINT if copies else "",
        "per_point": job["settings"].get("backbone", {}).get("trunk") == "segmentation" and not imported,
        "code": {part: version for part, version in job["code"].items() if part != "kernel"},
        "deterministic": "kernel" in job["code"],
        "machine": f"{record['hardware']}, torch {record['versions'].get('torch')}" if protocol == "timing" else "",
        "fingerprints": fingerprints,
        "differences": differences,
        "sweeps": _sweeps(job),
        "requested": datetime.fromisoformat(record["finished"]).timestamp(),
    }
    summary = {name: outcome[name] for name in ("details", "timed_on") if name in outcome}
    rest = {name: value for name, value in record.items() if name != "outcome"}
    return rest | summary | {"job": job | facts, "scores": [_score(score) for score in outcome.get("scores", [])]}
