"""Rebuilds the weights behind each recorded case, and compares a model's results with the authors'."""

import json
import re
import zlib
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch

from harness.checkpoints.layouts import recognise

DATA = Path(__file__).with_name("data")


class Case:
    """`prefix` picks a second set of arrays.

    The checkpoint loader names the backbone's keys. `renames` are regular expressions from the others to ours.
    """

    def __init__(self, name, dtype=torch.float64, renames=(), prefix=""):
        self.description = json.loads((DATA / f"{name}.json").read_text())
        self.arrays = dict(np.load(DATA / f"{name}.npz"))
        self.dtype, self.renames, self.prefix = dtype, renames, prefix

    def __getitem__(self, name):
        tensor = torch.from_numpy(self.arrays[self.prefix + name])
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor.long()

    def seed_key(self, key):
        """A fine-tuned backbone's tensors are generated from their names in the pretraining checkpoint."""
        prefixes = self.description.get("seed_prefixes", {})
        return next((prefixes[old] + key.removeprefix(old) for old in prefixes if key.startswith(old)), key)

    def official_state(self):
        state = {}
        for key, shape in self.description["keys"].items():
            if key in self.description["aliases"]:
                state[key] = state[self.description["aliases"][key]]
            elif key in self.description["zero_keys"]:
                state[key] = torch.zeros(shape, dtype=torch.float32 if key.endswith("initted") else torch.long)
            else:
                state[key] = torch.from_numpy(_generated(self.seed_key(key), tuple(shape)).astype(np.float32))
        return state

    @cached_property
    def translation(self):
        return recognise(self.description["keys"])

    def our_key(self, key):
        """None for a tensor that the model does without."""
        if in_backbone := self.translation.our_key(key):
            key = f"backbone.{in_backbone}"
        for pattern, replacement in self.renames:
            if replacement is None and re.match(pattern, key):
                return None
            if replacement is not None:
                key = re.sub(pattern, replacement, key)
        return key

    def load_into(self, model):
        ours = model.state_dict()
        state = {self.our_key(key): tensor for key, tensor in self.official_state().items()}
        model.load_state_dict({key: tensor.view_as(ours[key]) for key, tensor in state.items() if key})
        return model.to(self.dtype)

    def check(self, name, actual):
        tolerance = {"rtol": 1e-6, "atol": 1e-6}
        if self.dtype == torch.float32:
            tolerance = self.description["float32_tolerance"][self.prefix + re.sub(r"^after\..*", "after.*", name)]
        torch.testing.assert_close(actual.detach(), self[name], **tolerance, msg=lambda text: f"{name}: {text}")

    def check_training(self, model, loss):
        """The loss, every gradient's norm, and the running statistics after one forward pass."""
        self.check("train_loss", loss)
        loss.backward()
        gradients = {key: parameter.grad for key, parameter in model.named_parameters() if parameter.grad is not None}
        keys = [self.our_key(key) for key in self.arrays["grad_keys"]]
        assert sorted(keys) == sorted(gradients)
        self.check("grad_norms", torch.stack([gradients[key].norm() for key in keys]))
        statistics = [name.removeprefix(self.prefix) for name in self.arrays if name.startswith(f"{self.prefix}after.")]
        assert statistics
        for name in statistics:
            self.check(name, model.state_dict()[self.our_key(name.removeprefix("after."))])

    def check_parameter_count(self, model):
        """Ours are the authors' trained parameters, without those that their code never uses."""
        keys = self.description["keys"]
        unused = [key for key in self.description.get("no_gradient", ()) if key in keys and not self.our_key(key)]
        trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        assert trained + sum(np.prod(keys[key]) for key in unused) == self.description["parameter_count"]

    def check_classifier(self, model):
        model = without_dropout(self.load_into(model)).eval()
        self.check_parameter_count(model)
        with torch.no_grad():
            self.check("eval_features", model.backbone(self["points"]))
            self.check("eval_logits", model.logits(self["points"]))
        self.check_training(model, model.train()(self["points"], self["labels"]))
        with torch.no_grad():
            self.check("train_logits", model.logits(self["points"]))


@lru_cache(512)  # several tests in a row build the same full-size model
def normal_draws(key, shape):
    return np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)


def _generated(key, shape):
    draws = normal_draws(key, shape)
    if key.endswith("original0"):  # the gain of a weight norm
        return 1 + 0.5 * draws
    if len(shape) > 1 and key.endswith("weight"):
        return draws / np.sqrt(np.prod(shape[1:]))
    if len(shape) == 1 and key.endswith(".weight"):
        return 1 + 0.5 * draws
    return 1 + 0.1 * abs(draws) if key.endswith("running_var") else 0.1 * draws


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    return model
