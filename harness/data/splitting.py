"""Classes, and the seeded split of data that comes without a test set."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence

TEST_SHARE = 0.2
SPLIT_NOTE = f"the test set is a seeded {TEST_SHARE:.0%} of each class"


def held_out(classes: Sequence[str], keys: Sequence[str]) -> list[bool]:
    """Which shapes are for testing. Shapes with one key stay together, and every class keeps one to train on.

    Keys are ranked by their hash, so the split is the same on every machine and barely moves when files are added.
    """
    members: defaultdict[str, set[str]] = defaultdict(set)
    for name, key in zip(classes, keys, strict=True):
        members[name].add(key)
    chosen: set[str] = set()
    for group in members.values():
        count = min(max(1, round(TEST_SHARE * len(group))), len(group) - 1)
        chosen.update(sorted(group, key=lambda key: hashlib.sha256(os.fsencode(key)).digest())[:count])
    return [key in chosen for key in keys]
