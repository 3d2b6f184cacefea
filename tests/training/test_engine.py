import platform
from types import SimpleNamespace

import pytest

from harness.training import engine
from harness.training.engine import processor_name

CPUINFO = "processor\t: 0\ncpu family\t: {}\nmodel\t\t: {}\nmodel name\t: {}\nstepping\t: 1\n\n"


@pytest.mark.parametrize(
    ("description", "name"),
    [
        (CPUINFO.format(25, 1, "AMD EPYC") * 2, "AMD EPYC (family 25, model 1)"),
        (CPUINFO.format(26, 2, "AMD EPYC"), "AMD EPYC (family 26, model 2)"),
        (CPUINFO.format(6, 85, "Intel Xeon CPU @ 2.20GHz"), "Intel Xeon CPU @ 2.20GHz (family 6, model 85)"),
        (CPUINFO.format(25, 97, "AMD Ryzen 9 7950X"), "AMD Ryzen 9 7950X"),
        ("processor\t: 0\nCPU part\t: 0xd40\n", platform.machine()),
        ("", platform.machine()),
    ],
)
def test_processors_that_share_a_name_are_told_apart(description, name):
    assert processor_name(description) == name


@pytest.mark.parametrize(
    ("seconds", "waited", "crowded"), [(8, 4, False), (20, 6, True), (1000, 99, False), (1000, 101, True)]
)
def test_a_time_is_spoilt_by_a_long_wait_that_is_a_tenth_of_it(monkeypatch, seconds, waited, crowded):
    monkeypatch.setattr(engine, "MOST_SECONDS_WAITING", 5)
    monkeypatch.setattr(engine, "time", SimpleNamespace(perf_counter=iter([70, 70 + seconds]).__next__))
    monkeypatch.setattr(engine, "seconds_waiting", iter([30, 30 + waited]).__next__)
    assert engine.watch_for_crowding()() == crowded
