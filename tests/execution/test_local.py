"""Several jobs at a time on one machine."""

import os
import signal
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from joblib.externals.loky import ProcessPoolExecutor

from harness.errors import HarnessError
from harness.execution import schedule, workers
from harness.execution.placement import place
from harness.execution.planner import make_plan
from harness.execution.request import Request
from harness.training import cards
from tests.execution.processes import BRIEF, WITH_PUPPET, computed, finish, leftovers, states, steps_taken, wait_until
from tests.execution.test_survival import EAGER_TO_SAVE


@pytest.mark.parametrize(
    ("arguments", "serially"),
    [(WITH_PUPPET, "puppet_serially"), pytest.param(BRIEF, "brief_serially", marks=pytest.mark.slow)],
)
def test_parallel_jobs_give_the_serial_results(start, tmp_path, request, arguments, serially):
    finish(start(*arguments, "--jobs", 2))
    assert computed(tmp_path) == request.getfixturevalue(serially) and not leftovers(tmp_path)


@pytest.mark.parametrize(("native", "precision"), [(False, "bfloat16"), (True, "bfloat16"), (False, "float32")])
def test_the_plan_says_when_bfloat16_is_emulated(monkeypatch, native, precision):
    monkeypatch.setattr("harness.products.HAS_BFLOAT16", native)
    line = str(place(Request("point-jem", device="cpu", precision=precision)))
    assert ("emulates" in line) == (precision == "bfloat16" and not native)


@pytest.mark.slow
def test_a_killed_run_goes_on_to_the_serial_results(start, tmp_path, brief_serially):
    process = start(*BRIEF, launcher=("-c", EAGER_TO_SAVE))
    wait_until(lambda: list(tmp_path.glob("results/records/*.json")) and list(tmp_path.glob("results/resume/*.pt")))
    process.kill()
    assert process.wait() < 0
    finish(start(*BRIEF))
    assert computed(tmp_path) == brief_serially and not leftovers(tmp_path)


@pytest.mark.slow
def test_two_commands_on_one_folder_share_the_jobs(start, tmp_path):
    (tmp_path / "slow").touch()
    for process in [start(*WITH_PUPPET, "--pretrain-seeds", 3) for _ in range(2)]:
        finish(process)
    steps = steps_taken(tmp_path)
    assert len(steps) == 3 * 8 and len({process for process, _, _ in steps}) == 2 and states(tmp_path) == {"done": 6}


def test_a_worker_that_grows_is_not_replaced():
    """Its replacement would neither stop with its parent nor be told to save."""
    with ProcessPoolExecutor(1) as pool:
        first = pool.submit(workers._set_up_worker, os.getpid()).result()
        pool.submit(exec, "import time; time.kept = b'x' * 2**29; time.sleep(1.1)", {}).result()
        assert pool.submit(os.getpid).result() == first


@pytest.mark.slow
def test_a_killed_worker_fails_its_job_alone(start, tmp_path):
    (tmp_path / "crash").touch()
    arguments = [*WITH_PUPPET, "--method", "untrained", "--jobs", 2]
    assert "Its process was killed" in finish(start(*arguments), 1)
    assert states(tmp_path) == {"done": 2, "failed": 2}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["ctrl-c", "terminate", "kill"])
def test_workers_save_and_stop_with_their_parent(start, tmp_path, puppet_serially, how):
    (tmp_path / "slow").touch()
    process = start(*WITH_PUPPET, "--jobs", 2, launcher=("-c", f"{HEEDS_CTRL_C}; from harness.cli import main; main()"))
    wait_until(lambda: len(steps_taken(tmp_path)) > 2)
    os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else getattr(process, how)()
    assert "Traceback" not in finish(process, -signal.SIGKILL if how == "kill" else 130)
    assert states(tmp_path) == {"left": 2}
    (tmp_path / "slow").unlink()
    finish(start(*WITH_PUPPET))
    assert len(steps_taken(tmp_path)) == 8 and computed(tmp_path) == puppet_serially


HEEDS_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


@pytest.mark.slow
def test_a_timed_pretraining_runs_alone_and_a_shared_one_is_never_timed(start, tmp_path):
    def overlap():
        first, second = (at for _, step, at in steps_taken(tmp_path)[-16:] if step == 0)
        return sum(first <= at < second for _, _, at in steps_taken(tmp_path)) < 8

    (tmp_path / "slow").touch()
    two = [*WITH_PUPPET, "--pretrain-seeds", 2, "--jobs", 2]
    assert "measured" in finish(start(*two, "--protocol", "linear-probe,timing")) and not overlap()
    finish(start(*two, "--set", "lr=0.002"))
    assert overlap()
    (tmp_path / "slow").unlink()
    assert "projected" in finish(start(*two, "--set", "lr=0.002", "--protocol", "timing"))


@given(
    st.lists(st.tuples(st.integers(-5, 20), st.booleans()), max_size=20),
    st.text("ab", min_size=1, max_size=4),
    st.randoms(),
)
def test_the_schedule_keeps_parents_first_and_timed_jobs_alone(jobs, devices, chance):
    steps = [SimpleNamespace(id=i, parent=p if p < i else None) for i, (p, _) in enumerate(jobs)]
    timed, running, ended = {i for i, (_, alone) in enumerate(jobs) if alone}, {}, []

    class Pretend(schedule.Slot):
        def start(self, step, shared):
            beside = {job for job, device in running.items() if device == self.engine.device}
            assert not beside & timed and not (step.id in timed and (beside or shared))
            assert step.parent in ended or step.parent is None or step.parent < 0
            running[step.id], future = self.engine.device, Future()
            future.job = step.id
            return future

    def end_one(futures, *_):
        future = chance.choice(futures)
        del running[future.job]
        future.set_result(SimpleNamespace(job=future.job, error=None))

    plan = SimpleNamespace(alone=timed)
    tally = SimpleNamespace(plan=plan, starting=lambda step: None, add=lambda record: ended.append(record.job))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "wait", end_one)
        schedule.schedule(steps, [Pretend(None, SimpleNamespace(device=device)) for device in devices], tally)
    assert sorted(ended) == list(range(len(jobs)))


@pytest.fixture
def two_gpus(monkeypatch):
    answers = {"is_available": True, "device_count": 2, "get_device_capability": (8, 0), "get_device_name": "Card"}
    answers |= {"get_arch_list": ["sm_80"], "get_device_properties": SimpleNamespace(total_memory=80 * 2**30)}
    monkeypatch.setattr(cards, "listed_cards", list)
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("options", "slots"),
    [
        ({}, "cuda"),
        ({"jobs": 3}, "cuda:0 cuda:1 cuda:0"),
        ({"device": "cuda:1,cuda:0"}, "cuda:1 cuda:0"),
        ({"device": "cuda:1", "jobs": 2}, "cuda:1 cuda:1"),
        ({"device": "cpu", "jobs": 2}, "cpu cpu"),
    ],
)
def test_jobs_are_spread_over_the_devices(two_gpus, options, slots):
    assert " ".join(map(str, place(Request("point-jem", **options)).slots)) == slots


@pytest.mark.parametrize(
    ("gigabytes", "shareable", "options", "jobs"),
    [(80, True, {}, 3), (39.5, True, {}, 2), (24, True, {}, 1), (80, False, {}, 1), (80, True, {"jobs": 1}, 1)],
)
def test_jobs_share_a_large_card_by_default(two_gpus, monkeypatch, gigabytes, shareable, options, jobs):
    monkeypatch.setattr(cards, "listed_cards", lambda: [cards.Card("Card", (8, 0), 580, shareable)])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    torch.cuda.get_device_properties().total_memory = int(gigabytes * 2**30)
    placement = place(Request("point-jem", **options))
    assert len(placement.slots) == jobs and placement.pretrains_alone == (jobs > 1)
    assert len(place(Request(encoder=torch.nn.Identity())).slots) == 1


@pytest.mark.parametrize(
    ("options", "gigabytes", "jobs"),
    [
        ({}, 64, 8),
        ({"seeds": 3}, 64, 3),
        ({}, 5, 2),
        ({"protocol": "linear-probe"}, 64, 1),
        ({"preset": "paper"}, 64, 1),
        ({"jobs": 1}, 64, 1),
        ({"threads": 8}, 64, 1),
    ],
)
def test_small_fine_tunings_share_the_cores_by_default(monkeypatch, tmp_path, options, gigabytes, jobs):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr("harness.execution.placement.available_bytes", lambda: gigabytes * 2**30)
    shapes = {"dataset": "demo-parts", "pretrain_data": "demo-parts", "results": tmp_path, "device": "cpu"}
    plan = make_plan(Request("point-jem", **{"protocol": "finetune", "preset": "small"} | shapes | options))
    assert len(plan.placement.slots) == jobs
    if jobs > 1:
        assert [plan.jobs[key].kind for key in plan.alone] == ["pretrain"]
        threads = [plan.placement.engine_for(shared).threads for shared in (True, False)]
        assert threads == [2 if "seeds" in options else 1, None]


def test_a_job_that_runs_out_of_shared_memory_is_tried_once_alone():
    jobs, tries, ended = (
        [SimpleNamespace(id=name, title=name, parent=None, pretrains=name == "c") for name in "abc"],
        [],
        {},
    )

    class Cramped(schedule.Slot):
        def start(self, job, shared):
            tries.append((job.id, shared))
            fails = job.id == "b" or shared
            (future := Future()).set_result(SimpleNamespace(job=job.id, error="Out of memory." if fails else None))
            return future

    plan = SimpleNamespace(alone={"c"}, pending={})
    plan.store = SimpleNamespace(stamp=str.upper)
    tally = SimpleNamespace(plan=plan, starting=lambda job: None, add=lambda r: ended.update({r.job: r.error}))
    schedule.schedule(jobs, [Cramped(None, SimpleNamespace(device="card")) for _ in range(2)], tally)
    assert tries == [("a", True), ("b", True), ("a", False), ("b", False), ("c", False)]
    assert ended == {"a": None, "b": "Out of memory.", "c": None} and plan.pending == {"a": "A", "b": "B"}


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_process_that_has_lost_its_device_is_replaced(start, tmp_path, jobs):
    with (tmp_path / "methods/puppet.py").open("a") as source:
        source.write(LOSES_ITS_DEVICE)
    output = finish(start(*WITH_PUPPET, "--pretrain-seeds", 3, "--jobs", jobs), 1)
    assert "device-side assert" in output and states(tmp_path) == {"done": 4, "failed": 2}


# The first pretraining breaks its process for good, as a fault on a GPU does.
LOSES_ITS_DEVICE = """
    def before_training(self, clouds):
        import torch
        from harness.training.engine import Engine

        def fault(*_, **__):
            raise RuntimeError("CUDA error: device-side assert triggered")

        if torch.initial_seed() == 0:
            torch.rand, Engine.start_job = fault, fault
            fault()
"""


def test_devices_that_compute_differently_are_not_mixed(two_gpus):
    with pytest.raises(HarnessError, match="different ways"):
        place(Request("point-jem", device="cpu,cuda:0"))


def test_deterministic_cuda_jobs_are_other_jobs_and_are_not_compiled(two_gpus, tmp_path):
    def plan(**options):
        return make_plan(Request("point-jem", results=Path(tmp_path), **options))

    assert not plan(deterministic=True).jobs.keys() & plan().jobs.keys()
    assert plan(deterministic=True, device="cpu").jobs.keys() == plan(device="cpu").jobs.keys()
    engine = plan(deterministic=True).placement.engine
    with engine.configured():
        assert torch.are_deterministic_algorithms_enabled() and not engine.compiles(10**6)
    assert not torch.are_deterministic_algorithms_enabled()
