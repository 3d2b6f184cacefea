"""A classifier's parameters and multiply-accumulates, counted on the plain network as the field counts them."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from harness import kernels
from harness.backbones.rms_transformer import RmsPatchEmbedding
from harness.backbones.weights import Weights
from harness.layers.edge_conv import EdgeConv
from harness.layers.patch_embedding import PatchEmbedding
from harness.training.engine import Engine

SIZES = ("parameters", "macs")
CLASSES = 40  # the field's tables are for ModelNet40's head
FUSED = (EdgeConv, PatchEmbedding, RmsPatchEmbedding)


class _Counter(TorchFunctionMode):
    """Counts the work of linear layers and convolutions, but not products of two activations, as in attention."""

    def __init__(self) -> None:
        super().__init__()
        self.macs = self.macs_before_fused = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name in ("linear", "conv1d", "conv2d", "conv3d"):
            self.macs += result.numel() * (args[1] if len(args) > 1 else kwargs["weight"]).shape[1:].numel()
        elif name in ("matmul", "__matmul__", "mm") and args[1].dim() == 2:
            self.macs += result.numel() * len(args[1])
        elif name == "multi_head_attention_forward":  # the projections of query, output, key and value
            self.macs += args[0].shape[-1] * (2 * args[0].numel() + args[1].numel() + args[2].numel())
        return result

    def enter_fused(self, layer: nn.Module, inputs: Any) -> None:
        self.macs_before_fused = self.macs

    def leave_fused(self, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        """Counts a fused layer as its plain form, where each matrix meets every edge, or every point of every patch."""
        rows = inputs[0].shape[:-1].numel() * (layer.k if isinstance(layer, EdgeConv) else 1)
        matrices = sum(each.weight.numel() for each in layer.modules() if isinstance(each, nn.Linear))
        self.macs = self.macs_before_fused + rows * matrices


def sizes_of(weights: Weights, engine: Engine) -> dict[str, int]:
    """The sizes of the backbone and its head, for one cloud. One that cannot be counted is left out."""
    sizes, counter = {}, _Counter()
    with suppress(Exception), engine.forked_randomness(), torch.no_grad(), ExitStack() as undo:
        undo.callback(setattr, kernels, "ENABLED", kernels.ENABLED)
        kernels.ENABLED = False  # the counter cannot see into them
        backbone = weights.build()
        network = nn.Sequential(backbone, backbone.classification_head(CLASSES)).to(engine.device).eval()
        sizes["parameters"] = sum(parameter.numel() for parameter in network.parameters())
        for layer in (each for each in network.modules() if isinstance(each, FUSED)):
            layer.register_forward_pre_hook(counter.enter_fused)
            layer.register_forward_hook(counter.leave_fused)
        clouds = torch.rand(2, weights.settings.points, 3, device=engine.device)
        with counter:
            network(clouds)
        sizes["macs"] = counter.macs // len(clouds)
    return sizes
