"""Runs of the command line in processes of their own, short enough to repeat and to kill."""

import os
import subprocess
import sys
import time

import harness
from harness.runs.records import read_record
from harness.runs.store import Store

SHAPES = ["--dataset", "demo-parts", "--pretrain-data", "demo-parts", "--preset", "demo", "--device", "cpu"]
# Two pretrainings, each with two probes and two fine-tunings.
BRIEF = [
    *["run", "--method", "point-jepa,point-jem", "--protocol", "linear-probe,finetune", "--seeds", "2", *SHAPES],
    *["--set", "epochs=3", "--set", "finetune.epochs=2", "--set", "linear-probe.sampling=random", "--threads", "1"],
]
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

# A method that a test can hold still, or crash, at its third step, through files in the current folder.
PUPPET = """
import os, signal, time
from pathlib import Path
from harness import Method, TrainingSettings

class Puppet(Method):
    default_backbone = "pointnet"
    spans_ranks = True

    @classmethod
    def defaults(cls, preset, backbone):
        return TrainingSettings(epochs=2)

    def forward(self, points):
        return (self.backbone(points) - points.flatten(1)[:, :1]).square().mean()

    def after_step(self, step, steps):
        with open("steps", "a") as log:
            print(os.getpid(), step, time.time(), file=log)
        if step == 2 and Path("crash").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if step >= 2 and Path("slow").exists():
            time.sleep(0.5)
"""
WITH_PUPPET = ["run", "--method", "puppet", "--seeds", "1", "--threads", "1", *SHAPES]


def write_puppet(folder):
    (folder / "methods").mkdir()
    (folder / "methods/puppet.py").write_text(PUPPET)


def steps_taken(folder):
    """(process, step, time) of each."""
    lines = (folder / "steps").read_text().splitlines() if (folder / "steps").exists() else []
    return [(int(process), int(step), float(at)) for process, step, at in map(str.split, lines)]


def start(folder, *arguments, launcher=("-m", "harness")):
    command, environment = [sys.executable, *launcher, *map(str, arguments)], os.environ | ENVIRONMENT
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **output)


def finish(process, status=0):
    output, _ = process.communicate(timeout=900)
    assert process.returncode == status, output
    return output


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def states(folder):
    return harness.status(folder / "results")["state"].value_counts().to_dict()


def computed(folder):
    """All that the jobs measured but times, by job id."""
    outcomes = {path.stem: read_record(path).outcome for path in Store(folder / "results").record_paths()}
    return {
        job: (
            each.scores,
            each.per_shape,
            {name: curve for name, curve in each.curves.items() if "seconds" not in name},
        )
        for job, each in outcomes.items()
    }


def leftovers(folder):
    return [*(folder / "results").glob("resume/*"), *(folder / "results").rglob("*.partial")]
