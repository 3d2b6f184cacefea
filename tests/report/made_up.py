"""Records with made-up scores, shaped like those of real runs."""

import gzip
import hashlib
import random
import re
import shlex

import numpy as np

from harness.differences import Difference
from harness.plugins.published import ablations
from harness.runs.job import Job, SweepRow
from harness.runs.metrics import usual_metric
from harness.runs.records import ARRAYS, Outcome, Record, Score, arrays_path
from harness.runs.store import Store
from harness.settings import assignments

BOTH = ("best", "last")
CLASSIFICATION = ("accuracy", "class_accuracy")
COSTS = (
    "pretrain_seconds",
    "clouds_per_second",
    "peak_memory_mb",
    "warmup_seconds",
    "compile_seconds",
    "probe_seconds",
)
SCANS = ("scanobjectnn-obj-bg", "scanobjectnn-obj-only", "scanobjectnn-pb-t50-rs")
DEMO_NAMES = {
    "modelnet40": "demo-objects",
    "shapenet55": "demo-unlabelled",
    "shapenetpart": "demo-parts",
    **dict(zip(SCANS, ("demo-scans-bg", "demo-scans-only", "demo-scans-hard"), strict=True)),
}


def _hash(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def record(scores=90.0, *, seed=0, pretrain_seed=0, error=None, hardware="CPU", shapes=None, metric=None, **job):
    """`scores` is an SVM accuracy, or values by (setting, metric, selection). A difference may be `KEY=VALUE`."""
    fields = {
        "method": "point-jepa",
        "control": job.get("method") == "untrained",
        "kind": "evaluate" if job.get("protocol", True) else "pretrain",
        "backbone": "transformer",
        "preset": "paper",
        "pretrain_data": "shapenet55",
        "protocol": "linear-probe",
        "dataset": "modelnet40",
        "code": {"method": "1"},
        "precision": "float32",
        "fingerprints": {},
    } | job
    fields["settings"] = {"backbone": {}} | job.get("settings", {})
    texts = job.get("differences", ())
    fields["differences"] = [_difference(each) for each in texts]
    outside_the_id = {"sweeps", "tags", "requested", "planned_seeds", "parent"}
    fields.setdefault("group", _hash(sorted(item for item in fields.items() if item[0] not in outside_the_id)))
    if not isinstance(scores, dict):
        scores = {("svm", "accuracy", "last"): scores}
    readings = [
        Score(setting=setting, metric=name, selection=rule, value=value, **(metric or usual_metric(name))._asdict())
        for (setting, name, rule), value in scores.items()
        if not error
    ]
    seeds = {"seed": seed, "pretrain_seed": pretrain_seed}
    job = Job(id=_hash(fields["group"], seeds), **seeds, **fields)
    facts = {"seconds": 1.0, "finished": "2025-01-01T00:00:00Z", "hardware": hardware, "versions": {}}
    made = Record(job=job, scores=readings, error=error, **facts)
    made.outcome = Outcome(per_shape=shapes or {})
    return made


def _difference(text):
    if isinstance(text, Difference) or not re.fullmatch(r"[\w.-]+=\S+", text):
        return Difference(text) if isinstance(text, str) else text
    return Difference(*text.split("=", 1))


def seeds(values, **job):
    job.setdefault("planned_seeds", len(values))
    return [record(value, seed=seed, **job) for seed, value in enumerate(values)]


def probe(correct, **job):
    """A linear probe for each row of `correct`, which says for each test shape whether it was classified rightly."""
    rows = np.array(correct, dtype=int, ndmin=2)
    labels = np.arange(rows.shape[1]) % 7
    job.setdefault("planned_seeds", len(rows))
    shapes = [{"labels": labels.tolist(), "svm/last": (labels + 1 - row).tolist()} for row in rows]
    return [record(100 * rows[seed].mean(), seed=seed, shapes=own, **job) for seed, own in enumerate(shapes)]


def noisy_probe(accuracy, n=5, **job):
    """On 1,000 shapes that are as hard for one method as for another."""
    hardness = np.random.default_rng(0).permutation(np.linspace(0, 100, 1000))
    noise = np.random.default_rng(int(_hash(sorted(item for item in job.items() if item[0] != "sweeps")), 16)).normal(
        0, 2, (n, 1000)
    )
    return probe(hardness + noise < accuracy, **job)


def voting(accuracy, spread, n=10, **job):
    """Fine-tuning seeds that scatter by `spread`, and ten voting seeds of the first one's model, which barely do."""
    job, draw = job | {"protocol": "finetune"}, random.Random(accuracy)
    values = [{("no-voting", "accuracy", rule): accuracy + spread * (-1) ** seed for rule in BOTH} for seed in range(n)]
    tuned = seeds(values, setting="no-voting", **job)
    votes = [{("voting", "accuracy", rule): accuracy + draw.uniform(-0.02, 0.02) for rule in BOTH} for _ in range(10)]
    return tuned + seeds(votes, setting="voting", spread="voting seeds", parent=tuned[0].job.id, **job)


# The values at the paper preset of the settings that the ablations vary.
DEFAULTS = {
    "point-jepa": {
        "targets": 4,
        "target_ratio": [0.15, 0.2],
        "target_sampling": "contiguous",
        "predictor_depth": 6,
        "context_ratio": [0.4, 0.75],
        "context_sampling": "contiguous",
        "sequencer_start": "least-sum",
    },
    "point-jem": {"jed_weight": 1.0, "jeo_weight": 1.0, "ti_weight": 1.0, "units": 32, "projector_depth": 2},
}


def variant(accuracy, changes, method="point-jepa", n=3, **job):
    """A probe of the method with `--set` changes."""
    defaults = DEFAULTS.get(method, {})
    overrides = {key: value for key, value in sorted(changes.items()) if defaults.get(key) != value}
    settings = {"method": defaults | overrides}
    differences = [*job.pop("differences", ()), *assignments(overrides)]
    return noisy_probe(
        accuracy, n, method=method, settings=settings, overrides=overrides, differences=differences, **job
    )


def sweep(name, changes=None, accuracy=None, **job):
    """The records of `sweep NAME`, with scores near the published ones, or else all near `accuracy`."""
    ablation = ablations()[name]
    job = {"method": ablation.method, "backbone": ablation.backbone} | job
    job.setdefault("pretrain_data", "modelnet40" if ablation.method == "point-jem" else "shapenet55")
    rows = [(row, [SweepRow("ablation", name, row.label)]) for row in ablation.rows]
    return [
        each
        for row, at in rows
        for each in variant(accuracy or row.mean, row.settings | (changes or {}), sweeps=at, **job)
    ]


def grid_point(accuracy, point, **job):
    """The records of one point of `sweep --grid`."""
    return variant(
        accuracy, point, sweeps=[SweepRow("grid", ",".join(sorted(point)), shlex.join(assignments(point)))], **job
    )


def save(folder, records):
    """As `run` does, it adds to the sweeps of a job that is already there. It skips the slow, safe writes."""
    store = Store(folder)
    (folder / "records").mkdir(parents=True, exist_ok=True)
    for each in records:
        if each.job.sweeps and (earlier := store.read(each.job.id)):
            each.job = each.job.replace(sweeps=[*earlier.job.sweeps, *each.job.sweeps])
        path = store.record_path(each.job.id)
        path.write_text(each.model_dump_json(), encoding="utf-8")
        arrays_path(path).write_bytes(gzip.compress(each.outcome.model_dump_json(include=ARRAYS).encode(), 1))
    return folder


def every_protocol(n=3, preset="paper", pretrain_data="shapenet55", **job):
    """The records of `run --protocol all` for one method."""
    part_metrics = ("instance_miou", "category_miou", "miou/airplane", "miou/car")
    tasks = [
        *(
            ("linear-probe", name, ("svm", "standardised"), CLASSIFICATION, ("last",))
            for name in ("modelnet40", SCANS[0])
        ),
        *(("finetune", name, ("no-voting",), CLASSIFICATION, BOTH) for name in ("modelnet40", *SCANS)),
        ("finetune", "modelnet40", ("voting",), CLASSIFICATION, BOTH),
        *(("few-shot", "modelnet40", (f"{w}-way-{k}-shot",), CLASSIFICATION, BOTH) for w in (5, 10) for k in (10, 20)),
        *(("label-fraction", "modelnet40", (f"{p}%",), CLASSIFICATION, BOTH) for p in (1, 5, 10, 20)),
        ("part-seg", "shapenetpart", ("restricted", "unrestricted"), part_metrics, BOTH),
        ("timing", pretrain_data, ("measured",), COSTS, ("last",)),
    ]
    names = DEMO_NAMES if preset == "demo" else {}
    draw = random.Random(0)
    records = []
    for protocol, dataset, settings, metrics, selections in tasks:
        keys = [(setting, metric, rule) for setting in settings for metric in metrics for rule in selections]
        records += seeds(
            [{key: draw.uniform(80, 90) for key in keys} for _ in range(1 if protocol == "timing" else n)],
            protocol=protocol,
            dataset=names.get(dataset, dataset),
            pretrain_data=names.get(pretrain_data, pretrain_data),
            preset=preset,
            setting=settings[0] if len(settings) == 1 else "",
            spread="folds" if protocol == "few-shot" else "voting seeds" if settings == ("voting",) else "seeds",
            **job,
        )
    return records
