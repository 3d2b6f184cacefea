"""Point-MAE's schedule and fine-tuning recipes, on which PCP-MAE and PointGPT build."""

from typing import Any

from harness.backbones.recipes import Purpose, Recipe
from harness.differences import Difference

# The papers' CUDA sampler skips points within 0.032 of the origin.
ORIGIN_CENTRES = Difference("origin_centres", text="patch centres may lie at the origin")


def timm_schedule(epochs: int, cosine: str = "whole-run") -> dict[str, Any]:
    """Point-MAE's schedule.

    The released loops step the rate one epoch late, and all but segmentation's run one extra epoch.
    """
    return {"epochs": epochs, "warmup": 10 / epochs, "cosine": cosine, "schedule_offset": -1}


def mae_recipe(recipe: Recipe, purpose: Purpose) -> Recipe:
    """A transformer's full-length recipe, changed to Point-MAE's."""
    network = recipe.backbone | {"dropout": 0.0, "attention_dropout": 0.0, "drop_path": 0.1}
    recipe = recipe.replace(frozen=0, smoothing=0, clip=10, decay_vectors=False)
    recipe = recipe.replace(normalise=False, rotate=False, scale_per_cloud=True)
    if purpose == "segmentation":
        network |= {"segmenter": "concatenate", "interpolation_eps": 1e-8}
        schedule = timm_schedule(300, cosine="one-epoch-more")
        return recipe.replace(**schedule, scale_per_axis=False, shift=0.1, best_epoch="each-metric", backbone=network)
    return recipe.replace(
        **timm_schedule(151 if purpose == "few-shot" else 301),
        lr=5e-4,
        sampling="farthest-from-first",
        oversample=1200 / 1024,
        scale=(2 / 3, 3 / 2),
        shift=0.2,
        augmented_votes=True,
        backbone=network | {"class_token": True, "random_start": False},
    )
