"""What both stand-ins share: `torch.cuda`'s answers about a card that is not there, and every step that is trained."""

import ctypes
from types import SimpleNamespace

import numpy as np
import torch

from harness import Method, TrainingSettings
from harness.backbones.weights import backbone_in
from harness.data.dataset import Split
from harness.execution.overrides import Overrides
from harness.execution.pairings import Pairing
from harness.plugins.discovery import discover
from harness.training.supervised import Classification, Segmentation

BACKBONES = {name: backbone_in(plugin) for name, plugin in discover("backbone").items()}
METHODS = {name: plugin.load(Method) for name, plugin in discover("method").items()}
PAIRS = [
    (name, backbone)
    for name, method in METHODS.items()
    for backbone in method.backbones or BACKBONES
    if isinstance(method.defaults("demo", backbone), TrainingSettings)
]
STEPS = PAIRS + [(purpose, backbone) for purpose in ("classification", "segmentation") for backbone in BACKBONES]


def pretend_card(patch, capability):
    ctypes.CDLL(None).register_guard()
    properties = SimpleNamespace(
        name="Stand-in",
        major=capability[0],
        minor=capability[1],
        gcnArchName="",
        total_memory=80 * 2**30,
        L2_cache_size=50 * 2**20,
        multi_processor_count=132,
        warp_size=32,
        regs_per_multiprocessor=2**16,
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        shared_memory_per_block=48 * 2**10,
        shared_memory_per_block_optin=227 * 2**10,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": capability >= (8, 0),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "get_device_name": properties.name,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "get_arch_list": [],
        "get_rng_state": torch.get_rng_state(),
        "mem_get_info": (properties.total_memory,) * 2,
    }
    answers |= dict.fromkeys(["current_device", "_exchange_device", "_maybe_exchange_device"], 0)
    answers |= dict.fromkeys(["memory_reserved", "memory_allocated", "max_memory_allocated"], 0)
    answers |= dict.fromkeys(["_lazy_init", "set_device", "set_rng_state", "synchronize", "reset_peak_memory_stats"])
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    patch.setattr(torch.accelerator, "synchronize", lambda *_: None)
    return properties


def depths(settings, blocks=2):
    """A fault can hide in a stack of one block, whose last block is also its first."""
    return {key: blocks for key in type(settings).model_fields if key.endswith("depth")}


def objective_at_paper_width(what, backbone, two_blocks):
    """The objective, its settings, and a few shapes for it."""
    network = BACKBONES[backbone].defaults("paper")
    if what in METHODS:
        pairing, unchanged = Pairing(discover("method")[what], BACKBONES[backbone], None), Overrides({}, [what])
        settings, network = pairing.settings("paper", unchanged)[0], pairing.network("paper", unchanged)[0]
    else:
        network = network.for_segmentation() if what == "segmentation" else network
        settings = BACKBONES[backbone].recipe(network, what, None, "paper")
        network = network.replace(**settings.backbone)
    if two_blocks:
        settings, network = settings.replace(**depths(settings)), network.replace(**depths(network))
    built = BACKBONES[backbone](network)
    if what in METHODS:
        objective = METHODS[what](built, settings)
    elif what == "segmentation":
        objective = Segmentation(built, settings, 16, 50)
    else:
        objective = Classification(built, settings, 40)
    random = np.random.default_rng(0)
    points = random.standard_normal((3, 2048, 3), np.float32)
    return objective.train(), settings, Split(points, np.arange(3), random.integers(50, size=(3, 2048)))
