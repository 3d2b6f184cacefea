"""Mirrors a pretraining's steps, epochs and health readings to TensorBoard."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.errors import HarnessError
from harness.training.loop import Log


def check_available() -> None:
    if not find_spec("tensorboard"):
        raise HarnessError("--tensorboard needs its package: pip install tensorboard")


@contextmanager
def curve_log(folder: Path | None, run_name: str) -> Iterator[Log | None]:
    if folder is None:
        yield None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / re.sub(r"[^\w-]+", "_", run_name)), flush_secs=10) as writer:

        def log(values: Mapping[str, Any], position: int) -> None:
            for name, value in values.items():
                writer.add_scalar(name, float(value), position)

        yield log
