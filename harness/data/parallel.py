"""Reading many files on several cores, in order and in bounded memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path

from harness.data.shapes import Problem, Shape, shape_or_problem
from harness.errors import HarnessError

SECONDS_WORTH_WORKERS = 5.0  # starting them takes about a second
SECONDS_OF_TRIAL = 0.2
MAX_WORKERS = 16
FILES_PER_TASK = 32
TASKS_PER_WORKER = 8  # in one round; at most one round's shapes wait in memory

Entry = tuple[str, int | None]  # a path inside the dataset's folder, and the label of its shape


def read_files(folder: Path, entries: Sequence[Entry], read: Callable[[Path], Shape]) -> Iterator[Shape | Problem]:
    """The files' shapes, in order. Worker processes take over once the pace shows that they are worth starting."""
    spent = 0.0
    for done, entry in enumerate(entries):
        if spent > SECONDS_OF_TRIAL and spent / done * (len(entries) - done) > SECONDS_WORTH_WORKERS:
            try:
                yield from _read_in_workers(folder, entries[done:], read)
            except BrokenExecutor as error:
                raise HarnessError(
                    f"A process reading {folder} was killed, most likely for lack of memory. "
                    "Set LOKY_MAX_CPU_COUNT=1 to read one file at a time."
                ) from error
            return
        started = time.perf_counter()
        shapes = _read_task(folder, [entry], read)
        spent += time.perf_counter() - started
        yield from shapes


def _read_task(folder: Path, entries: Sequence[Entry], read: Callable[[Path], Shape]) -> list[Shape | Problem]:
    return [shape_or_problem(name, label, read, folder / name) for name, label in entries]


def _read_in_workers(
    folder: Path, entries: Sequence[Entry], read: Callable[[Path], Shape]
) -> Iterator[Shape | Problem]:
    import joblib  # unlike multiprocessing, it needs no __main__ guard in the caller's script

    workers = min(joblib.cpu_count(), MAX_WORKERS)
    per_round = workers * TASKS_PER_WORKER
    size = max(1, min(FILES_PER_TASK, len(entries) // per_round))
    tasks = [entries[start : start + size] for start in range(0, len(entries), size)]
    with joblib.Parallel(workers, batch_size=1, return_as="generator") as pool:
        for start in range(0, len(tasks), per_round):
            for shapes in pool(joblib.delayed(_read_task)(folder, t, read) for t in tasks[start : start + per_round]):
                yield from shapes
