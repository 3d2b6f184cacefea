"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from harness.data.batches import Batch, Batches
from harness.data.dataset import Split
from harness.errors import DivergedError, HarnessError
from harness.progress import progress
from harness.settings import TrainingSettings
from harness.training.compiling import Compiled
from harness.training.engine import Engine
from harness.training.memory import check_batch_fits
from harness.training.replay import Replay

Terms = dict[str, Tensor]
Curves = dict[str, list[float]]
Log = Callable[[Mapping[str, Any], int], None]  # takes named numbers, and their step or epoch

# Where sizes vary, CUDA may need a graph for a rare one, which should not be made while the clock runs.
PASSES_TO_MEET_ALL_SIZES = 200

_STATEFUL = ("objective", "optimiser", "scaler")


class Objective(nn.Module):
    """What the loop trains. `forward(*prepare(batch))` gives the loss, or named terms of which `loss` is one."""

    fixed_shapes: ClassVar[bool] = True  # whether every step has tensors of the same sizes
    few_shapes: ClassVar[bool] = False  # whether varying sizes are padded on a GPU to a few, with a CUDA graph for each
    # Whether a graph may hold `prepare` and `forward` for a whole run: they read no Python value that changes.
    replayable: ClassVar[bool] = False

    def prepare(self, batch: Batch) -> tuple[Any, ...]:
        """Sampling, augmentation and masks. Runs in float32 without gradients, and is compiled only if replayed."""
        raise NotImplementedError

    def parameter_groups(self, settings: TrainingSettings) -> list[dict[str, Any]]:
        """The optimiser's groups. One with an `lr` of its own keeps its ratio to `settings.lr` along the schedule."""
        decayed: list[Tensor] = []
        undecayed: list[Tensor] = []
        for name, parameter in self.named_parameters():
            decays = settings.decay_vectors or (parameter.dim() > 1 and "token" not in name)
            (decayed if decays else undecayed).append(parameter)
        return [{"params": decayed}, {"params": undecayed, "weight_decay": 0}]

    def build_optimiser(self, settings: TrainingSettings) -> torch.optim.Optimizer:
        groups, decay = self.parameter_groups(settings), settings.weight_decay
        if settings.optimiser == "sgd":
            sgd = torch.optim.SGD(groups, settings.lr, momentum=0.9, weight_decay=decay, fused=True)
            # Fused SGD fills these on its first step only, which loss scaling can skip and frozen parameters miss.
            stepped = (parameter for group in sgd.param_groups for parameter in group["params"])
            sgd.state.update({p: {"momentum_buffer": torch.zeros_like(p)} for p in stepped})
            return sgd
        adam = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
        return adam(groups, settings.lr, weight_decay=decay, fused=True)

    def before_epoch(self, epoch: int) -> None:
        pass

    def before_step(self, step: int, steps: int, optimiser: torch.optim.Optimizer) -> None:
        """Sets whatever follows a schedule, after the rates and before `prepare`. Trial passes repeat a `step`."""

    def after_step(self, step: int, steps: int) -> None:
        """Called after each optimiser step, as for a teacher's update. `step` counts from 0."""


def _checked(result: Any) -> Terms:
    terms = result if isinstance(result, dict) else {"loss": result}
    if not isinstance(terms.get("loss"), Tensor):
        raise HarnessError("`forward` must return a scalar tensor, or a dict that has one under `loss`.")
    terms = {name: term if isinstance(term, Tensor) else torch.tensor(term) for name, term in terms.items()}
    for name, term in terms.items():
        if term.numel() != 1:
            raise HarnessError(f"`forward` gave {name} the shape {tuple(term.shape)}. Reduce it to a scalar.")
        if name == "seconds" or name.startswith("monitor/"):
            raise HarnessError(f"`forward` named a term {name}, which the harness records itself. Rename it.")
    return terms


def _megabytes(values: Iterable[object]) -> float:
    return sum(value.nbytes for value in values if isinstance(value, Tensor)) / 2**20


class Trainer:
    """Trains an objective on some shapes. `repeats` is the number of such runs that will share compiled code."""

    def __init__(
        self, objective: Objective, settings: TrainingSettings, shapes: Split, engine: Engine, repeats: int = 1
    ):
        self.objective, self.settings, self.engine = objective.to(engine.device), settings, engine
        self.batches = Batches(shapes, engine.device)
        self.steps_per_epoch = settings.steps_per_epoch(len(shapes))
        self.step_count, self.steps = 0, self.steps_per_epoch * settings.epochs
        self.compiles = engine.compiles(self.steps, repeats)
        self.optimiser = objective.build_optimiser(settings)
        self.rate_factors = [group["lr"] / settings.lr for group in self.optimiser.param_groups]
        self.scaler = torch.amp.GradScaler(engine.device.type, enabled=engine.precision == "float16")
        self.prepare: Callable[[Batch], Any] = objective.prepare
        self.compute: Callable[..., Tensor | Terms] = objective
        self.replay: Replay | None = None
        if objective.replayable and objective.fixed_shapes and engine.captures(self.steps):
            self.replay = Replay(self.backward, objective, self.endless_batches(), self.without_trace)
        self.recorded_mb = 0.0  # the peak while the compiler recorded its CUDA graphs
        self.log: Log | None = None
        self.curves: Curves = defaultdict(list)
        self.epoch: dict[str, Any] = {}  # the unfinished epoch's batches, totals of terms and seconds so far
        self.clock_started, self.timed_on = 0.0, engine.timed_on()

    @property
    def compiled(self) -> str:
        """Whether the run is compiled: `yes`, `no` or `failed`."""
        return ("failed" if self.compute.failed else "yes") if isinstance(self.compute, Compiled) else "no"

    @property
    def acceleration(self) -> dict[str, str]:
        """Whether the run is compiled and replayed as a CUDA graph, for its record."""
        replayed = {"cuda_graph": "failed" if self.replay.failed else "yes"} if self.replay else {}
        return {"compiled": self.compiled} | replayed

    def peak_memory_mb(self) -> float:
        """The peak memory of the steps so far. On CUDA it leaves out the stored shapes and the compiler's trials."""
        if self.engine.device.type != "cuda":
            return self.engine.peak_memory_mb()
        # Replaying a graph allocates nothing, so its peak is the recording's, which came before the optimiser's state.
        state = _megabytes(value for each in self.optimiser.state.values() for value in each.values())
        return max(self.engine.peak_memory_mb(), self.recorded_mb + state) - _megabytes(self.batches.resident or ())

    def state_dict(self) -> dict[str, Any]:
        if self.epoch:
            self.epoch["seconds"] += self.engine.now() - self.clock_started
        parts = {name: getattr(self, name).state_dict() for name in _STATEFUL}
        return parts | {
            "step": self.step_count,
            "curves": dict(self.curves),
            "epoch": self.epoch,
            "timed_on": self.timed_on,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step_count, self.epoch = state["step"], state["epoch"]
        if self.epoch:  # first, so that the stored state replaces whatever this changes a second time
            self.objective.before_epoch(self.step_count // self.steps_per_epoch)
        for name in _STATEFUL:
            getattr(self, name).load_state_dict(state[name])
        self.curves.update(state["curves"])
        if state["timed_on"] != self.timed_on:
            self.timed_on = ""

    def endless_batches(self) -> Iterator[Batch]:
        while True:
            yield from self.batches.shuffled(self.settings.batch_size)

    @torch.no_grad()
    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        self.objective.before_step(self.step_count, self.steps, self.optimiser)
        prepare = partial(self.prepare, batch)
        inputs = self.prepare.attempt(prepare) if isinstance(self.prepare, Compiled) else prepare()
        return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)

    def terms(self, inputs: tuple[Any, ...]) -> Terms:
        with self.engine.autocast():
            return _checked(self.compute(*inputs))

    def forward(self, batch: Batch) -> Terms:
        return self.terms(self.inputs(batch))

    def backward(self, batch: Batch) -> Terms:
        inputs = self.inputs(batch)

        def both_passes() -> Terms:
            terms = self.terms(inputs)
            self.scaler.scale(terms["loss"]).backward()
            return {name: term.detach() for name, term in terms.items()}

        if not isinstance(self.compute, Compiled):
            return both_passes()
        terms = self.compute.attempt(both_passes, undo=self.objective.zero_grad)
        if self.compute.failed and self.timed_on == self.engine.hardware():
            self.timed_on += ", compiling failed"  # so that this time is never pooled with a compiled run's
        return terms

    def _float16_backward(self, batch: Batch) -> Terms:
        """A pass that puts BatchNorm's statistics back if it overflows. The scaler skips only the update."""
        statistics = [buffer for buffer in self.objective.buffers() if buffer.is_floating_point()]
        before = [buffer.clone() for buffer in statistics]
        terms = (self.replay or self.backward)(batch)
        finite = terms["loss"].isfinite().all()
        for buffer, earlier in zip(statistics, before, strict=True):
            torch.where(finite, buffer, earlier, out=buffer)
        return terms

    def step(self, batch: Batch) -> Terms:
        """One optimiser step. It does not wait for the device, unless it is logged."""
        rate = self.settings.learning_rate(self.step_count, self.steps)
        for group, factor in zip(self.optimiser.param_groups, self.rate_factors, strict=True):
            group["lr"] = factor * rate
        terms = (self._float16_backward if self.scaler.is_enabled() else self.replay or self.backward)(batch)
        self.scaler.unscale_(self.optimiser)  # clipping and an optimiser's hooks need the true gradients
        if self.settings.clip or self.log:
            trained = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
            norm = nn.utils.get_total_norm([each.grad for each in trained if each.grad is not None])
            if self.settings.clip:
                nn.utils.clip_grads_with_norm_(trained, self.settings.clip, norm)
            if self.log:
                self.log({"step/loss": terms["loss"], "step/lr": rate, "step/gradient_norm": norm}, self.step_count + 1)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        self.objective.after_step(self.step_count, self.steps)
        self.step_count += 1
        return terms

    @contextmanager
    def without_trace(self) -> Iterator[None]:
        """A region whose passes leave gradients, statistics and random streams as they were."""
        buffers = [buffer.clone() for buffer in self.objective.buffers()]
        self.objective.train()
        try:
            with self.engine.forked_randomness():
                yield
        finally:
            self.objective.zero_grad()
            for buffer, before in zip(self.objective.buffers(), buffers, strict=True):
                buffer.copy_(before)

    def rehearse(self, passes: int) -> float:
        """Seconds for forward and backward passes that change nothing."""
        started = self.engine.now()
        with self.without_trace():
            for batch in islice(self.endless_batches(), passes):
                self.backward(batch)
                self.optimiser.zero_grad()
        return self.engine.now() - started

    def check_memory(self) -> None:
        def trial(clouds: int) -> None:
            with self.without_trace():
                self.forward(self.batches.take(torch.arange(clouds)))

        if self.engine.device.type == "cpu":  # a GPU raises its own error
            check_batch_fits(trial, self.settings.batch_size // self.engine.ranks)

    def warm_up(self) -> dict[str, float]:
        """Loads kernels and compiles, so that neither counts as training time."""
        started = self.engine.now()
        with self.without_trace():
            self.objective.before_epoch(0)
        self.check_memory()
        self.rehearse(1)
        times = {"warmup_seconds": self.engine.now() - started, "compile_seconds": 0.0}
        fixed, on_cuda = self.objective.fixed_shapes, self.engine.device.type == "cuda"
        graphs = self.compiles and on_cuda and self.engine.ranks == 1 and not self.objective.replayable
        graphs &= fixed or self.objective.few_shapes
        passes = 1 if fixed else PASSES_TO_MEET_ALL_SIZES if on_cuda else 8
        if self.compiles:
            self.compute = Compiled(self.compute, self.engine, fixed, graphs)
            if self.replay:  # augmentation is hundreds of small kernels, which the compiler fuses
                self.prepare = Compiled(self.prepare, self.engine, eager_draws=True)
            times["compile_seconds"] = self.rehearse(1 if graphs else passes)
        if on_cuda:
            torch.cuda.reset_peak_memory_stats(self.engine.device)
        if graphs:
            times["compile_seconds"] += self.rehearse(passes + 1)
            self.recorded_mb = self.engine.peak_memory_mb()
        return times

    def seconds_per_step(self, least_steps: int, least_seconds: float = 0) -> float:
        """Times real steps, after one that builds the optimiser's state."""
        batches = self.endless_batches()
        self.objective.train()
        self.step(next(batches))
        steps, started = 0, self.engine.now()
        while steps < least_steps or time.perf_counter() - started < least_seconds:
            self.step(next(batches))
            steps += 1
        return (self.engine.now() - started) / steps

    def _add_to_totals(self, terms: Terms) -> None:
        """Adds a step's terms to the epoch's, unless its loss overflowed float16 and it was skipped."""
        values = {name: term.float().reshape(()) for name, term in terms.items()}
        if self.scaler.is_enabled():
            finite = values["loss"].isfinite()
            values = {name: value.where(finite, 0) for name, value in values.items()}
            self.epoch["skipped"] = self.epoch.get("skipped", 0) + ~finite
        for name, value in values.items():
            total = self.epoch["totals"][name] = self.epoch["totals"].get(name, 0) + value
            self.epoch["finite_steps"][name] = self.epoch["finite_steps"].get(name, 0) + total.isfinite()

    def _divergence(self, epoch: int) -> DivergedError:
        """Names the step and the terms that were the first not to be finite."""
        counts = {name: int(count) for name, count in self.epoch["finite_steps"].items()}
        first = [name for name, count in counts.items() if count == min(counts.values())]
        terms = [name for name in first if name != "loss"]
        step = epoch * self.steps_per_epoch + min(counts.values()) + 1
        # Weights that have blown up spoil every term at once, and cannot have done so before the first update.
        blew_up = step > 1 and len(first) == len(counts)
        advice = "Try a lower lr." if blew_up else "Look for a log, root or division at zero."
        return DivergedError(f"Training diverged: {', '.join(terms or first)} was not finite at step {step}. {advice}")

    def _end_epoch(self, epoch: int) -> None:
        skipped = int(self.epoch.get("skipped", 0))
        taken = self.steps_per_epoch - skipped
        # Each skipped step halves the scale, which begins at 2¹⁶.
        if skipped and (self.scaler.get_scale() < 1 or not (taken or epoch)):
            raise DivergedError(
                f"Training diverged: the loss kept overflowing float16 in epoch {epoch + 1}. "
                "Try a lower lr, or --precision float32."
            )
        for name, total in self.epoch["totals"].items():
            if not math.isfinite(mean := total.item() / taken if taken else self.curves[name][-1]):
                raise self._divergence(epoch)
            self.curves[name].append(mean)
        self.curves["seconds"].append(self.epoch["seconds"] + self.engine.now() - self.clock_started)
        self.epoch = {}

    def epochs(self, label: str, saves: Callable[[], bool] = lambda: False) -> Iterator[int]:
        """Trains, and yields each epoch's number once it is over. `curves` gains its mean terms and its seconds.

        `saves` is called before each step. It returns whether it saved the state, whose time is then not counted.
        """
        with progress(label, self.steps - self.step_count) as advance:
            for epoch in range(self.step_count // self.steps_per_epoch, self.settings.epochs):
                self.clock_started = self.engine.now()
                self.objective.train()
                if not self.epoch:
                    self.objective.before_epoch(epoch)
                    batches = self.batches.shuffled_shapes(self.settings.batch_size, self.steps_per_epoch)
                    self.epoch = {"batches": batches, "totals": {}, "finite_steps": {}, "seconds": 0.0}
                for shapes in self.epoch["batches"][self.step_count % self.steps_per_epoch :]:
                    if saves():
                        self.clock_started = self.engine.now()
                    self._add_to_totals(self.step(self.batches.take(shapes)))
                    advance()
                self._end_epoch(epoch)
                advance(0, f"epoch {epoch + 1}, loss {self.curves['loss'][-1]:.4g}")
                yield epoch
