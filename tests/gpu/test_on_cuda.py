"""What only a GPU can show. Run with `pytest -m cuda`."""

import pytest
import torch
from torch._dynamo.utils import counters

import harness
from harness.geometry import operators, plain, trust
from harness.training.resume import ResumePoint
from tests.execution.processes import BRIEF, computed, finish, start, states
from tests.execution.test_torchrun import HARNESS
from tests.gpu.neighbours import assert_as_near, assert_distinct_and_valid
from tests.gpu.steps import (
    as_vector,
    assert_frozen_then_thawed,
    assert_near_float32,
    assert_same_pass,
    compiled,
    every_job,
    take_steps,
    trainer_for,
    without_random_layers,
)
from tests.known_answers import test_convolutional as convolutional
from tests.known_answers import test_point_jepa as point_jepa
from tests.known_answers.cases import Case

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]

DEVICE = "cuda"
NAMES = ["farthest_points", "greedy_path", "knn", "neighbour_argmax"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def whole_numbers(*shape, below=1024):
    """Their distances are exact, so that rounding cannot send two right walks different ways."""
    return torch.randint(below, shape, device=DEVICE).float()


def indices(below, *shape):
    return torch.randint(below, shape, device=DEVICE)


@pytest.mark.parametrize("name", NAMES)
def test_the_kernel_is_trusted_and_checking_it_draws_nothing(monkeypatch, name):
    """Otherwise the tests below would compare the plain form with itself."""
    monkeypatch.setattr(trust, "_verdicts", {})
    before = torch.cuda.get_rng_state()
    assert trust.trusted(name, torch.device(DEVICE)) is not getattr(plain, name)
    assert torch.cuda.get_rng_state().equal(before)


@pytest.mark.parametrize(("clouds", "size", "count"), [(512, 8192, 1024), (512, 1024, 64), (3, 10_000, 100)])
def test_farthest_points(clouds, size, count):
    arguments = whole_numbers(clouds, size, 3), count, indices(size, clouds)
    assert operators.farthest_points(*arguments).equal(plain.farthest_points(*arguments))


@pytest.mark.parametrize(("clouds", "size"), [(512, 64), (3, 1001)])
def test_greedy_path(clouds, size):
    arguments = whole_numbers(clouds, size, 3), indices(size, clouds)
    assert operators.greedy_path(*arguments).equal(plain.greedy_path(*arguments))


@pytest.mark.parametrize("duplicates", [False, True])
@pytest.mark.parametrize(
    ("clouds", "count", "size", "k", "channels"),
    [
        (512, 64, 1024, 32, 3),
        (48, 1024, 1024, 20, 64),
        (48, 1024, 1024, 20, 128),
        (32, 2048, 2048, 40, 3),
        (32, 2048, 2048, 40, 64),
        (2, 6001, 7001, 5, 19),
    ],
)
def test_knn(clouds, count, size, k, channels, duplicates):
    points = torch.randn(clouds, size, channels, device=DEVICE)
    if duplicates:
        points = torch.where(torch.rand_like(points[..., :1]) < 0.875, points[:, :1], points)
    queries = points[:, :count]
    found, expected = operators.knn(queries, points, k), plain.knn(queries.double(), points.double(), k)
    for cloud in zip(*(tensor.split(4) for tensor in (found, expected, queries, points)), strict=True):
        assert_as_near(*cloud, tolerance=4e-6 * channels)  # TF32 would be out by some 1e-2


@pytest.mark.parametrize("channels", [3, 64])
def test_knn_of_nan_gives_valid_indices(channels):
    points = torch.randn(2, 1024, channels, device=DEVICE)
    points[0], points[1, ::2] = torch.nan, torch.inf
    assert_distinct_and_valid(operators.knn(points, points, 20), 1024)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("clouds", "size", "k", "channels"), [(48, 1024, 20, 256), (32, 2048, 40, 64)])
def test_neighbour_argmax(clouds, size, k, channels, dtype):
    arguments = torch.randn(clouds, size, channels, device=DEVICE).to(dtype), indices(size, clouds, size, k)
    assert operators.neighbour_argmax(*arguments).equal(plain.neighbour_argmax(*arguments))


def test_a_cuda_graph_replays_the_kernels_on_new_points():
    points, start = whole_numbers(4, 300, 16), indices(300, 4)

    def geometry():
        xyz, neighbours = points[..., :3], operators.knn(points, points, 8)
        walks = operators.farthest_points(xyz, 32, start), operators.greedy_path(xyz, start)
        return as_vector([*walks, operators.knn(xyz, xyz, 8), operators.neighbour_argmax(points, neighbours)])

    geometry()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = geometry()
    points.copy_(whole_numbers(*points.shape))
    graph.replay()
    assert replayed.equal(geometry())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_follow_their_tensors_to_another_gpu():
    arguments = whole_numbers(4, 300, 3).to("cuda:1"), 32, indices(300, 4).to("cuda:1")
    assert operators.farthest_points(*arguments).equal(plain.farthest_points(*arguments))
    assert trust.trusted("farthest_points", torch.device("cuda:1")) is not plain.farthest_points


@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        (convolutional.test_pointnet, ()),
        (convolutional.test_dgcnn_classifier, ("small_",)),
        (convolutional.test_dgcnn_segmenter, ("small_",)),
        (point_jepa.test_pretraining, ()),
        (point_jepa.test_classifier, ()),
        (point_jepa.test_segmenter, ()),
    ],
)
def test_known_answers_in_float32(monkeypatch, check, arguments):
    read, load = Case.__getitem__, Case.load_into
    masks = "target_idx", "context_idx"  # drawn on the host
    monkeypatch.setattr(Case, "__getitem__", lambda case, name: read(case, name).to("cpu" if name in masks else DEVICE))
    monkeypatch.setattr(Case, "load_into", lambda case, model: load(case, model).to(DEVICE))
    check(torch.float32, *arguments)


def steps_without_waiting(trainer, count):
    torch.cuda.set_sync_debug_mode("error")
    try:
        return take_steps(trainer, count)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@every_job
@pytest.mark.parametrize("precision", [None, "float16"], ids=["default", "float16"])
def test_a_step_never_waits(job, precision):
    trainer = trainer_for(job, precision, device=DEVICE)
    take_steps(trainer, 1)
    assert steps_without_waiting(trainer, 20).isfinite().all()
    assert as_vector(trainer.objective.parameters()).isfinite().all()


@every_job
def test_a_bfloat16_pass_stays_near_float32(job):
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    assert_near_float32(job, "bfloat16", DEVICE)


def compiled_and_eager(job, precision, seed):
    traced, eager = (
        without_random_layers(trainer_for(job, precision, mode, DEVICE, seed)) for mode in ("always", "never")
    )
    return compiled(traced), eager


@pytest.mark.usefixtures("no_compiled_code")
@pytest.mark.parametrize(("job", "precision"), [("jepa-pretrain", None), ("jem-dgcnn-pretrain", "float32")])
def test_compiled_steps_equal_eager(job, precision):
    """Varying lengths in 16 bits, and CUDA graphs in float32, where rounding changes few neighbours."""
    counters.clear()
    for seed in (0, 1):  # the second has its weights at other addresses than the recorded graph
        traced, eager = compiled_and_eager(job, precision, seed)
        for batch_seed in range(3):
            assert_same_pass(traced, eager, 5e-2, batch_seed)
        statistics, expected = (as_vector(trainer.objective.buffers()) for trainer in (traced, eager))
        torch.testing.assert_close(statistics, expected, rtol=1e-2, atol=1e-2)
    take_steps(traced, 3)
    assert steps_without_waiting(traced, 5).isfinite().all()
    assert counters["stats"]["unique_graphs"] == 1
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.usefixtures("no_compiled_code")
def test_cuda_graphs_carry_on_when_the_encoder_thaws():
    trainer = trainer_for("jepa-finetune", None, "always", DEVICE)
    assert_frozen_then_thawed(compiled(trainer))
    assert trainer.acceleration == {"compiled": "yes", "cuda_graph": "yes"}


@pytest.mark.usefixtures("no_compiled_code")
def test_compiled_views_are_drawn_like_eager_ones():
    """Their draws can come in another order, so only statistics can agree."""

    def statistics(trainer):
        first, second = trainer.inputs(next(trainer.endless_batches()))
        overwritten = (first == first.mode(1, keepdim=True).values).float().mean((1, 2))
        centres, radii = first.mean(1).norm(dim=1), first.std(1).mean(1)
        each = torch.stack([overwritten, centres, radii, (radii - second.std(1).mean(1)).abs()])
        return torch.cat([each.mean(1), each.std(1)])

    traced, eager = (trainer_for("jem-pointnet-pretrain", None, mode, DEVICE, batch=4096) for mode in ("auto", "never"))
    assert not compiled(traced).prepare.failed
    torch.testing.assert_close(statistics(traced), statistics(eager), rtol=0.1, atol=0)


@pytest.mark.parametrize(
    "job", ["jepa-finetune", "jepa-partseg", "dgcnn-finetune", "dgcnn-partseg", "jem-pointnet-pretrain"]
)
@pytest.mark.parametrize("precision", [None, "float16"], ids=["default", "float16"])
def test_replayed_steps_follow_ordinary_ones(job, precision):
    replayed = trainer_for(job, precision, "auto", DEVICE)
    losses = take_steps(replayed, 3)
    assert replayed.acceleration["cuda_graph"] == "yes"
    torch.testing.assert_close(losses, take_steps(trainer_for(job, precision, device=DEVICE), 3), rtol=0.05, atol=0)


def test_a_demo_run(tmp_path):
    scores = harness.run(
        "point-jepa,point-jem",
        "linear-probe,finetune,part-seg",
        preset="demo",
        seeds=1,
        settings={"epochs": 2, "finetune.epochs": 2, "part-seg.epochs": 1},
        results=tmp_path,
        device=DEVICE,
    )
    assert len(scores.groupby(["method", "protocol"])) == 6
    assert scores["value"].between(0, 100).all()


def test_deterministic_runs_repeat_and_resume_exactly(tmp_path, monkeypatch):
    def run(folder):
        settings = {"epochs": 2, "finetune.epochs": 2, "part-seg.epochs": 1}
        options = {"dataset": "demo-parts", "pretrain_data": "demo-parts", "seeds": 1, "device": DEVICE}
        harness.run(
            "all",
            "linear-probe,finetune,part-seg",
            settings=settings,
            results=folder / "results",
            deterministic=True,
            **options,
        )
        return computed(folder)

    def stop_at_step_five(point):
        if point.trainer and point.trainer.step_count == 5:
            point.save()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ResumePoint, "reached", stop_at_step_five)
        run(tmp_path / "resumed")
    assert run(tmp_path / "resumed") == run(tmp_path / "unbroken")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize(("launcher", "device"), [(("-m", "harness"), "cuda:0,cuda:1"), (HARNESS, "cuda")])
def test_two_gpus(tmp_path, launcher, device):
    finish(start(tmp_path, *BRIEF, "--device", device, launcher=launcher))
    assert states(tmp_path) == {"done": 10}
