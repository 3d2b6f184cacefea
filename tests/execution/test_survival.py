"""Interruptions and faults lose nothing, and change nothing."""

import errno
import os
import random
import signal
import time

import pytest
import torch

import harness
from harness.backbones import weights
from harness.errors import HarnessError
from harness.plugins.discovery import find
from harness.plugins.loading import afresh
from harness.runs import store
from harness.training import loop, resume
from tests.execution.processes import BRIEF, WITH_PUPPET, computed, finish, leftovers, states, steps_taken, wait_until

JEPA = {"epochs": 4, "batch_size": 12}


@pytest.fixture
def interrupt(monkeypatch):
    """Sends Ctrl-C during the call of this number, and lists the calls."""

    def install(number, owner=loop.Trainer, name="step"):
        real, calls = getattr(owner, name), []

        def counted(*arguments):
            calls.append(None)
            if len(calls) == number:
                signal.raise_signal(signal.SIGINT)
            return real(*arguments)

        monkeypatch.setattr(owner, name, counted)
        return calls

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    yield install
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("protocol", "settings", "at", "steps"),
    [
        ("linear-probe", JEPA | {"predictor_dropout": 0.1}, 8, 12),
        ("linear-probe", JEPA, 12, 12),
        ("finetune", {"finetune.epochs": 4, "finetune.frozen": 0.5, "finetune.voting_rounds": 0}, 4, 9),
        ("finetune", {"finetune.epochs": 4, "finetune.frozen": 0.5, "finetune.voting_rounds": 0}, 6, 9),
        ("part-seg", {"part-seg.epochs": 2}, 7, 9),
        ("linear-probe", {"linear-probe.classifier": "linear-layer"}, 50, 201),
    ],
)
def test_ctrl_c_loses_no_step_and_changes_no_result(quick, tmp_path, interrupt, protocol, settings, at, steps):
    quick("point-jepa", protocol, settings, results=tmp_path / "unbroken/results")
    calls = interrupt(at)
    with pytest.raises(KeyboardInterrupt):
        quick("point-jepa", protocol, settings)
    assert len(calls) == at and len(leftovers(tmp_path)) == 1
    quick("point-jepa", protocol, settings)
    assert len(calls) == steps and not leftovers(tmp_path)
    assert computed(tmp_path) == computed(tmp_path / "unbroken")


def test_voting_resumes_between_rounds(quick, tmp_path, interrupt):
    settings = {"finetune.epochs": 1, "finetune.voting_rounds": 4, "finetune.votes": 2}
    with afresh():  # so that the runs use the class that is patched
        protocol = find("protocol", "finetune").load(harness.Protocol)
        unbroken = interrupt(0, protocol, "_round")
        quick("point-jepa", "finetune", settings, results=tmp_path / "unbroken/results")
        needed = len(unbroken)
        rounds = interrupt(needed - 2, protocol, "_round")
        with pytest.raises(KeyboardInterrupt):
            quick("point-jepa", "finetune", settings)
        quick("point-jepa", "finetune", settings)
    assert len(rounds) == needed and computed(tmp_path) == computed(tmp_path / "unbroken")


@pytest.fixture
def resume_file(quick, tmp_path, interrupt):
    interrupt(2)
    with pytest.raises(KeyboardInterrupt):
        quick("point-jepa,untrained", settings=JEPA)
    return leftovers(tmp_path)[0]


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_checkpoint_fails_its_job_once(quick, tmp_path, resume_file, damage):
    content = bytearray(resume_file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 512] = bytes(range(256)) * 2
    resume_file.write_bytes({"cut": content[:5000], "flipped": content, "empty": b""}[damage])
    with pytest.raises(HarnessError, match=r"(?s)was damaged.*2 of 4 jobs failed"):
        quick("point-jepa,untrained", settings=JEPA)
    assert states(tmp_path) == {"done": 2, "failed": 2}
    quick("point-jepa,untrained", settings=JEPA)
    assert states(tmp_path) == {"done": 4}


def test_a_checkpoint_of_a_newer_format_is_refused_and_kept(quick, resume_file):
    torch.save({"format_version": resume.FORMAT_VERSION + 1}, resume_file)
    with pytest.raises(HarnessError, match="newer pointssl-bench"):
        quick("point-jepa", settings=JEPA)
    assert resume_file.exists()


def test_a_pretraining_resumed_on_other_hardware_gives_no_measured_time(quick, resume_file):
    timing = quick("point-jepa", "linear-probe,timing", JEPA | {"timing.least_seconds": 0}, threads=3)
    assert set(timing.query("protocol == 'timing'")["setting"]) == {"projected"}


@pytest.mark.parametrize("module", [resume, weights, store])
def test_a_full_disk_fails_the_jobs_that_meet_it_and_keeps_the_rest(quick, tmp_path, monkeypatch, module):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    quick("untrained", backbone="dgcnn")
    before = computed(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(resume, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(module, "write_atomically", full)
        with pytest.raises(HarnessError, match=r"(?s)The disk is full.*2 of 4 jobs failed"):
            quick("point-jem,untrained")
    assert before.items() <= computed(tmp_path).items()
    quick("point-jem,untrained")
    assert states(tmp_path) == {"done": 4} and not leftovers(tmp_path)


def test_a_write_that_fails_halfway_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store.write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_diverged_job_leaves_no_checkpoint_to_diverge_from(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(HarnessError, match="diverged"):
        quick(settings={"lr": 1e30, "optimiser": "sgd", "batch_size": 4})
    assert not leftovers(tmp_path)


def test_sigterm_saves_the_step_that_it_meets(start, tmp_path, puppet_serially):
    (tmp_path / "slow").touch()
    process = start(*WITH_PUPPET)
    wait_until(lambda: len(steps_taken(tmp_path)) > 2)
    assert states(tmp_path) == {"running": 1, "left": 1}
    process.terminate()
    assert "Stopped" in finish(process, 130) and states(tmp_path) == {"left": 2}
    (tmp_path / "slow").unlink()
    assert "Resuming at step" in finish(start(*WITH_PUPPET))
    assert [step for _, step, _ in steps_taken(tmp_path)] == list(range(8)) and computed(tmp_path) == puppet_serially


@pytest.mark.slow
def test_a_dead_processs_lock_holds_no_one_up(start, tmp_path, puppet_serially):
    (tmp_path / "slow").touch()
    first = start(*WITH_PUPPET)
    wait_until(lambda: len(steps_taken(tmp_path)) > 2)
    first.send_signal(signal.SIGSTOP)
    second = start(*WITH_PUPPET)
    assert any("Waiting for another process" in line for line in second.stdout)
    (tmp_path / "slow").unlink()
    first.kill()
    finish(second)
    assert computed(tmp_path) == puppet_serially


# Saves before every step, and says when it is halfway through writing a file.
EAGER_TO_SAVE = """
import os, time
from harness.cli import main
from harness.runs import code_history
from harness.training import resume
code_history.keep_code = lambda *_: None  # its many files would draw all the kills
resume.SECONDS_BETWEEN_SAVES, resume.MOST_SHARE_OF_TIME = 0, 1e9
sync = os.fsync
def dawdle(file):
    print("writing", flush=True)
    time.sleep(0.02)
    sync(file)
os.fsync = dawdle
main()
"""


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_nothing(start, tmp_path, brief_serially):
    chance, killed_in, partial_files = random.Random(0), set(), 0
    for kill in range(20):
        process = start(*BRIEF, launcher=("-c", EAGER_TO_SAVE))
        writes = (line for line in process.stdout if line == "writing\n")
        for _ in range(chance.randint(2, 9)):
            next(writes)
        time.sleep(chance.uniform(0.02, 0.1) if kill % 2 else 0)
        process.send_signal(signal.SIGSTOP)
        killed_in |= set(harness.status(tmp_path / "results").query("state == 'running'")["protocol"])
        process.kill()
        process.wait()
        partial_files += any(path.suffix == ".partial" for path in leftovers(tmp_path))
    finish(start(*BRIEF))
    assert {"pretraining", "finetune"} <= killed_in and partial_files >= 5
    assert computed(tmp_path) == brief_serially and not leftovers(tmp_path)
