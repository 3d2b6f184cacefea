"""Part segmentation: instance, category and per-category mIoU, by both papers' rules for the argmax."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from harness.backbones.recipes import Recipe
from harness.backbones.weights import Weights
from harness.contracts.finetuning import Finetuning, Percent, Reading, labelled_count, test_logits, with_few_labels
from harness.contracts.protocol import Task, Trial
from harness.data.batches import Batches
from harness.data.dataset import UNLABELLED, Dataset
from harness.errors import UnsupportedError
from harness.exhibits import Cloud, Clouds, Exhibit
from harness.training.features import extract_features, extraction_seconds
from harness.training.supervised import Segmentation, Supervised
from harness.training.tsne import tsne, tsne_seconds

SHAPES_DRAWN = 4


class PartSettings(Recipe):
    percent: Percent = 100
    """The share of the training shapes whose parts are learnt from. Every category keeps at least one."""


def part_table(category_parts: Sequence[Sequence[int]]) -> Tensor:
    """Whether each category (row) has each part (column)."""
    last_part = max(part for parts in category_parts for part in parts)
    table = torch.zeros(len(category_parts), last_part + 1, dtype=torch.bool)
    for category, parts in enumerate(category_parts):
        table[category, list(parts)] = True
    return table


def shape_ious(logits: Tensor, truth: Tensor, own_parts: Tensor, restricted: bool) -> Tensor:
    """Each shape's mean IoU over its category's parts. A part in neither truth nor prediction scores 1.

    Point-JEPA predicts among `own_parts` (B, parts) only; PointJEM and DGCNN among all. Unlabelled points do not count.
    """
    predicted = (logits.masked_fill(~own_parts[:, None], -torch.inf) if restricted else logits).argmax(2)

    def count(parts: Tensor, weights: Tensor) -> Tensor:
        return weights.new_zeros(own_parts.shape).scatter_add_(1, parts, weights)

    labelled = (truth != UNLABELLED).float()
    intersection = count(predicted, (predicted == truth).float())
    union = count(truth.clamp(min=0), labelled) + count(predicted, labelled) - intersection
    return (torch.where(union > 0, intersection / union, 1) * own_parts).sum(1) / own_parts.sum(1) * labelled.amax(1)


def mious(ious: np.ndarray, categories: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    """Instance, category and per-category mIoU, in percent. Categories without test shapes are left out."""
    each = {f"miou/{names[c].lower()}": 100 * float(ious[categories == c].mean()) for c in np.unique(categories)}
    return {"instance_miou": 100 * float(ious.mean()), "category_miou": float(np.mean(list(each.values()))), **each}


class PartSegmentation(Finetuning):
    datasets = ("shapenetpart",)
    per_point = keeps_model = True

    def defaults(self) -> PartSettings:
        return PartSettings(**self.setup.recipe("segmentation").model_dump())

    def tasks(self, settings: PartSettings) -> list[Task]:
        if self.dataset.train.parts is None:
            raise UnsupportedError(f"{self.dataset.name} has no per-point labels")
        labelled = labelled_count(self.dataset, settings.percent)
        if labelled < 2 or not len(self.dataset.test):
            sizes = f"{labelled} training and {len(self.dataset.test)} test shapes"
            raise UnsupportedError(f"{self.dataset.name} has {sizes}, and needs at least 2 and 1")
        self.setup.backbone(self.setup.backbone_settings).segmenter(2, 2)  # raises for one that cannot segment
        return [self.task("", settings, labelled)]

    def problem(self, trial: Trial) -> Dataset:
        return with_few_labels(self.dataset, trial.task.settings.percent, trial.seed)

    def model(self, weights: Weights, recipe: Recipe, problem: Dataset) -> Supervised:
        return Segmentation(weights.build(**recipe.backbone), recipe, *part_table(problem.category_parts).shape)

    def read(self, model: Supervised, batches: Batches, trial: Trial) -> dict[str, Reading]:
        categories = batches.split.labels
        assert categories is not None
        own_parts = part_table(self.dataset.category_parts)[torch.tensor(categories)].to(trial.engine.device)
        pieces: dict[str, list[Tensor]] = {"restricted": [], "unrestricted": []}
        for logits, truth in test_logits(model, batches, trial.engine):
            own, own_parts = own_parts[: len(truth)], own_parts[len(truth) :]
            for rule, ious in pieces.items():
                ious.append(shape_ious(logits, truth, own, rule == "restricted"))
        by_rule = {rule: torch.cat(ious).cpu().numpy().astype(float) for rule, ious in pieces.items()}
        names = self.dataset.class_names
        return {rule: Reading(mious(ious, categories, names), ious.round(5)) for rule, ious in by_rule.items()}

    @torch.no_grad()
    def exhibits(self, model: Supervised, trial: Trial) -> dict[str, Exhibit]:
        """The parts of a few shapes, taken at even steps through the categories, and a map of the frozen features."""
        test, names, engine = self.dataset.test, self.dataset.class_names, trial.engine
        assert test.labels is not None
        steps = np.linspace(0, len(test) - 1, min(SHAPES_DRAWN, len(test))).astype(int)
        shapes = np.argsort(test.labels, kind="stable")[steps]
        batch = Batches(test[shapes], engine.device).take(torch.arange(len(shapes)))
        points, categories, truth = model.eval().prepare(batch)
        outputs, rows = model.logits(points, categories), []
        for cloud, logits, parts, label in zip(points, outputs, truth, test.labels[shapes], strict=True):
            own = torch.tensor(self.dataset.category_parts[label], device=engine.device)
            cloud, logits, parts = (each[parts != UNLABELLED] for each in (cloud, logits, parts))
            panels = {"truth": (parts[:, None] == own).byte().argmax(1), "predicted": logits[:, own].argmax(1)}
            rows.append(Cloud(points=cloud, panels=panels, label=names[label]))
        frozen = trial.weights.build()
        features = extract_features(frozen, frozen.probe_recipe(frozen.settings), test, engine)
        return {"parts": Clouds(title="Parts of test shapes", rows=rows), **tsne(features, test.labels, names)}

    def estimate_seconds(self, trial: Trial) -> float:
        frozen, test = trial.weights.build(), self.dataset.test
        each = extraction_seconds(frozen, frozen.probe_recipe(frozen.settings), test, trial.engine)
        figures = each * len(test) + tsne_seconds(len(test))  # only the first seed draws them
        return (super().estimate_seconds(trial) or 0) + figures / trial.task.seeds
