"""`check`, for the command line and for Python."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from harness.authoring.checks import Checks, evenly_spaced
from harness.backbones.base import Backbone
from harness.data.demo import demo_dataset
from harness.errors import HarnessError
from harness.execution.api import execute
from harness.execution.describe import settings_of
from harness.execution.overrides import Overrides
from harness.execution.pairings import Pairing, pair
from harness.execution.planner import make_plan
from harness.execution.request import Request
from harness.execution.schedule import OutdatedPlanError
from harness.plugins import loading
from harness.plugins.discovery import discover, find, own_traceback
from harness.progress import silence
from harness.training.engine import Engine
from harness.training.method import Method

# Settings that shorten a run. Each applies to the methods and protocols that have it.
BRIEF = {
    "epochs": 1,
    "steps": 0,
    "voting_rounds": 1,
    "votes": 2,
    "ways": [2],
    "shots": [2],
    "queries": 2,
    "least_seconds": 0,
}


def _try_protocol(method: str, backbone: str | None, protocol: str, folder: Path, device: str) -> str:
    """Runs one seed of a protocol's every setting, briefly, on a few shapes that have both classes and parts."""
    shapes = demo_dataset("demo-parts")
    shapes = replace(shapes, train=evenly_spaced(shapes.train, 48), test=evenly_spaced(shapes.test, 24))
    shapes = replace(shapes, benchmark="modelnet40")
    request = Request(method, protocol, backbone, dataset=shapes, pretrain_data=shapes, preset="demo", seeds=1)
    request = replace(request, results=folder, device=device)
    keys = [*settings_of(method, "demo")["key"], *settings_of(protocol, "demo")["key"]]
    brief = {key: BRIEF[name] for key in keys if (name := key.rpartition(".")[2]) in BRIEF}
    plan = make_plan(replace(request, settings=brief))
    try:
        problems = [*plan.broken, *(str(record.error) for record in execute(plan))]
    except OutdatedPlanError:
        return _try_protocol(method, backbone, protocol, folder, device)
    if problems:
        raise HarnessError(problems[0])
    return "runs" if plan.jobs else f"does not apply: {next(iter(plan.unsupported), '').partition(': ')[2]}"


def _checks(name: str, backbone: str | None, folder: Path, engine: Engine) -> Iterator[tuple[str, Callable[[], str]]]:
    plugin = find("method", name)
    if plugin.classes(Method) or not plugin.classes(Backbone):  # a lone encoder gets only the protocol checks
        request, no_changes = Request(name, backbone=backbone), Overrides({}, [plugin.name])
        pairing = next(pair({plugin: plugin.load(Method)}, request, "demo", no_changes))
        if not isinstance(pairing, Pairing):
            raise HarnessError(f"Cannot check {pairing}." if isinstance(pairing, str) else str(pairing))
        backbone = pairing.backbone.name
        yield from Checks(pairing, folder, engine).all()
    for protocol in discover("protocol"):
        yield protocol, partial(_try_protocol, name, backbone, protocol, folder, str(engine.device))


@loading.afresh()
def check(name: str, backbone: str | None = None, *, device: str = "cpu", show: bool = False) -> pd.DataFrame:
    """Tests a method at demo size. Gives each `check`, whether it `passed`, and the `detail`."""
    rows, engine = [], Engine.choose(device, "float32", "never")
    with tempfile.TemporaryDirectory() as folder:
        for title, run_check in _checks(name, backbone, Path(folder), engine):
            try:
                with silence(), engine.configured():
                    passed, detail = True, run_check()
            except Exception as error:
                passed, detail = False, str(error) if isinstance(error, HarnessError) else own_traceback(error)
            rows.append({"check": title, "passed": passed, "detail": detail})
            if show:
                print(f"{'ok  ' if passed else 'FAIL'}  {title}: {detail}", flush=True)
            if not passed and title in ("settings", "finite loss"):  # every later check would fail for the same reason
                break
    return pd.DataFrame(rows)
