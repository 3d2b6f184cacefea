"""PointJEM (Cao et al., 2023): two views agree on a code whose segments have the greatest joint entropy.

Follows the paper, with its Equations 5 and 6 corrected. The released script has a faulty schedule and never crops.
"""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from harness import Backbone, Method, Preset, TrainingSettings
from harness.data import augment
from harness.differences import Difference
from harness.exhibits import Exhibit, Heatmap
from harness.layers.dense import Dense
from harness.layers.linear import Linear
from harness.precision import at_least_float32, full_precision
from harness.ranks import whole_batch
from harness.settings import DropRate, Fraction

PROBABILITY_FLOOR = 1e-8
BATCHES_FOR_INFORMATION = 160  # with few shapes for each pair of units, independent segments would seem related


class JemSettings(TrainingSettings):
    code_width: PositiveInt = 1024
    """D: the projector's output and hidden width."""
    units: int = Field(default=32, ge=2)
    """M: units in each segment of the code."""
    projector_depth: PositiveInt = 2
    temperature: PositiveFloat = 1.0
    jed_weight: NonNegativeFloat = 1.0
    """Joint entropy within a segment, across the views."""
    jeo_weight: NonNegativeFloat = 1.0
    """Joint entropy between different segments."""
    ti_weight: NonNegativeFloat = 1.0
    """λ: invariance of the code to the augmentation."""
    crop: Fraction = 0.5
    """The chance that a view is cropped."""
    cutout: Fraction = 0.5
    """The chance that a box is cut out of a view. With this and `crop` at 0, the views are the released script's."""
    point_dropout: DropRate = 0.875
    """The largest share of a view's points that is overwritten by one of them."""

    @model_validator(mode="after")
    def _is_a_loss(self) -> Self:
        if self.code_width % self.units or self.code_width < 2 * self.units:
            raise ValueError(f"units must divide code_width ({self.code_width}) into two or more segments")
        if not (self.jed_weight or self.jeo_weight or self.ti_weight):
            raise ValueError("at least one term of the loss needs a weight")
        return self


def joint_entropy_terms(first: Tensor, second: Tensor) -> dict[str, Tensor]:
    """JED, JEO and TI of two views' logits (clouds, segments, units).

    JEO sums whole off-diagonal blocks, and TI sums over units before the logarithm. As printed, the first
    rewards identical segments and the second is least when every code is uniform.
    """
    p, q = (logits.softmax(2).clamp(min=PROBABILITY_FLOOR) for logits in (first, second))
    clouds, segments, units = p.shape
    joint = p.flatten(1).T @ q.flatten(1) / clouds
    cells = joint * joint.log()
    blocks = cells.view(segments, units, segments, units).sum(3).sum(1)
    return {
        "jed": cells.diagonal().sum() / segments,
        "jeo": (blocks.sum() - blocks.diagonal().sum()) / (segments * (segments - 1)),
        "ti": -(p * q).sum(2).log().mean(),
    }


def mutual_information(codes: Tensor) -> Tensor:
    """The mutual information in bits between each two segments of probabilities (clouds, segments, units)."""
    clouds, segments, units = codes.shape
    joint = (codes.flatten(1).T @ codes.flatten(1) / clouds).clamp(min=PROBABILITY_FLOOR**2)
    logs = codes.mean(0).flatten().clamp(min=PROBABILITY_FLOOR).log2()
    return (joint * (joint.log2() - logs - logs[:, None])).view(segments, units, segments, units).sum((1, 3))


class PointJEM(Method):
    default_backbone = "dgcnn"
    spans_ranks = replayable = True
    settings: JemSettings

    def __init__(self, backbone: Backbone, settings: JemSettings) -> None:
        super().__init__(backbone, settings)
        widths = [backbone.feature_width] + [settings.code_width] * (settings.projector_depth - 1)
        hidden = [Dense(inputs, outputs, bias=True) for inputs, outputs in pairwise(widths)]
        self.projector = nn.Sequential(*hidden, Linear(widths[-1], settings.code_width, bias=False))

    @classmethod
    def defaults(cls, preset: Preset, backbone: str) -> JemSettings:
        settings = JemSettings(epochs=200, batch_size=48, optimiser="adam", weight_decay=1e-6, final_lr=0)
        if backbone.endswith("transformer"):  # not in the paper; transformers need these to train
            settings = settings.replace(optimiser="adamw", weight_decay=0.05, warmup=0.05)
        if preset == "small":
            return settings.replace(epochs=12)
        return settings.replace(epochs=6, code_width=128, units=8) if preset == "demo" else settings

    @classmethod
    def departures(cls, settings: JemSettings) -> list[Difference]:
        guesses = {}
        if settings.crop or settings.cutout:
            guesses["guessed_crop"] = "the crop and cutout are guessed: STRL's, which the released script never applies"
        if not (settings.warmup or settings.final_lr):
            guesses["guessed_schedule"] = "the schedule is guessed: a cosine to 0 without warm-up"
        return [Difference(key, text=text) for key, text in guesses.items()]

    def inputs(self, clouds: Tensor) -> tuple[Tensor, ...]:
        points, s = self.backbone.settings.points, self.settings
        return tuple(augment.strl_view(clouds, points, s.crop, s.cutout, s.point_dropout) for _ in range(2))

    def forward(self, *views: Tensor) -> dict[str, Tensor]:
        s = self.settings
        # The views pass separately, as each has its own BatchNorm statistics.
        codes = [whole_batch(self.projector(self.backbone(view))) for view in views]
        with full_precision(codes[0]):
            first, second = (at_least_float32(code).unflatten(1, (-1, s.units)) / s.temperature for code in codes)
            terms = joint_entropy_terms(first, second)
        loss = s.jed_weight * terms["jed"] + s.jeo_weight * terms["jeo"] + s.ti_weight * terms["ti"]
        return {"loss": loss} | {name: term.detach() for name, term in terms.items()}

    def exhibits(self, clouds: Iterator[Tensor]) -> dict[str, Exhibit]:
        logits = torch.cat([self.projector(self.backbone(batch)) for batch in islice(clouds, BATCHES_FOR_INFORMATION)])
        codes = (logits.unflatten(1, (-1, self.settings.units)) / self.settings.temperature).softmax(2)
        title, bits = "Mutual information between segments", mutual_information(codes)
        return {"information": Heatmap(title=title, values=bits, x="segment", y="segment", unit="bits")}
