"""Deciding whether a dataset's per-point labels are usable, and numbering them across classes."""

from collections import defaultdict

import numpy as np

from harness.data.shapes import Shape
from harness.differences import Difference

MAX_PARTS_PER_CLASS = 256
MAX_GUESSED_PARTS_PER_CLASS = 32  # with more values, a column without a name is an intensity or a colour


class PartCensus:
    def __init__(self) -> None:
        self.values: defaultdict[int, set[int]] = defaultdict(set)
        self.without: list[str] = []
        self.guessed = False
        self.named = False

    def add(self, shape: Shape) -> None:
        if shape.parts is None or shape.label is None:
            self.without.append(shape.name)
            return
        self.guessed |= shape.parts_guessed
        self.named |= not shape.parts_guessed
        if len(self.values[shape.label]) <= MAX_PARTS_PER_CLASS:
            self.values[shape.label].update(np.unique(shape.parts).tolist())

    def verdict(self) -> tuple[bool, tuple[Difference, ...]]:
        """Whether the labels are parts, and what the user should be told."""
        most = max(map(len, self.values.values()), default=0)
        limit = MAX_PARTS_PER_CLASS if self.named else MAX_GUESSED_PARTS_PER_CLASS
        if self.without:
            reason = f"{len(self.without):,} of the shapes have none, such as {self.without[0]}"
        elif most > limit:
            reason = f"a class has over {limit} parts"
        elif most < 2:
            reason = "no class has two parts"
        else:
            guess = Difference("parts", "guessed", "part labels were taken from an unnamed last column")
            return True, (guess,) if self.guessed else ()
        return False, (Difference("parts", "none", f"part labels were left out, as {reason}"),) if self.named else ()

    def category_parts(self) -> tuple[tuple[int, ...], ...]:
        """Each class gets its own run of ids, whether the files count within a class or across all of them."""
        ends = np.cumsum([0] + [len(self.values[label]) for label in range(max(self.values) + 1)]).tolist()
        return tuple(tuple(range(ends[label], ends[label + 1])) for label in range(len(ends) - 1))

    def renumbered(self, parts: np.ndarray, label: int, first_id: int) -> np.ndarray:
        return (first_id + np.searchsorted(sorted(self.values[label]), parts)).astype(np.int32)
