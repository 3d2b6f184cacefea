import pytest
import torch

from harness.backbones.transformer import PointTransformer
from harness.data.batches import Batch
from harness.training.supervised import Segmentation
from methods.point_mae import PointMAE

NETWORK = PointTransformer.defaults("demo")


def own_recipe(purpose):
    return PointMAE.recipe(PointTransformer.recipe(NETWORK, purpose, "modelnet40", "paper"), purpose, "modelnet40")


@pytest.mark.parametrize("voting", [False, True], ids=["training", "voting"])
@pytest.mark.parametrize("stored", [NETWORK.points, 4 * NETWORK.points])
def test_its_recipe_varies_the_point_that_starts_the_patches(stored, voting):
    torch.manual_seed(0)
    copies = torch.rand(1, stored, 3).expand(100, -1, -1).contiguous()
    views = own_recipe("classification").replace(scale=(1, 1), shift=0).for_training(copies, voting)
    assert len(views[:, 0].unique(dim=0)) > 50
    # Votes choose among one farthest point sample; training takes a new one each time.
    assert (len(views.flatten(0, 1).unique(dim=0)) > 150) == (stored > NETWORK.points and not voting)


@pytest.mark.parametrize("purpose", ["classification", "few-shot", "few-labels", "segmentation"])
def test_the_shared_recipe_starts_its_patches_at_random_as_it_does_for_its_rivals(purpose):
    released = NETWORK.replace(random_start=False)  # as its checkpoints are read
    assert released.replace(**PointTransformer.recipe(released, purpose, "modelnet40", "paper").backbone).random_start
    assert NETWORK.replace(**PointMAE.backbone_changes("paper", "transformer")).random_start  # for the probe


def test_only_its_segmentation_runs_the_epochs_that_it_states():
    assert [own_recipe(purpose).epochs for purpose in ("segmentation", "classification", "few-shot")] == [300, 301, 151]


def test_its_sampling_never_parts_points_from_their_labels():
    recipe = own_recipe("segmentation").replace(sampling="farthest-from-first", scale=(1, 1), shift=0)
    points = torch.rand(2, recipe.points, 3)
    batch = Batch(points, torch.zeros(2, dtype=torch.long), points[..., 0] > 0.5)
    seen, _, parts = Segmentation(PointTransformer(NETWORK), recipe, 1, 2).prepare(batch)
    assert parts.equal((seen[..., 0] > 0.5).long())
