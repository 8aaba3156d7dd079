"""The settings that all methods share. This module does not import torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How the training loop optimises."""

    steps: int = 4000
    batch: int = 4  # images from each stream in one pass
    accumulate: int = 1  # passes in one step
    optimiser: Literal["sgd", "nesterov", "adam", "adamw"] = "sgd"
    rate: float = 2.5e-4
    backbone_rate: float = 0.1  # as a share of `rate`
    momentum: float = 0.9
    weight_decay: float = 1e-4
    warmup: int = 0  # steps
    decay: Literal["step", "cosine", "exponential", "inverse"] = "step"
    milestones: tuple[float, ...] = ()  # shares of `steps` at which "step" multiplies by `gamma`
    gamma: float = 0.1  # also what "exponential" reaches at the end, and the pace of "inverse"
    clip: float = 10.0  # the largest gradient norm
    average: float = 0.0  # above 0, the result is the weights' moving average with this decay
    # Replay steps as CUDA graphs: faster, for up to twice the memory. The result is the same, so
    # it is in no stage's or step's hash.
    graphs: bool = field(default=True, repr=False, metadata={"hashed": False})

    def __post_init__(self) -> None:
        if min(self.batch, self.accumulate) < 1 or min(self.steps, self.warmup) < 0:
            raise ValueError("batch and accumulate must be at least 1, steps and warmup at least 0")
        if not (0 <= self.average < 1 and 0 <= self.momentum < 1):
            raise ValueError("average and momentum must be from 0 to below 1")
        if min(self.rate, self.backbone_rate, self.weight_decay, self.gamma) < 0 or self.clip <= 0:
            raise ValueError("rates and decays must not be negative, and clip must be above 0")

    def rate_at(self, step: int) -> float:
        done = step / self.steps
        if self.decay == "cosine":
            factor = (1 + math.cos(math.pi * done)) / 2
        elif self.decay == "exponential":
            factor = self.gamma**done
        elif self.decay == "inverse":
            factor = (1 + self.gamma * step) ** -0.75
        else:
            factor = self.gamma ** sum(done >= milestone for milestone in self.milestones)
        return self.rate * factor * min(1, (step + 1) / (self.warmup + 1))


@dataclass(frozen=True, kw_only=True)
class Augment:
    """A track's views of an image. The weak one resizes and flips; the strong one adds the rest."""

    flip: bool = True
    jitter: float = 0.4  # of brightness, contrast and saturation
    hue: float = 0.1  # in turns
    grey: float = 0.2  # a probability
    blur: float = 2.0  # the largest σ in pixels
    erase: float = 0.2  # the largest erased patch, as a share of the image

    def __post_init__(self) -> None:
        shares = (self.jitter, self.hue, self.grey, self.erase)
        if min(*shares, self.blur) < 0 or max(shares) > 1:
            raise ValueError("jitter, hue, grey and erase go from 0 to 1, and blur from 0")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every method's settings extend these, so a track's schedule reaches any method."""

    schedule: Schedule = Schedule()

    def check_classes(self, classes: Sequence[str]) -> None:
        """Raise ValueError if a setting does not fit these classes. It runs before any training."""
