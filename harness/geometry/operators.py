"""Registers each geometry kernel as a torch operator, which picks the device's version and traces as one node."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.geometry import cpu, plain


def _on_cuda(name: str, *arguments: Any) -> Tensor:
    from harness.geometry.trust import trusted  # Triton is slow to import

    return trusted(name, arguments[0].device)(*arguments)


def _operator(name: str, output_shape: Callable[..., tuple[int, ...]]) -> Callable[..., Tensor]:
    operator = torch.library.custom_op(f"pointssl::{name}", getattr(plain, name), mutates_args=())
    operator.register_kernel("cpu", getattr(cpu, name))
    operator.register_kernel("cuda", functools.partial(_on_cuda, name))
    operator.register_fake(lambda *arguments: arguments[0].new_empty(output_shape(*arguments), dtype=torch.long))
    return operator


farthest_points = _operator("farthest_points", lambda points, count, start: (points.shape[0], count))
knn = _operator("knn", lambda queries, points, k: (*queries.shape[:2], k))
greedy_path = _operator("greedy_path", lambda points, start: points.shape[:2])
neighbour_argmax = _operator("neighbour_argmax", lambda values, neighbours: (*neighbours.shape[:2], values.shape[2]))
