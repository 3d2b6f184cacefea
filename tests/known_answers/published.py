"""Our settings and models for each of the authors' published runs, by the name that the known answers give it."""

from dataclasses import dataclass

from harness import Backbone, Method
from harness.plugins.discovery import find
from harness.training.supervised import Classification, Segmentation
from tests.known_answers import renames

BENCHMARKS = {
    "modelnet40": ("classification", "modelnet40"),
    "cls": ("classification", "modelnet40"),
    "fewshot": ("few-shot", "modelnet40"),
    "scanobjectnn": ("classification", "scanobjectnn-pb-t50-rs"),
    "scanobjectnn-obj-bg": ("classification", "scanobjectnn-obj-bg"),
    "partseg": ("segmentation", "shapenetpart"),
}
# For pretraining, classification and segmentation.
RENAMES = {
    "point-jepa": (renames.JEPA, renames.JEPA_CLASSIFIER, renames.JEPA_SEGMENTER),
    "point2vec": (renames.POINT2VEC, renames.JEPA_CLASSIFIER, renames.JEPA_SEGMENTER),
    "point-mae": (renames.MAE, renames.MAE_CLASSIFIER, renames.MAE_SEGMENTER),
    "dgcnn": (None, renames.DGCNN_CLASSIFIER, renames.DGCNN_SEGMENTER),
    "pointnet": (None, renames.POINTNET_CLASSIFIER, None),
}


@dataclass
class Published:
    method: type[Method] | None
    backbone: type[Backbone]
    purpose: str
    network: object
    settings: object  # the method's in pretraining, and otherwise the recipe
    renames: list

    @classmethod
    def named(cls, name):
        author = next(author for author in RENAMES if name.startswith(author))
        task = name.removeprefix(f"{author}-").removesuffix("-full").removesuffix("-antao")
        method = None if author in ("dgcnn", "pointnet") else find("method", author).load(Method)
        backbone = find("backbone", "transformer" if method else author).load(Backbone)
        network = backbone.defaults("paper").replace(
            **method.backbone_changes("paper", backbone.name) if method else {}
        )
        if task == "pretrain":
            return cls(method, backbone, task, network, method.defaults("paper", backbone.name), RENAMES[author][0])
        purpose, benchmark = BENCHMARKS[task]
        segments = purpose == "segmentation"
        network = network.for_segmentation() if segments else network
        recipe = backbone.recipe(network, purpose, benchmark, "paper")
        recipe = method.recipe(recipe, purpose, benchmark) if method else recipe
        return cls(method, backbone, purpose, network.replace(**recipe.backbone), recipe, RENAMES[author][1 + segments])

    def change(self, **changes):
        """Each change goes to the network's settings, to the others, or to both: wherever it has a field."""
        self.network, self.settings = (
            each.replace(**{key: value for key, value in changes.items() if key in type(each).model_fields})
            for each in (self.network, self.settings)
        )
        return self

    def model(self, classes=40):
        backbone = self.backbone(self.network)
        if self.purpose == "pretrain":
            return self.method(backbone, self.settings)
        if self.purpose == "segmentation":
            return Segmentation(backbone, self.settings, 16, 50)
        return Classification(backbone, self.settings, classes)
