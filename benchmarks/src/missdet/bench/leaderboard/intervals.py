"""Means over seeds and gains over a base, with 95% intervals for both test images and seeds."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from missdet.bench.leaderboard.entry import EntryRun, pack, unpack
from missdet.evalkit.intervals import interval, standard_deviation


@dataclass(frozen=True)
class SeedMean:
    mean: float
    spread: float | None  # the sample standard deviation over seeds
    low: float | None = None  # the interval's ends
    high: float | None = None

    @property
    def margin(self) -> float | None:
        """How far the interval reaches on its longer side."""
        if self.low is None or self.high is None:
            return None
        return max(self.mean - self.low, self.high - self.mean)


@dataclass(frozen=True)
class SeedScores:
    """One score of several seeds."""

    values: list[float]
    draws: NDArray[np.float64] | None  # their mean on each resampled test set

    @property
    def spread(self) -> float | None:
        return standard_deviation(self.values) if len(self.values) > 1 else None

    @property
    def seed_margin(self) -> float:
        """Student's t times the standard error."""
        if (spread := self.spread) is None:
            return 0
        from scipy.special import stdtrit  # slow to load, and one seed does without

        return float(stdtrit(len(self.values) - 1, 0.975)) * spread / math.sqrt(len(self.values))


def seed_scores(runs: Sequence[EntryRun], score: str) -> SeedScores | None:
    values = [value for run in runs if (value := run.scores[score]) is not None]
    if not values:
        return None
    drawn = [unpack(run.draws[score]) for run in runs if score in run.draws]
    whole = len(drawn) == len(runs)
    return SeedScores(values, np.add.reduce(drawn) / len(drawn) if whole else None)


def _ends(
    mean: float,
    draws: NDArray[np.float64] | None,
    boxes: Sequence[int],
    margins: Sequence[float],
    difference: bool = False,
) -> tuple[float, ...]:
    if draws is None or not boxes or len(draws := draws[~np.isnan(draws)]) < 2:
        return ()
    return interval(mean, draws, boxes, difference=difference, other_margins=margins)[1:]


def estimate(runs: Sequence[EntryRun], score: str, boxes: Sequence[int]) -> SeedMean | None:
    """`boxes` has the number to find for each class in the score."""
    if (own := seed_scores(runs, score)) is None:
        return None
    mean = fmean(own.values)
    return SeedMean(mean, own.spread, *_ends(mean, own.draws, boxes, [own.seed_margin]))


def over_ratios(runs: Sequence[EntryRun], ratios: Collection[int]) -> list[EntryRun]:
    """For each seed that has a scored run at every one of `ratios`, those runs' mean.

    A seed's ratios share a source model and the test images, so they are one sample, not several.
    """
    by_seed = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.missing):
        if run.missing in ratios:
            by_seed[run.seed].append(run)
    whole = [own for own in by_seed.values() if len(own) == len(ratios)]
    return [_mean_run(own) if len(own) > 1 else own[0] for own in whole]


def _mean_run(runs: Sequence[EntryRun]) -> EntryRun:
    def mean(values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) if len(known) == len(values) else None

    return replace(
        runs[0],
        seconds=mean([run.seconds for run in runs]),
        # So it grew from a base's mean only if every one of the runs grew from that one's.
        stages=tuple(map(" ".join, zip(*(run.stages for run in runs), strict=False))),
        scores={name: mean([run.scores[name] for run in runs]) for name in runs[0].scores},
        per_class=tuple(map(mean, zip(*(run.per_class for run in runs), strict=True))),
        draws={
            name: pack(np.mean([unpack(run.draws[name]) for run in runs], axis=0))
            for name in runs[0].draws
            if all(name in run.draws for run in runs)
        },
    )


def with_parents(
    runs: Sequence[EntryRun], base: Sequence[EntryRun]
) -> tuple[list[EntryRun], list[EntryRun]]:
    """The runs that grew from a run of the base, and for each, that very run."""
    by_training = {run.stages[-1]: run for run in base if run.stages}
    pairs = [(run, by_training[t]) for run in runs for t in run.stages[:-1] if t in by_training]
    return [run for run, _ in pairs], [parent for _, parent in pairs]


def gain(
    runs: Sequence[EntryRun],
    base: Sequence[EntryRun],
    score: str,
    boxes: Sequence[int],
    paired: bool,
) -> SeedMean | None:
    """Test images always pair; with `paired`, so do the runs, in order.

    One seed says nothing of the spread over seeds, so its gain has no interval.
    """
    own, other = seed_scores(runs, score), seed_scores(base, score)
    if own is None or other is None:
        return None
    mean = fmean(own.values) - fmean(other.values)
    if min(len(own.values), len(other.values)) < 2:
        return SeedMean(mean, None)
    draws = None if own.draws is None or other.draws is None else own.draws - other.draws
    spread, margins = None, [own.seed_margin, other.seed_margin]
    if paired:
        changes = SeedScores([a - b for a, b in zip(own.values, other.values, strict=False)], draws)
        spread, margins = changes.spread, [changes.seed_margin]
    return SeedMean(mean, spread, *_ends(mean, draws, boxes, margins, difference=True))


def mean_ends(found: Sequence[SeedMean | None]) -> SeedMean | None:
    """A mean over ratios, whose interval was taken with each ratio's boxes.

    The ratios share their test boxes, so the allowance for few of them does not shrink in the mean.
    """
    lows = [each.low for each in found if each and each.low is not None]
    highs = [each.high for each in found if each and each.high is not None]
    if found[0] is None or len(lows) < 2:
        return found[0]
    return replace(found[0], low=fmean(lows), high=fmean(highs))
