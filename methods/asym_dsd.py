"""AsymDSD-S (Leijenaar and Kasaei, 2025): match a teacher's prototypes of whole crops and of their hidden patches."""

from typing import cast

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import Difference, Method, Preset, TrainingSettings
from harness.backbones.recipes import Purpose, Recipe
from harness.backbones.rms_transformer import RmsTransformer, rms_encoder
from harness.backbones.transformer import initialise
from harness.data import augment
from harness.errors import HarnessError
from harness.geometry import gather, knn
from harness.layers.attention import Block
from harness.layers.linear import Linear, linear
from harness.precision import at_least_float32, full_precision
from harness.ranks import whole_batch
from harness.settings import Fraction, FractionRange, ScaleRange
from harness.training.teacher import Teacher, cosine_decay

GLOBAL_CROPS = 2
LOCAL_SHRINK = 4  # a local crop has this many times fewer points and patches


class DsdSettings(TrainingSettings):
    global_shares: FractionRange = (0.4, 1.0)
    """The share of a shape's points in the box that a global crop is drawn from."""
    local_shares: FractionRange = (0.05, 0.4)
    local_crops: PositiveInt = 4
    rotate: bool = True
    """Whether to turn each crop about the up axis."""
    scale: ScaleRange = (0.8, 1.2)
    masks: PositiveInt = 4
    """Masks drawn for each global crop."""
    mask_ratio: float = Field(default=0.7, gt=0, lt=1)
    predictor_width: PositiveInt = 192
    predictor_depth: PositiveInt = 6
    predictor_heads: PositiveInt = 3
    head_width: PositiveInt = 1024
    code_width: PositiveInt = 256
    prototypes: int = Field(default=4096, ge=2)
    student_temperature: PositiveFloat = 0.1
    class_temperature: ScaleRange = (0.04, 0.07)
    """The teacher's temperature for class tokens, at the start and after the warm-up."""
    patch_temperature: ScaleRange = (0.05, 0.07)
    centre_momentum: Fraction = 0.9
    koleo_weight: NonNegativeFloat = 0.01
    """The weight of the term that pushes each shape's class token from its nearest neighbour's."""
    ema_decay: Fraction = 0.995
    """The share of the teacher kept after the first step. It rises to 1 along a cosine."""

    def warmed_up(self, step: int, steps: int) -> float:
        warmup = round(self.warmup * steps)
        return step / warmup if step < warmup else 1

    def learning_rate(self, step: int, steps: int) -> float:
        """The rate, which moves with every step and not once an epoch."""
        step = max(0, step + self.schedule_offset * steps // self.epochs)
        rise = self.warmed_up(step, steps)
        return self.start_lr + (self.lr - self.start_lr) * rise if rise < 1 else self.rate_at_stage(step, steps)


def patch_order(centres: Tensor, mask_ratio: float, seed_draws: Tensor, draws: Tensor) -> Tensor:
    """Each mask's patches (B, masks, G), from the most surely visible: a few blocks of neighbours, then the rest."""
    groups = centres.shape[1]
    block = max(1, groups // 10)
    blocks = min(groups, max(1, round(groups * (1.1 - mask_ratio) / block)))
    seeds = gather(centres, seed_draws.topk(blocks, largest=False).indices.flatten(1))
    kept = torch.zeros_like(draws).scatter(2, knn(seeds, centres, block).reshape(*draws.shape[:2], -1), 1)
    return ((2 * kept - 1) * draws).argsort(dim=2, descending=True)


def koleo(tokens: Tensor) -> Tensor:
    """Minus the log distance from each shape to its nearest other, within each view: (views, shapes, width)."""
    with full_precision(tokens):
        tokens = F.normalize(at_least_float32(tokens), dim=2)
        others = tokens @ tokens.mT - 3 * torch.eye(tokens.shape[1], device=tokens.device)
        return -((tokens - gather(tokens, others.argmax(2)) + 1e-6).norm(dim=2) + 1e-6).log().mean()


class PrototypeHead(nn.Module):
    """An MLP to a code of length 1, and a weight-normalised layer from that to one logit for each prototype."""

    def __init__(self, width: int, settings: DsdSettings) -> None:
        super().__init__()
        hidden, code = settings.head_width, settings.code_width
        layers = Linear(width, hidden), nn.GELU(), Linear(hidden, hidden), nn.GELU(), Linear(hidden, code)
        std = 0.02 * (1024 / hidden) ** 0.5  # with the paper's 0.02, a narrower head's codes would start near zero
        self.mlp = initialise(nn.Sequential(*layers), lambda weight: weight.normal_(std=std))
        self.directions = nn.Parameter(torch.empty(settings.prototypes, code).uniform_(-1, 1) / code**0.5)
        self.gains = nn.Parameter(self.directions.detach().norm(dim=1, keepdim=True))
        self.bias = nn.Parameter(torch.zeros(settings.prototypes))

    def forward(self, tokens: Tensor) -> Tensor:
        codes = F.normalize(at_least_float32(self.mlp(tokens)), dim=-1, eps=1e-6)
        return at_least_float32(linear(codes, self.gains * F.normalize(self.directions, dim=1), self.bias))


class Predictor(nn.Module):
    """Predicts each hidden patch from the visible ones alone. Other hidden centres would give the shape away."""

    def __init__(self, width: int, settings: DsdSettings) -> None:
        super().__init__()
        narrow, self.heads = settings.predictor_width, settings.predictor_heads
        if narrow % self.heads:
            raise HarnessError(f"predictor_width ({narrow}) must be a multiple of predictor_heads ({self.heads}).")
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.embed, self.project = initialise(Linear(width, narrow)), initialise(Linear(narrow, width))
        self.encoder = rms_encoder(narrow, self.heads, [0.0] * settings.predictor_depth)

    def forward(self, encoded: Tensor, positions: Tensor) -> Tensor:
        x, positions, memory = at_least_float32(self.embed(self.mask_token)), self.embed(positions), self.embed(encoded)
        for block in cast(list[Block], self.encoder.blocks):
            x, weight, narrow = x + positions, block.qkv.weight, x.shape[2]
            parts = linear(block.norm1(x), weight[:narrow]), *linear(memory, weight[narrow:]).chunk(2, 2)
            q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
            x = x + block.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
            x = x + block.mlp(x)
        return self.project(self.encoder.norm(x))


class AsymDSD(Method):
    default_backbone = "rms-transformer"
    backbones = ("rms-transformer",)
    pretrain_data = "shapenet55"
    spans_ranks = True
    backbone: RmsTransformer
    settings: DsdSettings
    mean_logits: Tensor  # the teacher's; this and the next have a row for the class head and one for the patch head
    temperatures: Tensor

    def __init__(self, backbone: RmsTransformer, settings: DsdSettings) -> None:
        super().__init__(backbone, settings)
        width, groups = backbone.settings.width, backbone.settings.groups
        self.visible = groups - max(1, round(settings.mask_ratio * groups))
        self.predictor = Predictor(width, settings)
        self.heads = nn.ModuleList(PrototypeHead(width, settings) for _ in range(2))
        self.teacher, self.teacher_heads = Teacher(backbone), Teacher(self.heads)
        self.register_buffer("mean_logits", torch.zeros(2, settings.prototypes))
        self.register_buffer("temperatures", torch.ones(2), persistent=False)

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> DsdSettings:
        paper = DsdSettings(epochs=300, batch_size=128, lr=5e-4, start_lr=1e-7, warmup=10 / 300, clip=10)
        short = paper.replace(rotate=False, masks=1, local_crops=2, warmup=0.1, batch_size=32, lr=1e-3)
        small = {"predictor_width": 48, "predictor_depth": 3, "head_width": 256, "code_width": 64, "prototypes": 512}
        demo = {"predictor_width": 24, "predictor_depth": 1, "head_width": 64, "code_width": 32, "prototypes": 128}
        return {
            "paper": paper,
            "small": short.replace(**small, epochs=20, ema_decay=0.99),
            "demo": short.replace(**demo, epochs=12, ema_decay=0.9),
        }[preset]

    @classmethod
    def departures(cls, settings: DsdSettings) -> list[Difference]:
        return [Difference("pretraining_shapes", text="the paper pretrains on 16,384 points of every ShapeNet mesh")]

    @classmethod
    def recipe(cls, recipe: Recipe, purpose: Purpose, benchmark: str | None) -> Recipe:
        network = recipe.backbone | {"dropout": 0.0, "attention_dropout": 0.0, "drop_path": 0.2}
        recipe = recipe.replace(frozen=0, clip=0, scale_per_cloud=True, start_lr=1e-7, final_lr=1e-7, backbone=network)
        if purpose == "segmentation":
            return recipe
        recipe = recipe.replace(epochs=150, warmup=10 / 150, smoothing=0.2)
        if purpose == "few-shot":
            return recipe.replace(final_lr=1e-6, backbone=network | {"pooling": "mean-max"})
        recipe = recipe.replace(lr=2e-5, start_lr=0)
        if (benchmark or "").startswith("scanobjectnn"):
            return recipe.replace(rotate_per_cloud=True)
        return recipe.replace(frozen=1 / 3, frozen_lr=5e-4, warmup=10 / 100)

    def scored_backbone(self) -> RmsTransformer:
        return self.teacher.model

    def before_step(self, step: int, steps: int, optimiser: torch.optim.Optimizer) -> None:
        s = self.settings
        for temperature, (first, last) in zip(
            self.temperatures, (s.class_temperature, s.patch_temperature), strict=True
        ):
            temperature.fill_(first + (last - first) * s.warmed_up(step, steps))

    def crops(self, clouds: Tensor, count: int, shares: tuple[float, float], shrink: int) -> tuple[Tensor, Tensor]:
        """Patches (B, count, G, K, 3) and their centres (B, count, G, 3)."""
        network = self.backbone.settings
        size, groups = max(network.group_size, network.points // shrink), max(1, network.groups // shrink)
        points = torch.stack([augment.crop(clouds, size, shares) for _ in range(count)], 1).flatten(0, 1)
        points = augment.rotate_about_up(points) if self.settings.rotate else points
        points = augment.normalise(augment.scale_axes(points, *self.settings.scale))
        centres = self.backbone.centres(points, groups)
        return self.backbone.patches(points, centres).unflatten(0, (-1, count)), centres.unflatten(0, (-1, count))

    def inputs(self, clouds: Tensor) -> tuple[Tensor, ...]:
        s = self.settings
        patches, centres = self.crops(clouds, GLOBAL_CROPS, s.global_shares, 1)
        draws = augment.uniform(0, 1, 2, len(clouds) * GLOBAL_CROPS, s.masks, centres.shape[2], like=clouds)
        order = patch_order(centres.flatten(0, 1), s.mask_ratio, *draws).unflatten(0, (-1, GLOBAL_CROPS))
        return patches, centres, order, *self.crops(clouds, s.local_crops, s.local_shares, LOCAL_SHRINK)

    @torch.no_grad()
    def targets(self, patches: Tensor, centres: Tensor) -> list[Tensor]:
        """The teacher's probabilities for whole crops (crops, 1, prototypes) and patches (crops, G, prototypes)."""
        encoded, found = self.teacher.model.encode(*self.teacher.model.embed(patches, centres)), []
        for i, rows in enumerate((encoded[:, :1], encoded[:, 1:])):
            logits = self.teacher_heads.model[i](rows)
            found.append(((logits - self.mean_logits[i]) / self.temperatures[i]).softmax(2))
            self.mean_logits[i].lerp_(whole_batch(logits.mean(1)).mean(0), 1 - self.settings.centre_momentum)
        return found

    def forward(self, patches: Tensor, centres: Tensor, order: Tensor, *local: Tensor) -> dict[str, Tensor]:
        s, backbone, shapes, class_row = self.settings, self.backbone, patches.shape[0], slice(1)
        patches, centres, order = patches.flatten(0, 1), centres.flatten(0, 1), order.flatten(0, 1)
        class_targets, patch_targets = self.targets(patches, centres)
        seen, hidden = order[..., : self.visible], order[..., self.visible :]

        def for_masks(rows: Tensor, index: Tensor) -> Tensor:
            """Each mask's chosen patches: (crops, G, width) to (crops · masks, chosen patches, width)."""
            return gather(rows, index).flatten(0, 1)

        def log_probabilities(head: int, tokens: Tensor) -> Tensor:
            return (self.heads[head](tokens) / s.student_temperature).log_softmax(-1)

        def class_loss(wanted: Tensor, tokens: Tensor) -> Tensor:
            """Cross-entropy over all pairs of a shape's teacher crops and student views, from their means."""
            return -(wanted.mean(1) * log_probabilities(0, tokens).mean(1)).sum(1).mean()

        tokens, positions = backbone.embed(patches, centres)
        encoded = backbone.encode(for_masks(tokens, seen), for_masks(positions, seen))
        predicted = self.predictor(encoded, for_masks(positions, hidden))
        # The class tokens, each (shapes, views, width).
        masked = encoded[:, 0].unflatten(0, (shapes, -1))
        unmasked = backbone.encode(tokens[::GLOBAL_CROPS], positions[::GLOBAL_CROPS], class_row)
        small = backbone.encode(*backbone.embed(*(each.flatten(0, 1) for each in local)), class_row)
        wanted = class_targets[:, 0].unflatten(0, (shapes, -1))
        terms = {
            "patch": -(for_masks(patch_targets, hidden) * log_probabilities(1, predicted)).sum(2).mean(),
            "local": class_loss(wanted, small[:, 0].unflatten(0, (shapes, -1))),
            "masked": class_loss(wanted, masked),
            "unmasked": class_loss(wanted[:, 1:], unmasked),
            "koleo": koleo(whole_batch(torch.cat([unmasked, masked], 1)).transpose(0, 1)),
        }
        whole = (terms["local"] + terms["masked"] + terms["unmasked"]) / 3
        return {"loss": (terms["patch"] + whole + s.koleo_weight * terms["koleo"]) / (2 + s.koleo_weight)} | terms

    def after_step(self, step: int, steps: int) -> None:
        decay = cosine_decay(self.settings.ema_decay, step, steps)
        self.teacher.follow(self.backbone, decay)
        self.teacher_heads.follow(self.heads, decay)
