import random

import pytest

from harness.cli.report import report
from harness.report.api import runs
from harness.runs.store import Store
from tests.report.made_up import every_protocol

pytestmark = pytest.mark.speed

RECORDS = 10_000


@pytest.fixture(params=[10, 1], ids=["ten-seeds", "one-seed"])
def results(tmp_path, request):
    """A sweep through every protocol. Each record has 7,404 per-shape integers and 600 curve values."""
    draw = random.Random(0)
    per_shape = {name: [draw.randrange(40) for _ in range(2468)] for name in ("labels", "best", "last")}
    curves = {name: [draw.random() for _ in range(300)] for name in ("loss", "accuracy")}
    records = []
    while len(records) < RECORDS:
        k = len(records)
        records += every_protocol(n=request.param, overrides={"method.k": k}, differences=[f"method.k={k}"])
    store = Store(tmp_path)
    (tmp_path / "records").mkdir()
    for record in records[:RECORDS]:
        record.job.settings = {part: {f"key_{i}": i for i in range(20)} for part in ("method", "backbone", "protocol")}
        record.outcome.per_shape, record.outcome.curves = per_shape, curves
        store.record_path(record.job.id).write_text(record.model_dump_json())
    yield tmp_path
    for path in store.record_paths():
        path.unlink()


def test_report_of_ten_thousand_records(benchmark, results):
    benchmark.pedantic(report, args=([results],), rounds=1)
    assert runs(results)["id"].nunique() == RECORDS
