import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.execution import processes


@pytest.fixture
def start(tmp_path):
    """Starts the command in a folder that has the puppet method, and leaves nothing of it running."""
    processes.write_puppet(tmp_path)
    started = []

    def call(*arguments, **options):
        started.append(processes.start(tmp_path, *arguments, **options))
        return started[-1]

    yield call
    (tmp_path / "slow").unlink(missing_ok=True)
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _serial(tmp_path_factory, arguments):
    folder = tmp_path_factory.mktemp("serial")
    processes.write_puppet(folder)
    processes.finish(processes.start(folder, *arguments))
    return processes.computed(folder)


@pytest.fixture(scope="session")
def brief_serially(tmp_path_factory):
    return _serial(tmp_path_factory, processes.BRIEF)


@pytest.fixture(scope="session")
def puppet_serially(tmp_path_factory):
    return _serial(tmp_path_factory, processes.WITH_PUPPET)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def slurm_configuration(tmp_path_factory):
    if not (shutil.which("slurmctld") and shutil.which("munged") and os.geteuid() == 0):
        pytest.skip("needs root, and Debian's slurm-wlm and munge")
    folder = tmp_path_factory.mktemp("slurm")
    script, environment = (
        Path(__file__).parent / "one_node_slurm",
        os.environ | {"SLURM_CONF": str(folder / "slurm.conf")},
    )
    with (folder / "log").open("w") as log:
        cluster = subprocess.Popen([script, folder, str(_free_port()), str(_free_port())], stdout=log, stderr=log)

    def is_up():
        assert cluster.poll() is None, (folder / "log").read_text()
        started = (folder / "slurmd.pid").exists()  # a client that finds no configuration would look for one in DNS
        return started and b"idle" in subprocess.run(["sinfo"], env=environment, capture_output=True).stdout

    try:
        processes.wait_until(is_up, 60)
        yield environment["SLURM_CONF"]
        subprocess.run(["scancel", "--me"], env=environment)
    finally:
        cluster.terminate()
        cluster.wait()


@pytest.fixture
def slurm(slurm_configuration, monkeypatch):
    """The options that send a run to a real one-node Slurm."""
    monkeypatch.setenv("SLURM_CONF", slurm_configuration)
    return ["--executor", "slurm"]
