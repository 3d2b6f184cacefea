"""Against a scripted `sinfo`, and in the slow tests a real one-node Slurm on loopback."""

import subprocess
from types import SimpleNamespace

import pytest

import harness
from harness.errors import HarnessError
from harness.execution import slurm as submitting
from harness.execution.placement import place
from harness.execution.request import Request
from tests.execution.processes import WITH_PUPPET, computed, finish, leftovers, states, steps_taken, wait_until


def queue(columns):
    command = ["squeue", "--noheader", f"--format={columns}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


SINFO = """#!/bin/sh
case "$*" in
*%m*) printf '%s\\n' 'old* 192000' 'small 10000+' ;;
*) printf '%s\\n' 'old* gpu:v100:4 (null)' 'a100 gpu:a100:8 ib' 'a100 (null)' 'both gpu:2 T4' 'both gpu:l40s:4 ada' ;;
esac
"""


@pytest.fixture
def planned(tmp_path, monkeypatch):
    (tmp_path / "sinfo").write_text(SINFO)
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def plan(**options):
        request = Request("point-jem", executor="slurm", **options)
        return SimpleNamespace(request=request, placement=place(request))

    return plan


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({}, "float16"),
        ({"partition": "a100"}, "bfloat16"),
        ({"partition": "both"}, "float16"),
        ({"partition": "both", "sbatch": {"gres": "gpu:l40s:1"}}, "bfloat16"),
        ({"partition": "both", "sbatch": {"constraint": "ada"}}, "bfloat16"),
        ({"precision": "float32"}, "float32"),
    ],
)
def test_the_precision_suits_every_card_that_a_job_could_get(planned, options, precision):
    assert planned(**options).placement.engine.precision == precision


@pytest.mark.parametrize(
    ("options", "megabytes"),
    [
        ({}, 48_000),
        ({"partition": "small"}, 9_000),
        ({"sbatch": {"mem-per-gpu": "8G"}}, None),
        ({"sbatch": {"mem": ""}}, None),
    ],
)
def test_memory_is_requested_unless_the_user_has_a_say(planned, options, megabytes):
    parameters = submitting._parameters(planned(**options), 2, False, None)
    assert parameters.get("mem") == megabytes and "mem" not in parameters["additional_parameters"]
    assert "--kill-on-bad-exit=1" in parameters["srun_args"]


def test_a_seed_compiles_only_if_it_repays_that_by_itself(planned):
    engine = planned().placement.engine
    assert not engine.compiles(2_000, repeats=10) and engine.compiles(20_000, repeats=10)


def test_following_outlasts_a_controller_that_times_out(monkeypatch):
    def time_out(store):
        raise HarnessError("Slurm did not answer")

    records, ended = iter([None, None, "record"]), []
    monkeypatch.setattr(submitting, "live_tasks", time_out)
    monkeypatch.setattr(submitting, "MOST_SECONDS_BETWEEN_POLLS", 0)
    monkeypatch.setattr(submitting, "SECONDS_FOR_A_RECORD_TO_SHOW", 0)
    plan = SimpleNamespace(store=SimpleNamespace(written_since=lambda *_: next(records)), pending={"job": None})
    submitting._follow(plan, {"job": "7"}, SimpleNamespace(add=ended.append))
    assert ended == ["record"]


def test_a_login_node_without_a_gpu_plans_for_one(planned, tmp_path, capsys):
    plan = harness.run("point-jem", executor="slurm", partition="a100", gpus=4, dry_run=True, results=tmp_path)
    assert (
        plan["left"].sum() == 3 and "Device cuda (Slurm a100: 4 × cuda, 4 threads), bfloat16" in capsys.readouterr().err
    )


def test_a_machine_without_slurm_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HarnessError, match="no sbatch"):
        harness.run("point-jem", executor="slurm", results=tmp_path)


@pytest.mark.slow
def test_arrays_wait_on_their_pretraining_and_are_submitted_once(start, slurm, tmp_path):
    arguments = [*WITH_PUPPET, *slurm, "--seeds", 2, "--partition", "other", "--account", "lab", "--sbatch", "hold="]
    arguments += ["--set", "linear-probe.sampling=random"]
    finish(start(*arguments, "--detach"))
    pretraining, probes = (line.split() for line in sorted(queue("%i %P %a %E")))
    assert pretraining[1:3] == ["other", "lab"] and "[0-1" in probes[0] and f"afterany:{pretraining[0]}" in probes[3]
    assert states(tmp_path) == {"queued": 3}
    again = start(*arguments)
    assert any("Submitting 0 jobs to Slurm, which has 3 already" in line for line in again.stdout)
    subprocess.run(["scontrol", "release", *queue("%F")], check=True)
    finish(again)
    assert states(tmp_path) == {"done": 3} and len(steps_taken(tmp_path)) == 8


@pytest.mark.slow
def test_the_time_limit_requeues_and_resumes(start, slurm, tmp_path):
    arguments = [*WITH_PUPPET, "--set", "epochs=60"]
    (tmp_path / "slow").touch()
    process = start(*arguments, *slurm, "--time-limit", 2)
    wait_until(lambda: len({process for process, _, _ in steps_taken(tmp_path)}) == 2, 400)
    (tmp_path / "slow").unlink()
    finish(process)
    assert [step for _, step, _ in steps_taken(tmp_path)] == list(range(240)) and not leftovers(tmp_path)
    finish(start(*arguments, "--results", "serial/results"))
    assert computed(tmp_path) == computed(tmp_path / "serial")


@pytest.mark.slow
def test_a_pretraining_on_two_gpus_has_two_ranks(start, slurm, tmp_path):
    (tmp_path / "slow").touch()
    process = start(*WITH_PUPPET, *slurm, "--gpus", 2)
    wait_until(lambda: steps_taken(tmp_path))
    assert sorted(queue("%b")) == ["gres:gpu:1", "gres:gpu:2"]
    finish(process)
    assert len({process for process, _, _ in steps_taken(tmp_path)}) == 2 and states(tmp_path) == {"done": 2}


@pytest.mark.slow
def test_code_edited_in_the_queue_fails_its_jobs_and_not_silently(start, slurm, tmp_path):
    process = start(*WITH_PUPPET, *slurm, "--sbatch", "hold=")
    assert any("Their logs are in" in line for line in process.stdout)
    with (tmp_path / "methods/puppet.py").open("a") as source:
        source.write("\nEDITED = True\n")
    subprocess.run(["scontrol", "release", *queue("%F")], check=True)
    assert "has changed or gone since it was planned" in finish(process, 1)
    wait_until(lambda: not queue("%i"), 60)  # a job writes its record before it leaves the queue
    assert states(tmp_path) == {"failed": 2}


@pytest.mark.slow
def test_a_refusal_gives_slurms_reason(start, slurm):
    output = finish(start(*WITH_PUPPET, *slurm, "--partition", "nowhere"), 1)
    assert "Invalid partition" in output and "Traceback" not in output
