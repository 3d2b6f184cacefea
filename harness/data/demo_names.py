"""The demo datasets' names, apart from their generator so that listing them is instant."""

from typing import NamedTuple


class DemoDataset(NamedTuple):
    role: str  # the benchmark whose place in a protocol, and whose recipe, it takes
    summary: str


DEMO_PRETRAINING = "demo-pretrain"
DEMO_DATASETS = {
    DEMO_PRETRAINING: DemoDataset("shapenet55", "Generated objects, for pretraining"),
    "demo-objects": DemoDataset("modelnet40", "Generated objects in 12 classes"),
    "demo-scans-bg": DemoDataset("scanobjectnn-obj-bg", "Generated objects with holes, noise and clutter"),
    "demo-scans-only": DemoDataset("scanobjectnn-obj-only", "Generated objects with holes and noise"),
    "demo-scans-hard": DemoDataset("scanobjectnn-pb-t50-rs", "Generated objects with holes, noise, clutter and tilt"),
    "demo-parts": DemoDataset("shapenetpart", "Generated objects with a part label on every point"),
}
