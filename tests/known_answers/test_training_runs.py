"""Replays the authors' training runs through our loop, with their random draws in place of ours."""

from collections import deque

import numpy as np
import pytest
import torch

from harness.data import augment
from harness.data.batches import Batches
from harness.data.dataset import Split
from harness.training.engine import Engine
from harness.training.features import embed_batch
from harness.training.loop import Trainer
from protocols.part_seg import mious, part_table, shape_ious
from tests.known_answers.cases import DATA, Case, normal_draws, without_dropout
from tests.known_answers.published import Published

CPU = Engine(torch.device("cpu"))
RUNS = sorted({path.stem for path in (DATA / "training").glob("*.npz")} - {"schedules", "augmentation"})
# In the order in which a step makes them.
DRAWS = "sample_start choice scale shift angle target_ratio target_start context_ratio context_start centre_start mask"
# The later DGCNN repository's own recipe, which is not our default.
CHANGES = {"dgcnn-cls-antao": {"schedule_offset": 0, "smoothing": 0}}


class RecordedDraws:
    """Stands in for torch's generator. A draw of another size than the recorded one fails, as does one too many."""

    def __init__(self, monkeypatch):
        self.waiting = deque()
        monkeypatch.setattr(torch, "randperm", lambda size: self.take([size]))
        monkeypatch.setattr(torch, "rand", lambda size, **_: self.take(size).double())
        monkeypatch.setattr(torch, "rand_like", lambda like: self.take(like.shape).double())
        monkeypatch.setattr(torch, "randint", self.randint)
        monkeypatch.setattr(torch.Tensor, "uniform_", lambda like, low, high: self.uniform(like, low, high))

    def take(self, size):
        return self.waiting.popleft().reshape(size)

    def randint(self, high, size, **_):
        drawn = self.take(size)
        assert (drawn < high).all()
        return drawn

    def uniform(self, like, low, high):
        return like.fill_(low) if low == high else low + self.take(like.shape) * (high - low)

    def expect(self, *draws):
        assert not self.waiting, "recorded draws were left unused"
        self.waiting.extend(draws)


class Run(Case):
    def __init__(self, name):
        self.name, self.published = name, Published.named(name)
        super().__init__(f"training/{name}", renames=self.published.renames)
        sizes = self.description["settings"]
        shares = {"warmup": "warmup_epochs", "frozen": "frozen_epochs", "ema_ramp": "ema_ramp_epochs"}
        shares = {ours: sizes[theirs] / sizes["epochs"] for ours, theirs in shares.items() if theirs in sizes}
        self.published.change(**sizes, **shares, **CHANGES.get(name, {}), ema_steps=0)
        self.published.change(drop_path=0, predictor_drop_path=0)
        self.model = without_dropout(self.load_into(self.published.model(sizes.get("classes"))))

    def shapes(self, phase):
        points, *labels = (self.arrays.get(f"{phase}_{kind}") for kind in ("points", "labels", "parts"))
        points = points.astype(float)
        if self.name == "point-mae-partseg":  # our readers have done this to every stored cloud
            points = augment.normalise(torch.from_numpy(points)).numpy()
        return Split(points, *(None if each is None else each.astype(np.int64) for each in labels))

    def draws(self, phase, row):
        """One step's or test pass's, in the form in which our code asks for them."""
        drawn = {kind: self[f"{phase}_{kind}"][row] for kind in DRAWS.split() if f"{phase}_{kind}" in self.arrays}
        if self.name == "point2vec-pretrain" and "mask" in drawn:
            drawn["mask"] = drawn["mask"][0]  # one serves the batch
        if self.name.startswith("point-mae"):
            drawn["centre_start"] = first = torch.zeros(4, dtype=torch.long)
            if self.published.purpose == "classification":
                drawn["sample_start"] = first
            if "choice" in drawn and self.published.purpose != "segmentation":
                # We draw without replacement by taking the points with the largest random keys.
                pool = 1200 if self.published.purpose == "classification" else self["train_points"].shape[1]
                choice = drawn["choice"].expand(4, -1)
                keys = torch.arange(choice.shape[1], 0, -1).expand(4, -1)
                drawn["choice"] = torch.zeros(4, pool, dtype=torch.long).scatter(1, choice, keys)
        return [drawn[kind] for kind in DRAWS.split() if kind in drawn]

    def epoch_draws(self, epoch, steps):
        rows = range(epoch * steps, (epoch + 1) * steps)
        order = self["train_batch"][rows].flatten().tolist()
        order += sorted(set(range(len(self["train_points"]))) - set(order))
        return [torch.tensor(order), *(draw for row in rows for draw in self.draws("train", row))]

    def check(self, name, actual, rows=slice(None)):
        tolerance = self.description["tolerance"]
        tolerances = {"rtol": 1e-12, "atol": 0} if name == "train_lr" else {"rtol": tolerance, "atol": tolerance}
        actual = torch.as_tensor(actual, dtype=torch.float64)
        torch.testing.assert_close(actual, self[name][rows], **tolerances, msg=lambda text: f"{name}[{rows}]: {text}")


class WatchedTrainer(Trainer):
    def __init__(self, run):
        super().__init__(run.model, run.published.settings, run.shapes("train"), CPU)
        self.run = run

    def backward(self, batch):
        terms, step = super().backward(batch), self.step_count
        gradients = [parameter.grad for parameter in self.objective.parameters() if parameter.grad is not None]
        self.run.check("train_lr", self.optimiser.param_groups[0]["lr"], step)
        self.run.check("train_loss", terms["loss"].item(), step)
        self.run.check("train_grad_norm", torch.nn.utils.get_total_norm(gradients), step)
        if self.run.name == "point-mae-partseg":  # its script steps once before clipping too, which we do not offer
            self.optimiser.step()
        return terms


@torch.no_grad()
def check_test_pass(run, row):
    model, test = run.model.eval(), Batches(run.shapes("test"), CPU.device).take(torch.arange(4))
    *inputs, truth = model.prepare(test)
    logits = model.logits(*inputs)
    if run.published.purpose != "segmentation":
        run.check("test_logits", logits, row)
        return
    run.check("test_logits", (logits.log_softmax(2) if run.published.method else logits)[:, ::16], row)
    own_parts = part_table(run.description["category_parts"])[test.labels]
    ious = shape_ious(logits, truth, own_parts, restricted=bool(run.published.method))
    means = mious(ious.double().numpy(), test.labels.numpy(), [str(category) for category in range(16)])
    for name, metric in (("test_ins_miou", "instance_miou"), ("test_cat_miou", "category_miou")):
        if name in run.arrays:
            run.check(name, means[metric] / 100, row)


@torch.no_grad()
def check_votes(run, draws):
    draws.expect(run["vote_sample_start"], *run["vote_centre_start"])
    points = run.model.recipe.for_testing(run["test_points"])
    run.check("vote_logits", torch.stack([run.model.logits(points) for _ in range(10)]))


def check_final_weights(run, initial):
    final, norms, dots = run.model.state_dict(), [], []
    for key in run.arrays["final_keys"]:
        ours = run.our_key(key)
        change = (final[ours] - initial[ours]).flatten() if ours else torch.zeros(1, dtype=torch.float64)
        norms.append(change.norm())
        dots.append(change @ torch.from_numpy(normal_draws(key, len(change))))
    run.check("final_change_norm", torch.stack(norms))
    run.check("final_change_dot", torch.stack(dots))


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * ("full" in name)) for name in RUNS])
def test_our_loop_follows_the_authors_step_for_step(name, monkeypatch):
    monkeypatch.setattr("harness.settings.LEAST_RATE_CHANGES", 1)  # they change the rate once an epoch in any run
    run = Run(name)
    initial = {key: tensor.clone() for key, tensor in run.model.state_dict().items()}
    trainer, draws = WatchedTrainer(run), RecordedDraws(monkeypatch)
    epochs, tests = trainer.settings.epochs, len(run.arrays.get("test_logits", ()))
    training = trainer.epochs(name)
    for epoch in range(epochs):
        draws.expect(*run.epoch_draws(epoch, trainer.steps_per_epoch))
        next(training)
        if (row := epoch - (epochs - tests)) >= 0:
            draws.expect(*run.draws("test", row))
            check_test_pass(run, row)
    assert next(training, None) is None and trainer.step_count == run.description["steps"]
    check_final_weights(run, initial)
    if "test_features" in run.arrays:
        draws.expect(*run.draws("test", 0))
        backbone = run.model.backbone.eval()
        run.check("test_features", embed_batch(backbone, backbone.probe_recipe(backbone.settings), run["test_points"]))
    if "vote_logits" in run.arrays:
        check_votes(run, draws)
    draws.expect()
