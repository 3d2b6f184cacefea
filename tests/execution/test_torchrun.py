"""One pretraining over two gloo processes on loopback."""

from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import harness
from harness.errors import HarnessError
from harness.execution import torchrun
from harness.training.engine import Engine
from tests.execution.processes import SHAPES, WITH_PUPPET, finish, leftovers, states, steps_taken, wait_until
from tests.execution.two_ranks import CASES

TORCHRUN = [
    *["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"],
    *["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"],
]
HARNESS = [*TORCHRUN, "-m", "harness"]


@pytest.mark.slow
@pytest.mark.parametrize(("compile", "cases"), [("never", 2 * len(CASES)), ("always", 2)])
def test_loss_gradients_and_statistics_equal_one_processs(start, compile, cases):
    output = finish(start(Path(__file__).with_name("two_ranks.py"), compile, launcher=TORCHRUN))
    assert output.count("equal:") == 2 * cases and "without torch.compile" not in output


def test_a_whole_run_follows_one_processs(start, tmp_path):
    arguments = [
        "run",
        "--method",
        "point-jepa,untrained",
        "--protocol",
        "linear-probe,timing",
        "--set",
        "epochs=2",
        *SHAPES,
    ]
    output = finish(start(*arguments, launcher=HARNESS))
    assert output.count("Preset demo") == 1 and states(tmp_path) == {"done": 9}
    harness.run(
        "point-jepa",
        dataset="demo-parts",
        pretrain_data="demo-parts",
        settings={"epochs": 2},
        seeds=1,
        device="cpu",
        results=tmp_path / "one",
    )
    split, whole = (harness.curves(tmp_path / name) for name in ("results", "one"))
    assert split["id"].equals(whole["id"]) and list(split["loss"]) == pytest.approx(list(whole["loss"]), rel=1e-4)
    timing = harness.scores(tmp_path / "results").query("protocol == 'timing'")
    assert set(timing["setting"]) == {"measured"} and timing["hardware"].str.startswith("2 × ").all()


@pytest.mark.slow
def test_stopped_ranks_resume_in_one_process(start, tmp_path, puppet_serially):
    (tmp_path / "slow").touch()
    process = start(*WITH_PUPPET, launcher=HARNESS)
    wait_until(lambda: len(steps_taken(tmp_path)) > 5)
    process.terminate()
    process.communicate()
    (tmp_path / "slow").unlink()
    shared = len(steps_taken(tmp_path)) // 2
    assert f"Resuming at step {shared} of 8" in finish(start(*WITH_PUPPET)) and not leftovers(tmp_path)
    (expected,) = (curves["loss"] for _, _, curves in puppet_serially.values() if curves)
    assert list(harness.curves(tmp_path / "results")["loss"]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_a_divergence_on_all_ranks_stops_no_other_job(start, tmp_path):
    arguments = [*WITH_PUPPET, "--method", "untrained", "--set", "lr=1e30", "--set", "optimiser=sgd"]
    assert "diverged" in finish(start(*arguments, launcher=HARNESS), 1) and states(tmp_path) == {"done": 2, "failed": 2}


@pytest.mark.parametrize("fails", [False, True])
def test_a_failing_rank_exits_without_waiting_for_the_others(monkeypatch, fails):
    """Under NCCL, destroying the group waits for ranks that may be waiting for this one."""
    at_exit = []
    monkeypatch.setattr(torchrun, "atexit", SimpleNamespace(register=at_exit.append, unregister=at_exit.remove))
    monkeypatch.setattr(torchrun.dist, "init_process_group", lambda backend: None)
    with suppress(ZeroDivisionError), torchrun.joined_ranks(Engine.choose("cpu")):
        1 / (not fails)
    assert at_exit == ([] if fails else [torchrun.dist.destroy_process_group])


def test_what_cannot_be_split_is_refused_before_any_work(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "5")
    with pytest.raises(HarnessError, match="batch of 36 cannot be split evenly over 5"):
        quick()
    monkeypatch.chdir(tmp_path)
    harness.new_method("coupled")
    with pytest.raises(HarnessError, match="coupled does not say that its loss holds"):
        quick("coupled")
