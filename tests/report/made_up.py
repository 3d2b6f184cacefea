"""Records with made-up scores, shaped like those of real runs."""

import hashlib
import random

import numpy as np

from harness.ablations import ablations
from harness.runs.overrides import describe_changes
from harness.runs.records import Job, Outcome, Record, Score
from harness.runs.store import Store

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


def record(scores=90.0, *, seed=0, pretrain_seed=0, planned_seeds=1, error=None, hardware="CPU", shapes=None, **job):
    """`scores` is an SVM accuracy, or values by (setting, metric, selection)."""
    fields = {
        "method": "point-jepa",
        "backbone": "transformer",
        "preset": "paper",
        "pretrain_data": "shapenet55",
        "protocol": "linear-probe",
        "dataset": "modelnet40",
        "settings": {},
        "code": {"method": "1"},
        "precision": "fp32",
        "fingerprints": {},
    } | job
    fields.setdefault("group", _hash(sorted(fields.items())))
    if not isinstance(scores, dict):
        scores = {("svm", "accuracy", "last"): scores}
    readings = [Score(setting=s, metric=m, selection=rule, value=value) for (s, m, rule), value in scores.items()]
    seeds = {"seed": seed, "pretrain_seed": pretrain_seed}
    return Record(
        job=Job(id=_hash(fields["group"], seeds), planned_seeds=planned_seeds, **seeds, **fields),
        outcome=Outcome(scores=[] if error else readings, per_shape=shapes or {}),
        error=error,
        seconds=1.0,
        finished="2025-01-01T00:00:00Z",
        hardware=hardware,
        versions={},
    )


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
    noise = np.random.default_rng(int(_hash(sorted(job.items())), 16)).normal(0, 2, (n, 1000))
    return probe(hardness + noise < accuracy, **job)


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
    differences = [*job.pop("differences", ()), *describe_changes(overrides)]
    return noisy_probe(
        accuracy, n, method=method, settings=settings, overrides=overrides, differences=differences, **job
    )


def sweep(name, changes=None, **job):
    """The records of `sweep NAME`, with scores near the published ones."""
    ablation = ablations()[name]
    job = {"method": ablation.method, "backbone": ablation.backbone} | job
    job.setdefault("pretrain_data", "modelnet40" if ablation.method == "point-jem" else "shapenet55")
    return [each for row in ablation.rows for each in variant(row.mean, row.settings | (changes or {}), **job)]


def save(folder, records):
    (folder / "records").mkdir(parents=True, exist_ok=True)
    for each in records:
        Store(folder).record_path(each.job.id).write_text(each.model_dump_json(), encoding="utf-8")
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
