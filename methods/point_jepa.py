"""Point-JEPA (Saito et al., 2024): predict a teacher's features of hidden blocks of patches from a visible block.

Follows the released code, which made the published figures.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from harness import Method, Preset
from harness.backbones.transformer import PointTransformer
from harness.data import augment
from harness.data.batches import to_device
from harness.differences import Difference
from harness.exhibits import Cloud, Clouds, Exhibit
from harness.geometry import gather, greedy_path, knn
from harness.kernels import runs_on_cpu_kernels
from harness.layers.attention import Encoder, position_mlp, standardise
from harness.layers.linear import Linear
from harness.settings import DropRate, FractionRange, ScaleRange
from harness.training.compiling import varying
from harness.training.teacher import Teacher, TeacherSettings

CONTEXT_BUCKET = 8  # CUDA's attention is compiled apart for lengths that are multiples of 8 and those that are not


class JepaSettings(TeacherSettings):
    scale: ScaleRange = (0.8, 1.2)
    """One factor per axis for the whole batch."""
    rotate: bool = True
    """Whether to turn the clouds about the up axis, by one angle for the whole batch."""
    sequencer_start: Literal["least-sum", "first"] = "least-sum"
    targets: PositiveInt = 4
    target_ratio: FractionRange = (0.15, 0.2)
    target_sampling: Literal["contiguous", "random"] = "contiguous"
    context_ratio: FractionRange = (0.4, 0.75)
    """The context's share of the patches that no target covers."""
    context_sampling: Literal["contiguous", "rest"] = "contiguous"
    predictor_width: PositiveInt = 192
    predictor_depth: PositiveInt = 6
    predictor_heads: PositiveInt = 6
    predictor_dropout: DropRate = 0.1
    predictor_attention_dropout: DropRate = 0.05
    predictor_drop_path: DropRate = 0.25
    """The drop-path rate of every block of the predictor."""
    loss_beta: PositiveFloat = 2.0
    train_positions: bool = True
    """Whether the positional MLP learns. The authors' code means it to, but their PyTorch gave it no gradient."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.predictor_width % self.predictor_heads:
            raise ValueError(f"predictor_width must be a multiple of predictor_heads ({self.predictor_heads})")
        return self


def share_of(total: int, ratio: tuple[float, float]) -> int:
    return max(1, int(total * (ratio[0] + (ratio[1] - ratio[0]) * torch.rand(()).item())))


def sample_targets(patches: int, settings: JepaSettings) -> Tensor:
    """Sequence positions (blocks, length). Blocks may overlap."""
    length = share_of(patches, settings.target_ratio)
    if settings.target_sampling == "random":
        return torch.rand(settings.targets, patches).argsort(1)[:, :length]
    return torch.randint(patches - length + 1, (settings.targets, 1)) + torch.arange(length)


def positions_outside(taken: Tensor, patches: int) -> Tensor:
    return torch.ones(patches, dtype=torch.bool).index_fill_(0, taken.flatten(), False).nonzero()[:, 0]


def sample_context(patches: int, targets: Tensor, settings: JepaSettings) -> Tensor:
    """A run of the positions that no target covers, which therefore jumps the targets."""
    free = positions_outside(targets, patches)
    if not len(free):
        return torch.randint(patches, (1,))
    if settings.context_sampling == "rest":
        return free
    length = share_of(len(free), settings.context_ratio)
    return free[int(torch.randint(len(free) - length + 1, ())) :][:length]


class Predictor(nn.Module):
    def __init__(self, encoder_width: int, settings: JepaSettings) -> None:
        super().__init__()
        s, width = settings, settings.predictor_width
        self.mask_token = nn.Parameter(torch.zeros(1, 1, width))
        self.embed, self.position = Linear(encoder_width, width), position_mlp(width)
        drop_paths = [s.predictor_drop_path] * s.predictor_depth
        self.encoder = Encoder(width, s.predictor_heads, drop_paths, s.predictor_dropout, s.predictor_attention_dropout)
        self.project = Linear(width, encoder_width)

    def forward(self, context: Tensor, centres: Tensor, rows: Tensor, length: int, mask: Tensor | None) -> Tensor:
        """All target blocks as one batch: (B, blocks, length, width). `centres` begin with the context's.

        `rows` picks each block's sequence from a mask token for every patch, followed by the context. Joining context
        and targets here would make a size the sum of two varying ones, for which Inductor cannot generate CUDA code.
        """
        positions = self.position(centres)
        tokens = torch.cat([positions + self.mask_token, self.embed(context) + positions[:, : context.shape[1]]], 1)
        sequences = tokens.index_select(1, rows.flatten()).unflatten(1, rows.shape).flatten(0, 1)
        predicted = self.encoder(sequences, rows=slice(rows.shape[1] - length, None), mask=mask)
        return self.project(predicted).unflatten(0, (-1, rows.shape[0]))


class PointJEPA(Method):
    backbones = ("transformer",)
    pretrain_data = "shapenet55"
    spans_ranks = True
    fixed_shapes = False
    few_shapes = True
    backbone: PointTransformer
    settings: JepaSettings

    def __init__(self, backbone: PointTransformer, settings: JepaSettings) -> None:
        super().__init__(backbone, settings)
        self.teacher = Teacher(backbone.encoder)  # the patch embedding and the positions are shared
        self.predictor = Predictor(backbone.settings.width, settings)
        backbone.position.requires_grad_(settings.train_positions)

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> JepaSettings:
        paper = JepaSettings(epochs=500, batch_size=512, start_lr=1e-5, warmup=30 / 500)
        # Features get worse before they get better, so a short run needs many small steps, and no noise to average out.
        short = paper.replace(rotate=False, predictor_dropout=0, predictor_attention_dropout=0, predictor_drop_path=0)
        return {
            "paper": paper,
            "small": short.replace(epochs=50, batch_size=64, predictor_width=48, predictor_depth=3, predictor_heads=3),
            "demo": short.replace(epochs=40, batch_size=32, predictor_width=24, predictor_depth=2, predictor_heads=2),
        }[preset]

    @classmethod
    def backbone_changes(cls, preset: Preset, backbone: str) -> dict[str, Any]:
        return {"dropout": 0.1, "attention_dropout": 0.05, "drop_path": 0.25} if preset == "paper" else {}

    @classmethod
    def departures(cls, settings: JepaSettings) -> list[Difference]:
        return (
            [Difference("train_positions", "true", "the positional MLP is trained")] if settings.train_positions else []
        )

    def inputs(self, clouds: Tensor) -> tuple[Any, ...]:
        points = augment.sample_farthest(clouds, self.backbone.settings.points)
        points = augment.normalise(augment.scale_axes(points, *self.settings.scale, per_cloud=False))
        if self.settings.rotate:
            points = augment.rotate_about_up(points, per_cloud=False)
        # One draw serves the batch, and is made on the host so that its lengths need no wait for the device.
        targets = sample_targets(self.backbone.settings.groups, self.settings)
        return self.arrange(points, targets, sample_context(self.backbone.settings.groups, targets, self.settings))

    def sequence(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Patch centres, and an order of them in which neighbours lie together."""
        centres = self.backbone.centres(points)
        return centres, greedy_path(centres, from_first=self.settings.sequencer_start == "first")

    def arrange(self, points: Tensor, targets: Tensor, context: Tensor) -> tuple[Any, ...]:
        """The arguments of `predict`, from the targets' and the context's places in the sequence.

        Attention ignores order, so the sequence serves only to say which patches lie together.
        """
        centres, sequence = self.sequence(points)
        groups, visible, length, real = centres.shape[1], len(context), targets.shape[1], None
        context_first = torch.cat([context, positions_outside(context, groups)])
        centres = gather(centres, sequence[:, to_device(context_first, points.device)])
        targets = context_first.argsort()[targets]
        if not runs_on_cpu_kernels(points):  # a GPU gains more from a few fixed sizes than it loses to padding
            visible = min(groups, math.ceil(visible / CONTEXT_BUCKET) * CONTEXT_BUCKET)
            longest = max(length, int(groups * self.settings.target_ratio[1]))
            real = torch.cat([torch.arange(visible) < len(context), torch.arange(longest) < length])
            targets, real = F.pad(targets, (0, longest - length)), varying(to_device(real, points.device))
        rows = torch.cat([(groups + torch.arange(visible)).expand(len(targets), -1), targets], 1)
        targets, rows = (varying(to_device(places, points.device)) for places in (targets, rows))
        return self.backbone.patches(points, centres), centres, targets, rows, varying(visible), real

    def predict(
        self, patches: Tensor, centres: Tensor, targets: Tensor, rows: Tensor, visible: int, real: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The predictor's and the teacher's features of the targets.

        The first `visible` patches are the context, and `targets` (blocks, length) are places among all patches.
        `rows` are the predictor's, and `real`, if given, is false for those that are padding.
        """
        tokens, positions = self.backbone.embedding(patches, trained=visible), self.backbone.position(centres)
        with torch.no_grad():
            wanted = standardise(self.teacher.model.last_state(tokens, positions, rows=targets.flatten()))
        mask = None if real is None else real.expand(rows.shape[1], -1)  # no row attends to padding
        among_context = None if mask is None else mask[:visible, :visible]
        context = self.backbone.encoder(tokens[:, :visible], positions[:, :visible], mask=among_context)
        return self.predictor(context, centres, rows, targets.shape[1], mask), wanted.unflatten(1, targets.shape)

    def forward(
        self, patches: Tensor, centres: Tensor, targets: Tensor, rows: Tensor, visible: int, real: Tensor | None
    ) -> Tensor:
        predicted, wanted = self.predict(patches, centres, targets, rows, visible, real)
        error = partial(F.smooth_l1_loss, predicted.to(wanted.dtype), wanted, beta=self.settings.loss_beta)
        if real is None:
            return error()
        counted = real[rows.shape[1] - targets.shape[1] :]
        return (error(reduction="none").mean((0, 1, 3)) * counted).sum() / counted.sum()

    def after_step(self, step: int, steps: int) -> None:
        self.teacher.follow(self.backbone.encoder, self.settings.decay(step, steps))

    def exhibits(self, clouds: Iterator[Tensor]) -> dict[str, Exhibit]:
        """One draw of the context and the targets on each of three shapes."""
        points, network, rows = next(clouds)[:3], self.backbone.settings, []
        members = knn(gather(*self.sequence(points)), points, network.group_size).cpu()
        for cloud, patches in zip(points, members, strict=True):
            targets = sample_targets(network.groups, self.settings)
            blocks = {"context": sample_context(network.groups, targets, self.settings)}
            blocks |= {f"target {number}": block for number, block in enumerate(targets, 1)}
            panels = {
                name: torch.full((len(cloud),), -1).index_fill_(0, patches[block].flatten(), int(name != "context"))
                for name, block in blocks.items()
            }
            rows.append(Cloud(points=cloud, panels=panels))
        return {"patches": Clouds(title="Context and target patches", rows=rows, legend=["context", "target"])}
