"""Saves and restores an unfinished job, so that it ends with exactly the result of an uninterrupted one."""

import io
import pickle
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from harness import ranks
from harness.errors import DivergedError, HarnessError
from harness.files import write_atomically
from harness.progress import console
from harness.training.engine import Engine
from harness.training.loop import Trainer
from harness.training.signals import HeldSignals

FORMAT_VERSION = 1
SECONDS_BETWEEN_SAVES = 10
MOST_SHARE_OF_TIME = 0.02


def _read(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():  # torch.load does not verify the checksums that torch.save writes
            raise zipfile.BadZipFile
    return torch.load(path, map_location="cpu", weights_only=True)


class ResumePoint:
    """The random streams, the trainer if there is one, and `notes`: the job's own tensors, numbers, lists and dicts."""

    def __init__(self, path: Path | None, engine: Engine, trainer: Trainer | None = None) -> None:
        self.path, self.engine, self.trainer = path, engine, trainer
        self.notes: dict[str, Any] = {}
        self.signals, self.due = HeldSignals(), time.monotonic() + SECONDS_BETWEEN_SAVES

    def save(self) -> None:
        assert self.path
        state = {"format_version": FORMAT_VERSION, "notes": self.notes, "random": self.engine.random_state()}
        content = io.BytesIO()
        torch.save(state | {"trainer": self.trainer and self.trainer.state_dict()}, content)
        write_atomically(self.path, content.getvalue())

    def reached(self) -> bool:
        """Marks a point that the job could resume from. Saves there if that costs little, or if a signal is waiting."""
        started = time.monotonic()
        due, stop = int(started >= self.due), max(self.signals.waiting, default=0)
        if self.engine.ranks > 1:
            due, stop = ranks.greatest([due, stop])
        if not self.path or not (due or stop):
            return False
        self.engine.now()  # steps still on the device are not time spent saving
        started = time.monotonic()
        self.engine.once(self.save)
        self.due = time.monotonic() + max(SECONDS_BETWEEN_SAVES, (time.monotonic() - started) / MOST_SHARE_OF_TIME)
        if stop:
            self.signals.waiting.append(stop)  # it may have reached another rank only
            self.signals.release()
            self.signals.hold()
        return True

    def _checked(self) -> dict[str, Any] | None:
        if not (self.path and self.path.exists()):
            return None
        try:
            state = _read(self.path)
            version = state["format_version"]
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, ValueError, EOFError, KeyError) as error:
            self.path.unlink()
            raise HarnessError(
                f"{self.path} was damaged, and is removed. The next run starts this job anew."
            ) from error
        if version > FORMAT_VERSION:
            raise HarnessError(f"{self.path} was written by a newer pointssl-bench. Upgrade to go on from it.")
        return state

    def restore(self) -> None:
        if state := self.engine.once(self._checked):
            if self.trainer:
                self.trainer.load_state_dict(state["trainer"])
            self.notes = state["notes"]
            self.engine.set_random_state(state["random"])
            where = f" at step {self.trainer.step_count} of {self.trainer.steps}" if self.trainer else ""
            console.print(f"  Resuming{where}.")


@contextmanager
def resumable(path: Path | None, engine: Engine, trainer: Trainer | None = None) -> Iterator[ResumePoint]:
    """Restores what an earlier try saved. Without a path nothing is saved."""
    point = ResumePoint(path, engine, trainer)
    point.restore()
    if path:
        point.signals.hold()
    try:
        yield point
        point.reached()
    except DivergedError:
        if path and engine.writes:
            path.unlink(missing_ok=True)  # it may hold the very weights that diverged
        raise
    finally:
        point.signals.release()
