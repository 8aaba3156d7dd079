"""The one training loop: optimiser, precision, averaging and progress."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from missdet.adapters.batching import Stream
from missdet.adapters.cuda_graphs import Replayed
from missdet.adapters.devices import Hardware, derive
from missdet.adapters.errors import DivergedError
from missdet.adapters.settings import Schedule
from missdet.adapters.training.checkpoint import Checkpoint
from missdet.adapters.training.logbook import Logbook, Page, Watcher
from missdet.adapters.training.shape_buckets import Passes

Loss = Callable[..., Mapping[str, Tensor]]
"""Takes a batch from each stream and gives named losses. Their means are summed."""

_REPORT_SECONDS = 0.25  # reading the losses makes a GPU wait, so it is not done at every step


class Progress(NamedTuple):
    step: str
    done: int
    total: int
    losses: Mapping[str, float]


@dataclass(frozen=True)
class Training:
    """What to train, and on what."""

    name: str
    schedule: Schedule
    loss: Loss
    streams: Sequence[Stream]
    model: nn.Module
    extras: nn.Module = field(default_factory=nn.Module)  # trained and stored, but not averaged
    teacher: nn.Module | None = None  # a copy of the model, which follows its moving average
    after_backward: Callable[[int], None] | None = None  # sees each step's unclipped gradients
    static: bool = False  # the loss reads no value from the device, and keeps no state in Python


class Readings(NamedTuple):
    """One step's numbers, still on the device."""

    losses: list[str]  # the last is the gradient's norm
    logged: list[str]
    values: Tensor  # of both, in that order


class Loop:
    """Trains step by step. Randomness and data follow from the seed, the name and the step."""

    def __init__(
        self,
        training: Training,
        hardware: Hardware,
        seed: int,
        iteration: Tensor,
        logbook: Logbook | None = None,
    ):
        self.training, self.hardware, self.iteration = training, hardware, iteration
        self.logbook = logbook or Logbook(Watcher(), hardware.device)
        self.seed, self.schedule = derive(seed, training.name), training.schedule
        self.trained = nn.ModuleList([training.model, training.extras]).to(hardware.device).train()
        self.parameters = [p for p in self.trained.parameters() if p.requires_grad]
        self.optimiser = _optimiser(self.trained, self.parameters, self.schedule)
        self.average = training.teacher
        if self.average is None and self.schedule.average:
            self.average = copy.deepcopy(training.model)
        self.averaged = _moving(training.model, self.average)
        seeds = [derive(self.seed, "stream", n) for n in range(len(training.streams))]
        self.passes = Passes(training.streams, seeds)
        # Batches are padded alike with and without graphs, so that the result is the same.
        replayable = (
            training.static
            and hardware.device.type == "cuda"
            and self.passes.fit_buckets(self.schedule.steps * self.schedule.accumulate)
        )
        self.backward = Replayed(self._backward, replayable and self.schedule.graphs)
        self.done = 0

    def _backward(
        self, batches: Sequence[Any], keeps_images: bool = False
    ) -> tuple[list[str], Tensor, Page]:
        """What the loss logs is among the outputs, which each replay of a graph fills anew."""
        with self.logbook.page(keeps_images) as page:
            with self.hardware.autocast():
                named = self.training.loss(*batches)
            losses = torch.stack([loss.float().mean() for loss in named.values()])
            (losses.sum() / self.schedule.accumulate).backward()
        return list(named), losses.detach(), page

    def _gradients(
        self, passes: Sequence[Sequence[Any]], keeps_images: bool
    ) -> tuple[list[str], Tensor, Page]:
        self.hardware.seed(derive(self.seed, "step", self.done))
        self.iteration.fill_(self.done)
        self.optimiser.zero_grad(set_to_none=not self.backward.enabled)  # graphs point at them
        for batches in passes[:-1]:
            self.backward(batches)
        if keeps_images:  # outside the graphs, which so neither copy nor hold any image
            return self.backward.eagerly(partial(self._backward, keeps_images=True), passes[-1])
        return self.backward(passes[-1])

    def step(self, passes: Sequence[Sequence[Any]]) -> Readings:
        """One update from each pass's batches. Gives the last pass's numbers."""
        due = self.logbook.images_are_due(self.done, self.schedule.steps)
        names, losses, page = self.backward.within_memory(lambda: self._gradients(passes, due))
        with self.logbook.page(due) as later:
            if self.training.after_backward:
                self.training.after_backward(self.done)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.schedule.clip)
        for group in self.optimiser.param_groups:
            group["lr"] = group["share"] * self.schedule.rate_at(self.done)
        self.optimiser.step()
        if self.averaged[0]:
            torch._foreach_lerp_(*self.averaged, 1 - self.schedule.average)
        self.done += 1
        self.logbook.show(self.done, page.images | later.images)
        logged = page.numbers | later.numbers
        values = torch.hstack([losses, norm, *logged.values()])
        return Readings([*names, "gradient"], list(logged), values)

    def _draw(self, step: int) -> list[list[Any]]:
        count = self.schedule.accumulate
        return [self.passes(position) for position in range(step * count, (step + 1) * count)]

    def run(
        self, report: Callable[[Progress], None], checkpoint: Checkpoint, detector: nn.Module
    ) -> None:
        """Train to the schedule's end, and leave the result, averaged if so set, in the model.

        `report` may raise to stop the training, which then saves first. If the training changes
        `detector`, the watcher may ask for its weights along the way.
        """
        if state := checkpoint.load():
            self.done = state["done"]
            for name, part in self._parts().items():
                part.load_state_dict(state[name])
        total, unread = self.schedule.steps, []
        read, saved = -math.inf, time.monotonic()
        watcher, step = self.logbook.watcher, self.training.name
        trains_detector = not set(detector.parameters()).isdisjoint(self.parameters)
        with closing(self.hardware.feed(self._draw, range(self.done, total))) as feed:
            for passes in feed:
                unread.append(self.step(passes))
                wants_weights = trains_detector and watcher.wants_weights(self.done, total)
                if (
                    time.monotonic() < read + min(_REPORT_SECONDS, checkpoint.seconds)
                    and self.done < total
                    and not wants_weights
                ):
                    continue
                (losses, logged), unread, read = self._read(unread), [], time.monotonic()
                try:
                    watcher.means(logged)
                    if wants_weights:
                        watcher.weights(step, self.done, self._result(detector))
                    report(Progress(step, self.done, total, losses))
                except BaseException:
                    checkpoint.save(self._state())
                    raise
                if read >= saved + checkpoint.seconds:
                    checkpoint.save(self._state())
                    saved = time.monotonic()
        self.optimiser.zero_grad()
        for mean, current in zip(*self.averaged, strict=True):
            current.copy_(mean)

    def _result(self, detector: nn.Module) -> dict[str, Tensor]:
        """Its state if training ended now. The model may be the whole of it, or a part."""
        means = {now.data_ptr(): mean for mean, now in zip(*self.averaged, strict=True)}
        return {name: means.get(x.data_ptr(), x) for name, x in detector.state_dict().items()}

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        average = self.average or nn.Module()
        return {"trained": self.trained, "average": average, "optimiser": self.optimiser}

    def _state(self) -> dict[str, Any]:
        """No random state and no data position: both follow from the step."""
        return {"done": self.done} | {k: part.state_dict() for k, part in self._parts().items()}

    def _read(self, unread: list[Readings]) -> tuple[dict[str, float], dict[str, float]]:
        """The means of the last steps' losses, which must be finite, and of what they logged."""
        values = iter(torch.cat([readings.values for readings in unread]).tolist())
        losses, logged = defaultdict(list), defaultdict(list)
        for step, readings in enumerate(unread, self.done - len(unread) + 1):
            for name in readings.losses:
                losses[name].append(value := next(values))
                if not math.isfinite(value):
                    raise DivergedError(
                        f"{name!r} became {value} at step {step} of {self.training.name!r}; "
                        "try a lower schedule.rate"
                    )
            for name in readings.logged:
                logged[name].append(next(values))
        rate = {"learning rate": self.schedule.rate_at(self.done - 1)}
        return _means(losses), rate | _means(logged)


def _means(series: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: sum(values) / len(values) for name, values in series.items()}


def _optimiser(
    trained: nn.Module, parameters: list[nn.Parameter], schedule: Schedule
) -> torch.optim.Optimizer:
    slow = {id(p) for name, p in trained.named_parameters() if ".backbone." in name}
    groups = [
        {"params": [p for p in parameters if id(p) in slow], "share": schedule.backbone_rate},
        {"params": [p for p in parameters if id(p) not in slow], "share": 1.0},
    ]
    shared: dict[str, Any] = {"weight_decay": schedule.weight_decay, "fused": True}
    if schedule.optimiser in ("adam", "adamw"):
        kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
        return kind(groups, betas=(schedule.momentum, 0.999), **shared)
    nesterov = schedule.optimiser == "nesterov"
    return torch.optim.SGD(groups, momentum=schedule.momentum, nesterov=nesterov, **shared)


def _moving(model: nn.Module, average: nn.Module | None) -> tuple[list[Tensor], list[Tensor]]:
    """The average's and the model's tensors that training changes, in pairs."""
    if average is None:
        return [], []
    names = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    names += [name for name, _ in model.named_buffers() if ".running_" in name]
    means, currents = average.state_dict(), model.state_dict()
    return [means[name] for name in names], [currents[name] for name in names]
