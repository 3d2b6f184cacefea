"""Records with made-up scores, shaped like those of real runs."""

import hashlib
import random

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


def record(scores=90.0, *, seed=0, pretrain_seed=0, planned_seeds=1, error=None, hardware="CPU", **job):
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
        outcome=Outcome(scores=[] if error else readings),
        error=error,
        seconds=1.0,
        finished="2025-01-01T00:00:00Z",
        hardware=hardware,
        versions={},
    )


def seeds(values, **job):
    job.setdefault("planned_seeds", len(values))
    return [record(value, seed=seed, **job) for seed, value in enumerate(values)]


def save(folder, records):
    for each in records:
        Store(folder).write(each)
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
