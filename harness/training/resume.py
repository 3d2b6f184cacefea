"""The state of an unfinished training run, from which it goes on to the very result of an unbroken one."""

import io
import time
import zipfile
from pathlib import Path
from typing import Any

import torch

from harness.files import write_atomically
from harness.progress import console
from harness.training.loop import Trainer

SECONDS_BETWEEN_SAVES = 10
MOST_SHARE_OF_TIME = 0.02


class ResumePoint:
    """Saved between epochs, as often as costs little."""

    def __init__(self, path: Path, trainer: Trainer) -> None:
        self.path, self.trainer, self.due = path, trainer, time.monotonic() + SECONDS_BETWEEN_SAVES
        self.device = trainer.engine.device
        self.parts: dict[str, Any] = {
            "objective": trainer.objective,
            "optimiser": trainer.optimiser,
            "scaler": trainer.scaler,
        }

    def save(self) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        state |= {"step": self.trainer.step_count, "curves": dict(self.trainer.curves), "random": torch.get_rng_state()}
        if self.device.type != "cpu":
            state["device_random"] = torch.get_device_module(self.device).get_rng_state(self.device)
        content = io.BytesIO()
        torch.save(state, content)
        write_atomically(self.path, content.getvalue())

    def save_if_due(self) -> None:
        if (started := time.monotonic()) >= self.due:
            self.save()
            self.due = started + max(SECONDS_BETWEEN_SAVES, (time.monotonic() - started) / MOST_SHARE_OF_TIME)

    def restore(self) -> None:
        """Does nothing where there is no state, or a damaged one."""
        if not self.path.exists():
            return
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip():  # torch.load does not verify the checksums that torch.save writes
                    raise zipfile.BadZipFile
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except zipfile.BadZipFile:
            console.print(f"  {self.path} is damaged, so this job starts again.")
            return
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        self.trainer.step_count = state["step"]
        self.trainer.curves.update(state["curves"])
        torch.set_rng_state(state["random"])
        if "device_random" in state and self.device.type != "cpu":
            torch.get_device_module(self.device).set_rng_state(state["device_random"], self.device)
        console.print(f"  Resuming after epoch {state['step'] // self.trainer.steps_per_epoch}.")
