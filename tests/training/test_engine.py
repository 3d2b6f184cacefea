import platform

import pytest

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
