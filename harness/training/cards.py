"""The machine's NVIDIA cards as their driver lists them, and whether this build of torch can use them."""

import csv
import os
import re
import subprocess
from typing import NamedTuple

import torch

from harness.errors import HarnessError

FIRST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version
TURING, AMPERE, BLACKWELL = (7, 5), (8, 0), (10, 0)


class Card(NamedTuple):
    name: str
    capability: tuple[int, ...]
    driver: int
    shareable: bool  # whether several processes may use it at once


def listed_cards() -> list[Card]:
    """The cards that `nvidia-smi` lists: none without a driver, or where the user has hidden them."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return []
    command = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version,compute_mode", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.splitlines()
        return [
            Card(name, tuple(map(int, capability.split("."))), int(driver.partition(".")[0]), mode == "Default")
            for name, capability, driver, mode in csv.reader(lines, skipinitialspace=True)
        ]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def _install_line(capability: tuple[int, ...], driver: int = 0) -> str:
    """The pip command for this card. CUDA 13 needs a new driver and Turing; CUDA 12.6 ends with Hopper."""
    recent = capability >= BLACKWELL or (driver >= FIRST_DRIVERS["13"] and capability >= TURING)
    build = "cu130" if recent else "cu126"
    version = torch.__version__.partition("+")[0]
    return f"pip install torch=={version}+{build} --index-url https://download.pytorch.org/whl/{build}"


def check_no_card_is_missed() -> None:
    """Raises if there is a card that torch cannot see. Going on would run a small preset on the CPU instead."""
    for card in listed_cards()[:1]:
        cuda, install = torch.version.cuda, _install_line(card.capability, card.driver)
        if card.driver < FIRST_DRIVERS["13" if card.capability >= BLACKWELL else "12"]:
            cause = f"Its driver is {card.driver}. Update that to {FIRST_DRIVERS['13']} or later."
        elif not cuda:
            cause = f"This torch is built for the CPU alone. Install another:\n  {install}"
        elif card.driver < (needed := FIRST_DRIVERS.get(cuda.partition(".")[0], 0)):
            cause = f"This torch needs driver {needed}, and the driver is {card.driver}. Install another:\n  {install}"
        else:
            cause = "Check CUDA_VISIBLE_DEVICES, and that this process may use the card."
        raise HarnessError(f"torch cannot use the {card.name}. {cause}\nTo do without the GPU, pass --device cpu.")


def check_kernels_exist(device: torch.device) -> None:
    """Raises unless torch has machine code of the card's generation, or PTX (`compute_`) of that or an earlier one."""
    capability = torch.cuda.get_device_capability(device)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if builds and not any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in builds
    ):
        raise HarnessError(
            f"This torch has no kernels for the {torch.cuda.get_device_name(device)}. Install another:\n"
            f"  {_install_line(capability)}\nTo do without the GPU, pass --device cpu."
        )
