import sys
from types import SimpleNamespace

import pytest
import torch

from harness.geometry import cpu, plain, trust

CPU = torch.device("cpu")
NAMES = ["farthest_points", "greedy_path", "knn", "neighbour_argmax"]


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch):
    monkeypatch.setattr(trust, "_verdicts", {})
    trust._kernels.cache_clear()
    yield
    trust._kernels.cache_clear()


@pytest.fixture
def install(monkeypatch):
    return lambda **kernels: monkeypatch.setitem(sys.modules, "harness.geometry.cuda", SimpleNamespace(**kernels))


@pytest.mark.parametrize("name", NAMES)
def test_a_right_kernel_is_checked_once_in_silence_and_without_drawing(install, capsys, name):
    calls = []

    def kernel(*arguments):
        calls.append(arguments)
        return getattr(cpu, name)(*arguments)

    install(**{name: kernel})
    random_state = torch.get_rng_state()
    with torch.autocast("cpu", enabled=name != "knn"):  # kNN is only ever called with autocast off
        assert trust.trusted(name, CPU) is trust.trusted(name, CPU) is kernel
    assert len(calls) == len(trust.probes(name))
    assert torch.get_rng_state().equal(random_state)
    assert capsys.readouterr() == ("", "")


def one_wrong(name):
    def kernel(*arguments):
        found = getattr(cpu, name)(*arguments)
        found[-1, -1] ^= 1
        return found

    return kernel


def cannot_build(*arguments):
    raise RuntimeError("Failed to find C compiler.\nPlease specify one.")


@pytest.mark.parametrize(
    ("name", "kernel", "cause"),
    [
        *((name, one_wrong(name), "disagrees") for name in NAMES),
        ("knn", lambda *arguments: cpu.knn(*arguments) + 10**6, "failed"),
        ("knn", cannot_build, "Failed to find C compiler. Install a compiler and Python's headers"),
    ],
)
def test_a_faulty_kernel_gives_way_to_the_plain_form_in_one_line(install, capsys, name, kernel, cause):
    install(**{name: kernel})
    assert trust.trusted(name, CPU) is trust.trusted(name, CPU) is getattr(plain, name)
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line and cause in line


def test_one_neighbour_cannot_stand_in_for_its_duplicate():
    arguments = torch.zeros(1, 1, 3), torch.zeros(1, 4, 3), 2
    assert trust._agree("knn", arguments, torch.tensor([[[3, 2]]]), torch.tensor([[[0, 1]]]))
    assert not trust._agree("knn", arguments, torch.tensor([[[2, 2]]]), torch.tensor([[[0, 1]]]))


def test_without_triton_one_line_covers_all_kernels(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "harness.geometry.cuda", raising=False)
    assert [trust.trusted(name, CPU) for name in NAMES] == [getattr(plain, name) for name in NAMES]
    (line,) = capsys.readouterr().err.splitlines()
    assert "Triton cannot be loaded" in line


def test_a_full_device_is_not_held_against_the_kernel(install):
    def no_room(*arguments):
        raise torch.OutOfMemoryError

    install(knn=no_room)
    with pytest.raises(torch.OutOfMemoryError):
        trust.trusted("knn", CPU)
    assert not trust._verdicts


def test_nothing_is_checked_or_decided_during_a_capture(monkeypatch, install):
    install(knn=cannot_build)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert trust.trusted("knn", torch.device("cuda:0")) is plain.knn
    assert not trust._verdicts
