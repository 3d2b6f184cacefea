"""A protocol of the user's own is read and ranked in its metric's direction."""

import pytest

from tests.edits.test_own_code import METHOD, PROTOCOL

ERRORS = """
import numpy as np
from harness.contracts.finetuning import Finetuning, Reading

class Errors(Finetuning):
    values = iter([9.0, 1.0, 5.0])

    def defaults(self):
        return self.setup.recipe("classification").replace(epochs=3, steps=0)

    def read(self, model, batches, trial):
        return {"default": Reading({"METRIC": next(self.values)}, np.zeros(len(batches)))}
"""


@pytest.mark.parametrize(("metric", "readings"), [("rmse", {"best": 1, "last": 5}), ("wobble", {"last": 5})])
def test_the_best_epoch_follows_the_metrics_direction(write, run, report, metric, readings):
    write("methods/mine.py", METHOD)
    write("protocols/errors.py", ERRORS.replace("METRIC", metric))
    run(protocol="errors")
    assert report().set_index("selection")["mean"].to_dict() == readings


def test_the_lower_error_leads(write, run, report):
    for name in ("worse", "better"):
        write(f"methods/{name}.py", METHOD.replace('as_backbone(Net, "net")', '"pointnet"'))
    error = '"rmse": (1 + trial.seed / 100) * (9 if trial.weights.provenance.method == "worse" else 1)'
    write("protocols/spread.py", PROTOCOL.replace('"spread": 1 * features.std().item()', error))
    run("worse,better", seeds=3)
    assert report().set_index("method")["leads"].to_dict() == {"better": True, "worse": False}
