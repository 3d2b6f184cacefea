"""Pretrain self-supervised point-cloud methods and score them under standard protocols.

Names are imported on first use, so that the command line starts without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.authoring.api import check as check
    from harness.authoring.scaffold import new_method as new_method
    from harness.backbones.adapter import as_backbone as as_backbone
    from harness.backbones.base import Backbone as Backbone
    from harness.backbones.base import BackboneSettings as BackboneSettings
    from harness.checkpoints.checkpoint import load_backbone as load_backbone
    from harness.contracts.protocol import Protocol as Protocol
    from harness.data.in_memory import from_arrays as from_arrays
    from harness.data.in_memory import from_torch_geometric as from_torch_geometric
    from harness.errors import HarnessError as HarnessError
    from harness.report.api import scores as scores
    from harness.report.api import write_report as write_report
    from harness.runs.api import run as run
    from harness.runs.api import sweep as sweep
    from harness.runs.bench import bench as bench
    from harness.runs.curves import curves as curves
    from harness.runs.describe import available as available
    from harness.runs.describe import settings_of as settings_of
    from harness.runs.embedding import embed as embed
    from harness.runs.status import status as status
    from harness.settings import Preset as Preset
    from harness.settings import Settings as Settings
    from harness.settings import TrainingSettings as TrainingSettings
    from harness.training.method import Method as Method

_MODULES = {
    "Backbone": "backbones.base",
    "BackboneSettings": "backbones.base",
    "HarnessError": "errors",
    "Method": "training.method",
    "Preset": "settings",
    "Protocol": "contracts.protocol",
    "Settings": "settings",
    "TrainingSettings": "settings",
    "as_backbone": "backbones.adapter",
    "available": "runs.describe",
    "bench": "runs.bench",
    "check": "authoring.api",
    "curves": "runs.curves",
    "embed": "runs.embedding",
    "from_arrays": "data.in_memory",
    "from_torch_geometric": "data.in_memory",
    "load_backbone": "checkpoints.checkpoint",
    "new_method": "authoring.scaffold",
    "run": "runs.api",
    "scores": "report.api",
    "settings_of": "runs.describe",
    "status": "runs.status",
    "sweep": "runs.api",
    "write_report": "report.api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(importlib.import_module(f"harness.{_MODULES[name]}"), name)
