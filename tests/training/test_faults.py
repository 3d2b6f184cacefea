"""What can go wrong on an accelerator, brought about on the CPU."""

import gc
import runpy
import signal
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from harness.data.batches import Batch
from harness.data.dataset import Split
from harness.errors import DivergedError, HarnessError
from harness.settings import TrainingSettings
from harness.training import cards, features, signals
from harness.training.engine import Engine
from harness.training.loop import Objective, Trainer


class Small(Objective):
    """Its first layer thaws in the second epoch, and its inputs overflow at the steps in `overflows`."""

    def __init__(self, overflows=()):
        super().__init__()
        self.layers, self.overflows = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)), overflows

    def before_epoch(self, epoch):
        self.layers[0].requires_grad_(epoch > 0)

    def before_step(self, step, steps, optimiser):
        self.gain = 1e30 if step in self.overflows else 1

    def prepare(self, batch):
        return (self.gain * batch.points[:, 0],)

    def forward(self, points):
        return self.layers(points).float().square().mean()


def trained(precision="float32", compile="never", overflows=(), **settings):
    torch.manual_seed(0)
    shapes = Split(np.random.default_rng(0).standard_normal((16, 1, 3), np.float32))
    settings = TrainingSettings(**{"epochs": 3, "batch_size": 4} | settings)
    trainer = Trainer(Small(overflows), settings, shapes, Engine.choose("cpu", precision, compile))
    trainer.warm_up()
    list(trainer.epochs("test"))
    return trainer


@pytest.mark.parametrize("overflows", [[1], [4, 5, 6, 7]], ids=["a step", "an epoch"])
def test_float16_goes_on_after_a_loss_that_overflows(overflows):
    trainer = trained("float16", overflows=overflows)
    assert len(trainer.curves["loss"]) == 3 and np.isfinite(trainer.curves["loss"]).all()
    assert all(value.isfinite().all() for value in trainer.objective.state_dict().values())


def test_float16_that_keeps_overflowing_has_diverged():
    with pytest.raises(DivergedError, match="kept overflowing float16"):
        trained("float16", overflows=range(2, 100), epochs=10)


@pytest.mark.parametrize("when", ["at once", "at the thaw", "in the backward pass"])
def test_training_goes_on_eagerly_whenever_compiled_code_fails(monkeypatch, capsys, when):
    def fault(*_):
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def compile(model, **_):
        def compiled(*inputs):
            if when == "at once" or (when == "at the thaw" and model.layers[0].weight.requires_grad):
                fault()
            loss = model(*inputs)
            if when == "in the backward pass":
                loss.register_hook(fault)
            return loss

        return compiled

    monkeypatch.setattr(torch, "compile", compile)
    trainer = trained(compile="always")
    assert trainer.curves["loss"] == trained().curves["loss"]
    assert trainer.acceleration == {"compiled": "failed"} and trainer.timed_on.endswith("compiling failed")
    assert capsys.readouterr().err.count("without torch.compile") == 1


def test_a_time_says_whether_it_was_compiled(quick, records, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda model, **_: lambda *inputs: 1 / 0)
    quick(protocol="linear-probe,timing", backbone="pointnet", compile="always")
    (timing,) = (record for record in records() if record.job.protocol == "timing")
    assert timing.details == {"compiled": "failed"} and "compiling failed" in timing.job.machine


def test_clipping_leaves_its_implementation_to_the_device(monkeypatch):
    for check in ("_has_foreach_support", "_device_has_foreach_support"):  # as on MPS
        monkeypatch.setattr(torch.nn.utils.clip_grad, check, lambda *_: False)
    assert trained(clip=1e-3).step_count == 12


def test_signals_need_no_sigusr2(monkeypatch):
    monkeypatch.delattr(signal, "SIGUSR2")
    assert runpy.run_path(signals.__file__)["STOPS"] == [signal.SIGINT, signal.SIGTERM]


@pytest.mark.parametrize("switch", ["older", "newer"])
def test_float32_is_never_tf32_within_a_job(switch):
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    with Engine.choose("cpu").configured():  # puts everything back
        torch.set_float32_matmul_precision("high") if switch == "older" else setattr(matmul, "fp32_precision", "tf32")
        conv.fp32_precision = "tf32"
        with Engine.choose("cpu").configured():
            assert (matmul.fp32_precision, conv.fp32_precision, matmul.allow_tf32) == ("ieee", "ieee", False)
            assert not torch.backends.cudnn.allow_tf32
        assert (matmul.fp32_precision, conv.fp32_precision) == ("tf32", "tf32")
    assert torch.get_float32_matmul_precision() == "highest" and torch.backends.cudnn.allow_tf32


def test_a_job_begins_by_releasing_the_last_ones_memory(monkeypatch):
    cycle, seen = Small(), []
    cycle.itself, alive = [cycle], weakref.ref(cycle)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: seen.append(alive()))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: None)
    gc.collect()  # it is now old, and no routine collection will reach it
    del cycle
    Engine(torch.device("cuda")).start_job(0)
    assert seen == [None]


def test_a_cards_peak_leaves_out_the_shapes_and_counts_a_recorded_graph():
    trainer = trained()
    trainer.engine = SimpleNamespace(device=torch.device("cuda"), peak_memory_mb=lambda: 100)
    trainer.batches.resident = Batch(torch.empty(2**20, 3))
    assert trainer.peak_memory_mb() == 88
    trainer.recorded_mb = 500
    assert 488 < trainer.peak_memory_mb() < 488.01


def test_out_of_memory_names_no_batch_that_the_job_does_not_use(quick, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(features, "extract_features", full)
    with pytest.raises(HarnessError, match=r"linear-probe.*Out of memory. It has no batch size"):
        quick(backbone="pointnet")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Puts an `nvidia-smi` that prints this on the PATH, beside a torch for this CUDA that sees no GPU."""

    def install(line, cuda="13.0"):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{line}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    return install


@pytest.mark.parametrize(
    ("line", "cuda", "advice"),
    [
        (
            "NVIDIA A100, 8.0, 550.54.15, Default",
            "13.0",
            r"needs driver 580.*\n.*pip install torch==.*\+cu126 .*/cu126",
        ),
        ("NVIDIA B200, 10.0, 570.86, Default", "13.0", "driver is 570. Update that to 580"),
        ("NVIDIA H100, 9.0, 580.65, Default", None, "CPU alone.*\n.*/cu130"),
        ("Tesla V100, 7.0, 580.65, Default", None, "/cu126"),
        ("Tesla T4, 7.5, 515.1, Default", "12.6", "Update that"),
    ],
)
def test_a_card_that_torch_cannot_see_is_not_passed_over(driver, monkeypatch, line, cuda, advice):
    driver(line, cuda)
    with pytest.raises(HarnessError, match=advice):
        Engine.choose()
    assert Engine.choose("cpu").device.type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Engine.choose().device.type == "cpu"


def test_a_driver_without_cards_means_the_cpu(driver):
    driver("No devices were found")
    assert cards.listed_cards() == [] and Engine.choose().device.type == "cpu"


@pytest.mark.parametrize(
    ("capability", "precision", "refusal"),
    [
        ((7, 0), None, "no kernels.*\n.*/cu126"),
        ((7, 5), "bfloat16", "no bfloat16"),
        ((8, 9), None, ""),
        ((13, 0), None, ""),
    ],
)
def test_a_card_that_lacks_kernels_or_the_precision_is_refused(monkeypatch, capability, precision, refusal):
    answers = {"is_available": True, "device_count": 1, "get_device_capability": capability, "get_device_name": "Card"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_86", "sm_120", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    if refusal:
        with pytest.raises(HarnessError, match=refusal):
            Engine.choose("cuda", precision)
    else:
        assert Engine.choose().precision == "bfloat16"
