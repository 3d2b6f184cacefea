"""Mirrors a pretraining's curves to TensorBoard as they grow."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from harness.errors import HarnessError
from harness.training.loop import Curves


def check_available() -> None:
    if not find_spec("tensorboard"):
        raise HarnessError("--tensorboard needs its package: pip install tensorboard")


@contextmanager
def curve_log(folder: Path | None, run_name: str) -> Iterator[Callable[[Curves], None] | None]:
    if folder is None:
        yield None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / re.sub(r"[^\w-]+", "_", run_name)), flush_secs=10) as writer:

        def write_newest(curves: Curves) -> None:
            epoch = len(curves["loss"])
            monitored = curves.get("monitor/epoch", [])[-1:] == [epoch]
            for name, values in curves.items():
                if name != "monitor/epoch" and (monitored or not name.startswith("monitor/")):
                    writer.add_scalar(name, values[-1], epoch)

        yield write_newest
