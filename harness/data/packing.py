"""Streams shapes into flat files, one shape in memory at a time, and maps those files back as a dataset."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import UNLABELLED, Dataset, Split
from harness.data.overlap import shared_shapes, without
from harness.data.shapes import Contents, Problem, Shape, printable, problems_error
from harness.differences import Difference
from harness.errors import HarnessError
from harness.progress import progress
from harness.words import name_a_few

SPLITS = ("train", "test", "val")
MAX_PADDING = 4  # stored points over real points; beyond it, the largest clouds are cut instead
SHAPES_PER_PROGRESS_STEP = 16
MAX_PARTS_PER_CLASS = 256
MAX_GUESSED_PARTS_PER_CLASS = 32  # with more values, a column without a name is an intensity or a colour
ROWS = {"points": (np.float32, (3,)), "parts": (np.int32, ())}  # the type and shape of what each point stores


class PartCensus:
    """Decides whether a user's per-point labels are usable, and numbers them across classes."""

    def __init__(self) -> None:
        self.values: defaultdict[int, set[int]] = defaultdict(set)
        self.without: list[str] = []  # the shapes that have no part labels
        self.guessed = False  # whether any labels came from a column without a name
        self.named = False  # whether any came from a named column, array or file

    def add(self, shape: Shape) -> None:
        if shape.parts is None or shape.label is None or (shape.parts == UNLABELLED).all():
            self.without.append(shape.name)
            return
        self.guessed |= shape.parts_guessed
        self.named |= not shape.parts_guessed
        if len(self.values[shape.label]) <= MAX_PARTS_PER_CLASS:
            self.values[shape.label].update(set(np.unique(shape.parts).tolist()) - {UNLABELLED})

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
        """Each class's own range of part ids, whether the files count within a class or across all of them."""
        ends = np.cumsum([0] + [len(self.values[label]) for label in range(max(self.values) + 1)]).tolist()
        return tuple(tuple(range(ends[label], ends[label + 1])) for label in range(len(ends) - 1))

    def part_labels(self) -> list[int]:
        return [part for _, parts in sorted(self.values.items()) for part in sorted(parts)]

    def renumbered(self, parts: np.ndarray, label: int, first_id: int) -> np.ndarray:
        ids = first_id + np.searchsorted(sorted(self.values[label]), parts)
        return np.where(parts == UNLABELLED, UNLABELLED, ids).astype(np.int32)


class _SplitWriter:
    """The shapes of one split, end to end on disk."""

    def __init__(self, folder: Path, split: str) -> None:
        self.stem = folder / split
        self.sizes: list[int] = []
        self.labels: list[int] = []
        self.names: list[str] = []
        self.digests: list[bytes] = []
        self.problems: list[Problem] = []
        self.readings: Counter[str] = Counter()
        self.dropped = 0

    def fill(self, shapes: Iterable[Shape | Problem], census: PartCensus | None, advance: Callable[..., None]) -> None:
        with self.stem.with_suffix(".points").open("wb") as points, self.stem.with_suffix(".parts").open("wb") as parts:
            for count, shape in enumerate(shapes, 1):
                if count % SHAPES_PER_PROGRESS_STEP == 0:
                    advance(SHAPES_PER_PROGRESS_STEP)
                if isinstance(shape, Problem):
                    self.problems.append(shape)
                    continue
                cloud = np.ascontiguousarray(shape.points, dtype=np.float32).tobytes()
                points.write(cloud)
                self.digests.append(hashlib.sha256(cloud).digest())
                self.sizes.append(len(shape.points))
                self.names.append(printable(shape.name))
                self.readings[shape.reading + "; as a depth image" * shape.is_image] += 1
                self.dropped += shape.dropped
                if shape.label is not None:
                    self.labels.append(shape.label)
                if shape.parts is not None:
                    parts.write(shape.parts.astype(np.int32).tobytes())
                if census:
                    census.add(shape)

    def lay_out(self, kind: str, width: int, convert: Callable[[np.ndarray, int], np.ndarray] | None = None) -> None:
        """Rewrites one file as rows of `width` points, filling short rows by repeating them."""
        if convert is None and all(size == width for size in self.sizes):
            return
        dtype, point_shape = ROWS[kind]
        point_bytes = np.empty(point_shape, dtype).nbytes
        path, rows = self.stem.with_suffix(f".{kind}"), self.stem.with_suffix(".rows")
        with path.open("rb") as source, rows.open("wb") as target:
            for index, size in enumerate(self.sizes):
                row = source.read(size * point_bytes)
                if convert:
                    row = convert(np.frombuffer(row, dtype), self.labels[index]).tobytes()
                target.write((row * -(-width // size))[: width * point_bytes])
        rows.replace(path)

    def finish(self, width: int, category_parts: tuple[tuple[int, ...], ...], census: PartCensus | None) -> None:
        self.lay_out("points", width)
        parts = self.stem.with_suffix(".parts")
        if not category_parts:
            parts.write_bytes(b"")
        elif census:
            self.lay_out("parts", width, lambda row, label: census.renumbered(row, label, category_parts[label][0]))
        else:
            self.lay_out("parts", width)
        sizes = np.minimum(self.sizes, width).astype(np.int64)
        np.savez(self.stem, labels=np.array(self.labels, np.int64), sizes=sizes, names=np.array(self.names, str))
        with parts.open("rb") as file:
            self.hash = hashlib.file_digest(file, "sha256")
        self.hash.update(b"".join(self.digests) + json.dumps(self.labels).encode())

    def shuffle(self, width: int) -> None:
        """Shuffles each cloud's points. Call it after `finish`, so that the fingerprint is of the files' own order."""
        for kind, (dtype, point_shape) in ROWS.items() if self.sizes else ():
            path = self.stem.with_suffix(f".{kind}")
            rows = np.memmap(path, dtype, "r+", shape=(len(self.sizes), width, *point_shape))
            for row, size in zip(rows, self.sizes, strict=True):
                row[:] = row[np.resize(np.random.default_rng(0).permutation(min(size, width)), width)]


def pack(contents: Contents, folder: Path, source: str) -> None:
    """Writes a dataset into a folder, for `unpack` to map. `source` names it in messages."""
    census = PartCensus() if contents.category_parts is None else None
    train, test, val = writers = [_SplitWriter(folder, split) for split in SPLITS]
    with progress(f"Converting {source}", contents.count) as advance:
        for writer, shapes in zip(writers, (contents.train, contents.test, contents.val), strict=True):
            writer.fill(shapes, census, advance)
    if problems := train.problems + test.problems + val.problems:
        raise problems_error(source, problems)
    if not train.sizes:
        raise HarnessError(f"{source} has no training shapes.")

    category_parts, differences = contents.category_parts or (), contents.differences
    if census:
        usable, notes = census.verdict()
        category_parts, differences = census.category_parts() if usable else (), differences + notes
    sizes = np.array(train.sizes + test.sizes)
    width = int(min(sizes.max(), MAX_PADDING * sizes.mean()))
    if width < sizes.max():
        thinned = f"the largest clouds ({(sizes > width).sum():,}) were thinned to {width:,} points"
        differences += (Difference("points", str(width), thinned),)
    if contents.up_axis not in (None, "y"):
        differences += (Difference("up_axis", contents.up_axis, f"read with {contents.up_axis} up"),)
    if dropped := sum(writer.dropped for writer in writers):
        differences += (Difference("no_return", str(dropped), f"{dropped:,} rows that mark no return were dropped"),)
    class_names = [printable(name) for name in contents.class_names]
    untested = [class_names[label] for label in sorted(set(train.labels) - set(test.labels))]
    if contents.up_axis and untested:
        unscored = f"classes with no test shape are not scored ({name_a_few(untested, 3)})"
        differences += (Difference("classes", "untested", unscored),)
    counts = (train.readings + test.readings + val.readings).most_common(10 if contents.up_axis else 0)
    readings = [f"{count:,} of the shapes: {reading}" for reading, count in counts]
    for writer in writers:
        writer.finish(width, category_parts, census)
        if contents.shuffle:
            writer.shuffle(width)

    identity = [train.hash.hexdigest(), test.hash.hexdigest(), width, contents.class_names, category_parts]
    summary = {
        "width": width,
        "fingerprint": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],
        "class_names": class_names,
        "category_parts": category_parts,
        "part_labels": census.part_labels() if census and category_parts else [],
        "differences": [(key, value, printable(text)) for key, value, text in differences],
        "details": [printable(line) for line in (*readings, *contents.details)],
        "up_axis": contents.up_axis,
    }
    if contents.up_axis:  # a user's own data
        summary |= _copies_to_drop(folder, summary, source)
    else:  # a benchmark stays as the papers used it
        trained = dict(zip(train.digests, train.names, strict=True))
        pairs = [(name, trained[key]) for key, name in zip(test.digests, test.names, strict=True) if key in trained]
        summary |= {"duplicates": pairs, "dropped": {"train": [], "val": []}}
    (folder / "dataset.json").write_text(json.dumps(summary))


def _copies_to_drop(folder: Path, summary: dict[str, Any], source: str) -> dict[str, Any]:
    """The shapes that are in two splits, and the rows to drop: test wins over validation, and that over training."""
    splits: dict[str, Any] = {split: _mapped(folder, split, summary) for split in SPLITS}
    dropped: dict[str, set[int]] = {"train": set(), "val": set()}
    pairs = []
    for lower, higher in (("train", "test"), ("train", "val"), ("val", "test")):
        for row, other in shared_shapes(splits[lower], splits[higher]):
            dropped[lower].add(row)
            pairs.append((splits[higher].names[other], splits[lower].names[row]))
    labels = splits["train"].labels.tolist() if summary["class_names"] else []
    if emptied := set(labels) - {label for row, label in enumerate(labels) if row not in dropped["train"]}:
        copy = splits["train"].names[labels.index(min(emptied))]
        original = next(scored for scored, trained in pairs if trained == copy)
        raise HarnessError(
            f"In {source}, every training shape of {len(emptied):,} of the classes is also a scored shape, such as "
            f"{copy} = {original}. Give training and test different shapes."
        )
    return {"duplicates": pairs, "dropped": {split: sorted(rows) for split, rows in dropped.items()}}


def _mapped(folder: Path, split: str, summary: dict[str, Any]) -> Split:
    with (folder / f"{split}.npz").open("rb") as file, np.load(file) as arrays:
        labels, sizes, names = arrays["labels"], arrays["sizes"], arrays["names"]

    def rows(kind: str) -> np.ndarray:
        dtype, point_shape = ROWS[kind]
        shape = (len(sizes), summary["width"], *point_shape)
        return np.memmap(folder / f"{split}.{kind}", dtype, "r", shape=shape) if len(sizes) else np.empty(shape, dtype)

    return Split(
        rows("points"),
        labels if summary["class_names"] else None,
        rows("parts") if summary["category_parts"] else None,
        sizes if (sizes < summary["width"]).any() else None,
        names,
    )


def unpack(folder: Path, name: str) -> Dataset:
    summary = json.loads((folder / "dataset.json").read_text())
    train, test, val = (_mapped(folder, split, summary) for split in SPLITS)
    duplicates, dropped = tuple(map(tuple, summary["duplicates"])), summary["dropped"]
    differences = summary["differences"]
    if duplicates:
        count = len(dropped["train"] + dropped["val"]) or len(duplicates)
        what = "copies of scored shapes were dropped" if summary["up_axis"] else "test shapes are training shapes too"
        differences.append(("repeats", str(count), "{} ({:,}, such as {} = {})".format(what, count, *duplicates[0])))
    if dropped["val"]:
        val = val.subset(np.delete(np.arange(len(val)), dropped["val"]))
    dataset = Dataset(
        name,
        train,
        test,
        summary["fingerprint"],
        tuple(summary["class_names"]),
        tuple(map(tuple, summary["category_parts"])),
        differences=tuple(Difference(f"{name}.{key}", value, f"{name}: {text}") for key, value, text in differences),
        duplicates=duplicates,
        validation=val if len(val) else None,
        up_axis=summary["up_axis"],
        part_labels=tuple(summary["part_labels"]),
        details=tuple(summary["details"]),
    )
    return without(dataset, dropped["train"])
