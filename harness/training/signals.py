"""Holds back the signals that ask a process to stop, until its state is saved."""

import signal
import threading
from types import FrameType
from typing import Any

# The last is Slurm's warning of the time limit. Windows does not have it.
STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


class HeldSignals:
    def __init__(self) -> None:
        self.waiting: list[int] = []
        self.handlers: dict[int, Any] = {}

    def hold(self) -> None:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            heeded = (number for number in STOPS if signal.getsignal(number) not in (signal.SIG_IGN, None))
            self.handlers = {number: signal.signal(number, self._note) for number in heeded}

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.waiting:  # a second Ctrl-C does not wait
            self.waiting.clear()
            raise KeyboardInterrupt
        self.waiting.append(number)

    def release(self) -> None:
        """Gives each signal to the handler that it would have reached."""
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
        waiting, self.waiting = self.waiting, []
        for number in dict.fromkeys(waiting):
            signal.raise_signal(number)
