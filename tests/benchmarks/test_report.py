import random
import shutil
import time

import pytest

from harness.cli.report import report
from harness.report.api import runs
from harness.runs.job import SweepRow
from tests.report.made_up import every_protocol, save

pytestmark = pytest.mark.speed

RECORDS = 10_000
TEST_SHAPES = 2468
MOST_SECONDS = 10  # of CPU time, which other work on the machine does not stretch


def of_method(index):
    return {"method": f"method-{index}"}


def of_variant(index):
    return {"overrides": {"k": index}, "differences": [f"k={index}"], "sweeps": [SweepRow("grid", "k", f"k={index}")]}


@pytest.fixture(
    params=[(of_method, 10), (of_variant, 10), (of_variant, 1)], ids=["methods", "grid", "grid-of-single-seeds"]
)
def results(tmp_path, request):
    """Runs through every protocol. Each record has 600 curve values, and 2,468 per-shape results for each reading."""
    job, seeds = request.param
    draw = random.Random(0)
    labels = [draw.randrange(40) for _ in range(TEST_SHAPES)]
    predictions = [[label if draw.random() < 0.85 else 0 for label in labels] for _ in range(50)]
    ious = [[round(draw.random(), 5) for _ in labels] for _ in range(50)]
    curves = {name: [draw.random() for _ in range(300)] for name in ("loss", "accuracy")}
    records = every_protocol(n=seeds, method="untrained") + every_protocol(n=seeds)
    while len(records) < RECORDS:
        records += every_protocol(n=seeds, **job(len(records)))
    settings = {part: {f"key_{i}": i for i in range(20)} for part in ("method", "backbone", "protocol")}
    for record in records[:RECORDS]:
        record.job = record.job.replace(settings=settings)
        record.outcome.curves, record.outcome.per_shape = curves, {"labels": labels}
        for score in record.scores:
            score.value += draw.random()
            own = draw.choice(ious if "miou" in score.metric else predictions)
            record.outcome.per_shape[f"{score.setting}/{score.selection}"] = own
    yield save(tmp_path, records[:RECORDS])
    shutil.rmtree(tmp_path / "records")


@pytest.mark.benchmark(timer=time.process_time)
def test_report_of_ten_thousand_records(benchmark, results):
    benchmark.pedantic(report, args=([results], False), rounds=1)
    assert runs(results)["id"].nunique() == RECORDS
    assert "count test-set noise" in (results / "report" / "report.md").read_text(encoding="utf-8")
    assert benchmark.stats["max"] < MOST_SECONDS
