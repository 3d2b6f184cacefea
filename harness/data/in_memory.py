"""Datasets from NumPy arrays and from torch-geometric, checked and normalised as a folder's files are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from harness.data.cache import uncached
from harness.data.catalog import own_name
from harness.data.dataset import Dataset
from harness.data.formats.arrays import from_array
from harness.data.formats.columns import from_columns, has_axes, roles_in
from harness.data.formats.meshes import surface, triangles_of
from harness.data.shapes import (
    Contents,
    Problem,
    Shape,
    are_whole,
    check_up_axis,
    checked,
    cleaned,
    prepared,
    shape_or_problem,
    untrained_class,
)
from harness.data.splitting import SEEDED_SPLIT, held_out
from harness.differences import Difference
from harness.errors import HarnessError

Array = Any  # whatever NumPy can read, or a sequence of such


@dataclass(frozen=True)
class _Item:
    name: str
    label: int | str | None
    read: Callable[[], Shape]


def from_arrays(
    train_points: Array,
    train_labels: Array | None = None,
    test_points: Array | None = None,
    test_labels: Array | None = None,
    *,
    train_parts: Array | None = None,
    test_parts: Array | None = None,
    class_names: Sequence[str] | None = None,
    name: str = "arrays",
    up_axis: str | None = None,
) -> Dataset:
    """A dataset from clouds in memory.

    Points are one (shapes, points, 3 or more) array, which may be a memory map, or a list of clouds of any sizes.
    Labels are whole numbers or names, one a shape; parts are whole numbers, one a point. Labelled shapes without a
    test set get a seeded, stratified one.
    """
    train = _array_items("train", train_points, train_labels, train_parts)
    test = [] if test_points is None else _array_items("test", test_points, test_labels, test_parts)
    return _assemble(name, train, test, class_names, up_axis or "y")


def from_torch_geometric(
    train: Any,
    test: Any | None = None,
    *,
    class_names: Sequence[str] | None = None,
    name: str = "torch-geometric",
    up_axis: str | None = None,
) -> Dataset:
    """A dataset from torch-geometric's datasets or lists of graphs.

    Each item has `pos`, and `face` if it is a mesh. `y` is its class or, beside `category`, its points' parts.
    """
    test_items = _graph_items("test", () if test is None else test)
    return _assemble(name, _graph_items("train", train), test_items, class_names, up_axis or "y")


def _by_position(argument: str, values: Array) -> Array:
    """The values in a form that is indexed by position, which a pandas column and a mapping are not."""
    if isinstance(values, Mapping | set | frozenset | str):
        raise HarnessError(f"{argument} is a {type(values).__name__}. Pass a list or an array, one entry a shape.")
    if hasattr(values, "to_numpy"):
        values = values.to_numpy()
        return values[:, 0] if values.shape[1:] == (1,) else values
    return values if values is None or hasattr(values, "__getitem__") else list(values)


def _array_items(split: str, points: Array, labels: Array | None, parts: Array | None) -> list[_Item]:
    points = _by_position(f"{split}_points", points)
    labels, parts = _by_position(f"{split}_labels", labels), _by_position(f"{split}_parts", parts)
    if getattr(points, "ndim", 3) == 2:
        raise HarnessError(f"The {split} points are one cloud, of shape {tuple(points.shape)}. Pass a list of clouds.")
    for kind, values in (("labels", labels), ("parts", parts)):
        if values is not None and len(values) != len(points):
            raise HarnessError(f"{split}_{kind} has {len(values):,} entries for {len(points):,} clouds.")

    def read(index: int) -> Shape:
        shape = _cloud(points[index])
        return cleaned(replace(shape, parts=None if parts is None else _as_array(parts[index]), parts_guessed=False))

    unlabelled = [None if parts is None else "object"] * len(points)
    classes = unlabelled if labels is None else [_label(label) for label in labels]
    return [_Item(f"{split}[{index}]", label, partial(read, index)) for index, label in enumerate(classes)]


def _graph_items(split: str, graphs: Any) -> list[_Item]:
    graphs = _by_position(split, graphs)

    def part_labels(graph: Any) -> np.ndarray | None:
        y = None if graph.y is None else _as_array(graph.y)
        return y if y is not None and y.size > 1 else None

    def label(graph: Any) -> int | str | None:
        if part_labels(graph) is not None:
            return _label(getattr(graph, "category", "object"))
        return None if graph.y is None else _label(graph.y)

    def read(index: int) -> Shape:
        graph = graphs[index]
        if graph.pos is None:
            raise HarnessError("has no `pos`")
        faces = getattr(graph, "face", None)
        shape = checked(Shape(_as_array(graph.pos), part_labels(graph)))
        return cleaned(shape if faces is None else surface(shape, triangles_of(_as_array(faces).T, shape.points)))

    return [_Item(f"{split}[{index}]", label(graphs[index]), partial(read, index)) for index in range(len(graphs))]


def _as_array(values: Array) -> np.ndarray:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError) as error:
        raise HarnessError(f"is not an array of numbers ({error})") from error


def _cloud(values: Array) -> Shape:
    """An array's or a DataFrame's cloud. A DataFrame may name its coordinates, which then need not come first."""
    names = [str(name) for name in getattr(values, "columns", ())]
    if has_axes(roles_in(names)):
        return from_columns(names, lambda places: [_as_array(values[values.columns[at]]) for at in places], None)
    return from_array(_as_array(values))


def _label(value: Any) -> int | str:
    array = _as_array(value)
    if array.size != 1 or not (array.dtype.kind == "U" or are_whole(array)):
        raise HarnessError(f"A shape's label must be one whole number or one name, not {value!r}.")
    return array.item() if array.dtype.kind == "U" else int(array.item())


def _class_name(label: int | str | None, class_names: Sequence[str] | None) -> str:
    if class_names is None or not isinstance(label, int):
        return str(label)
    by_label = class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names))
    if label not in by_label:
        raise HarnessError(f"Label {label} has no entry among the {len(class_names)} class_names.")
    return str(by_label[label])


def _assemble(
    name: str, train: list[_Item], test: list[_Item], class_names: Sequence[str] | None, up_axis: str
) -> Dataset:
    check_up_axis(up_axis)
    kinds = {type(item.label) for item in train + test}
    if len(kinds) > 1:
        raise HarnessError("Label every shape, in training and test, and all by number or all by name; or label none.")
    classes = sorted({item.label for item in train if item.label is not None})
    if test and kinds == {type(None)}:
        raise HarnessError("Test shapes need labels. For pretraining alone, pass only the training shapes.")
    notes: tuple[Difference, ...] = ()
    if classes and not test:
        is_test = held_out([str(item.label) for item in train], [item.name for item in train])
        test = [item for item, chosen in zip(train, is_test, strict=True) if chosen]
        train, notes = [item for item, chosen in zip(train, is_test, strict=True) if not chosen], (SEEDED_SPLIT,)
    labels: dict[int | str | None, int] = {label: index for index, label in enumerate(classes)}

    def read(item: _Item) -> Shape:
        return prepared(item.read(), up_axis)

    def shapes(items: list[_Item]) -> Iterator[Shape | Problem]:
        for item in items:
            if item.label is None or item.label in labels:
                yield shape_or_problem(item.name, labels.get(item.label), read, item)
            else:
                yield untrained_class(item.name, _class_name(item.label, class_names))

    names = tuple(_class_name(label, class_names) for label in classes)
    return uncached(
        own_name(name), Contents(shapes(train), shapes(test), len(train + test), names, None, notes, up_axis=up_axis)
    )
