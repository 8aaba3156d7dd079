"""Means over seeds and gains over a base, with 95% intervals for both test images and seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from missdet.bench.leaderboard.entry import EntryRun, unpack


@dataclass(frozen=True)
class SeedMean:
    mean: float
    spread: float | None  # the sample standard deviation over seeds
    margin: float | None  # half the width of the interval


@dataclass(frozen=True)
class SeedScores:
    """One score of several seeds."""

    values: list[float]
    draws: NDArray[np.float64] | None  # their mean on each resampled test set

    @property
    def spread(self) -> float | None:
        mean, freedom = fmean(self.values), len(self.values) - 1
        squares = math.fsum((value - mean) ** 2 for value in self.values)
        return math.sqrt(squares / freedom) if freedom else None

    @property
    def seed_margin(self) -> float:
        if (spread := self.spread) is None:
            return 0
        freedom = len(self.values) - 1
        t = float(stdtrit(freedom, 0.975))  # Student's
        return t * spread / math.sqrt(freedom + 1)


def sample(runs: Sequence[EntryRun], score: str) -> SeedScores | None:
    values = [value for run in runs if (value := run.scores[score]) is not None]
    if not values:
        return None
    drawn = [unpack(run.draws[score]) for run in runs if score in run.draws]
    return SeedScores(
        values, np.add.reduce(drawn) / len(drawn) if len(drawn) == len(runs) else None
    )


def _margin(draws: NDArray[np.float64] | None, *seed_margins: float) -> float | None:
    """The margins for images and for seeds add as independent errors."""
    if draws is None or len(draws := draws[~np.isnan(draws)]) < 2:
        return None
    return math.hypot(1.96 * float(draws.std(ddof=1)), *seed_margins)


def estimate(runs: Sequence[EntryRun], score: str) -> SeedMean | None:
    if (own := sample(runs, score)) is None:
        return None
    return SeedMean(fmean(own.values), own.spread, _margin(own.draws, own.seed_margin))


def parents(runs: Sequence[EntryRun], base: Sequence[EntryRun]) -> list[EntryRun] | None:
    """For each run, the very run of the base that it grew from; None unless all have one."""
    by_training = {run.stages[-1]: run for run in base if run.stages}
    found = [next(filter(None, map(by_training.get, run.stages[:-1])), None) for run in runs]
    return [run for run in found if run] if found and all(found) else None


def gain(runs: Sequence[EntryRun], base: Sequence[EntryRun], score: str) -> SeedMean | None:
    """Test images always pair. Seeds pair only where `parents` finds them."""
    paired = parents(runs, base)
    own, other = sample(runs, score), sample(paired or base, score)
    if own is None or other is None:
        return None
    draws = None if own.draws is None or other.draws is None else own.draws - other.draws
    mean = fmean(own.values) - fmean(other.values)
    if not paired:
        return SeedMean(mean, None, _margin(draws, own.seed_margin, other.seed_margin))
    differences = SeedScores([a - b for a, b in zip(own.values, other.values, strict=False)], draws)
    return SeedMean(mean, differences.spread, _margin(draws, differences.seed_margin))
