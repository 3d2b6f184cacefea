"""Streams shapes into flat files, one shape in memory at a time, and maps those files back as a dataset."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from harness.data.dataset import Dataset, Split
from harness.data.parts import PartCensus
from harness.data.shapes import Contents, Problem, Shape, refuse
from harness.errors import HarnessError
from harness.progress import progress

MAX_PADDING = 4  # stored points over real points; beyond it, the largest clouds are cut instead
SHAPES_PER_PROGRESS_STEP = 16
ROWS = {"points": (np.float32, (3,)), "parts": (np.int32, ())}  # the type and shape of what each point stores


class _Spool:
    """The shapes of one split, end to end on disk."""

    def __init__(self, folder: Path, split: str) -> None:
        self.stem = folder / split
        self.sizes: list[int] = []
        self.labels: list[int] = []
        self.names: list[str] = []
        self.digests: list[bytes] = []
        self.problems: list[Problem] = []
        self.hash = hashlib.sha256()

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
                self.names.append(shape.name)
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


def pack(contents: Contents, folder: Path, source: str) -> None:
    census = PartCensus() if contents.category_parts is None else None
    train, test = _Spool(folder, "train"), _Spool(folder, "test")
    with progress(f"Converting {source}", contents.count) as advance:
        train.fill(contents.train, census, advance)
        test.fill(contents.test, census, advance)
    if train.problems or test.problems:
        raise refuse(source, train.problems + test.problems)
    if not train.sizes:
        raise HarnessError(f"{source} has no training shapes.")

    category_parts, differences = contents.category_parts or (), contents.differences
    if census:
        usable, notes = census.verdict()
        category_parts, differences = census.category_parts() if usable else (), differences + notes
    sizes = np.array(train.sizes + test.sizes)
    width = int(min(sizes.max(), MAX_PADDING * sizes.mean()))
    if width < sizes.max():
        differences += (f"the largest clouds ({(sizes > width).sum():,}) were thinned to {width:,} points",)
    for spool in (train, test):
        spool.finish(width, category_parts, census)

    trained = dict(zip(train.digests, train.names, strict=True))
    identity = [train.hash.hexdigest(), test.hash.hexdigest(), width, contents.class_names, category_parts]
    summary = {
        "width": width,
        "fingerprint": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],
        "class_names": contents.class_names,
        "category_parts": category_parts,
        "differences": differences,
        "duplicates": [
            (name, trained[key]) for key, name in zip(test.digests, test.names, strict=True) if key in trained
        ],
    }
    (folder / "dataset.json").write_text(json.dumps(summary))


def unpack(folder: Path, name: str) -> Dataset:
    summary = json.loads((folder / "dataset.json").read_text())
    width, duplicates = summary["width"], tuple(map(tuple, summary["duplicates"]))

    def rows(split: str, kind: str, count: int) -> np.ndarray:
        dtype, point_shape = ROWS[kind]
        shape = (count, width, *point_shape)
        return np.memmap(folder / f"{split}.{kind}", dtype, "r", shape=shape) if count else np.empty(shape, dtype)

    def split(split: str) -> Split:
        with (folder / f"{split}.npz").open("rb") as file, np.load(file) as arrays:
            labels, sizes, names = arrays["labels"], arrays["sizes"], arrays["names"]
        return Split(
            rows(split, "points", len(sizes)),
            labels if summary["class_names"] else None,
            rows(split, "parts", len(sizes)) if summary["category_parts"] else None,
            sizes if (sizes < width).any() else None,
            names,
        )

    differences = [f"{name}: {difference}" for difference in summary["differences"]]
    if duplicates:
        example = "{} = {}".format(*duplicates[0])
        differences.append(f"{name} repeats training shapes as {len(duplicates):,} of its test shapes ({example})")
    return Dataset(
        name,
        split("train"),
        split("test"),
        summary["fingerprint"],
        tuple(summary["class_names"]),
        tuple(map(tuple, summary["category_parts"])),
        differences=tuple(differences),
        duplicates=duplicates,
    )
