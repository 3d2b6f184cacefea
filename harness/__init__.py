"""Pretrain self-supervised point-cloud methods and score them under standard protocols.

Names are imported on first use, so that the command line starts without torch.
"""

import importlib
import sys
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

from harness.plugins.loading import Finder

if TYPE_CHECKING:  # the names that plug-ins build on
    from harness.backbones.adapter import as_backbone as as_backbone
    from harness.backbones.base import Backbone as Backbone
    from harness.backbones.base import BackboneSettings as BackboneSettings
    from harness.contracts.protocol import Protocol as Protocol
    from harness.settings import Preset as Preset
    from harness.settings import Settings as Settings
    from harness.settings import TrainingSettings as TrainingSettings
    from harness.training.method import Method as Method

_NAMES = {
    "authoring.api": ["check"],
    "authoring.scaffold": ["new_method"],
    "backbones.adapter": ["as_backbone"],
    "backbones.base": ["Backbone", "BackboneSettings"],
    "checkpoints.checkpoint": ["load_backbone"],
    "contracts.protocol": ["Protocol"],
    "data.in_memory": ["from_arrays", "from_torch_geometric"],
    "differences": ["Difference"],
    "errors": ["HarnessError"],
    "execution.api": ["run", "sweep"],
    "execution.bench": ["bench"],
    "execution.describe": ["available", "settings_of"],
    "execution.embedding": ["embed"],
    "execution.prediction": ["predict"],
    "report.api": ["scores", "write_report"],
    "report.own_table": ["table"],
    "runs.code_history": ["source"],
    "runs.removal": ["remove"],
    "runs.curves": ["curves"],
    "runs.metrics": ["Metric"],
    "runs.status": ["status"],
    "settings": ["Preset", "Settings", "TrainingSettings"],
    "training.method": ["Method"],
}
HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = list(HOMES)

sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder)


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(importlib.import_module(f"harness.{HOMES[name]}"), name)
