"""Intervals for mean AP and for differences in it, from the draws of a bootstrap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from missdet.evalkit.overlaps import Floats
from missdet.evalkit.scores import Scores
from missdet.splits.errors import InputError, some

_NORMAL = 1.96  # standard deviations to each side
_UNSEEN_BOXES = 1.25  # a standard deviation, chosen for its coverage: see `speed intervals`


class Estimate(NamedTuple):
    """A figure on the whole test set, and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:z.1f} [{self.low:z.1f}, {self.high:z.1f}]"


def interval(
    value: float,
    draws: Floats,
    boxes: Sequence[int],
    *,
    difference: bool = False,
    other_margins: Iterable[float] = (),
) -> Estimate:
    """The 95% interval of a mean AP, or of a `difference` of two, from its finite `draws`.

    `boxes` has the number to find for each class in the mean. `other_margins` are half-widths for
    independent errors, such as that of training seeds.
    """
    # AP reads high on few boxes, and a resample reads higher again by about as much. That measure
    # of the bias is noisy itself, so the interval reaches from the value with and without it.
    mean = float(draws.sum()) / len(draws)
    unbiased, deviations = 2 * value - mean, draws - mean
    # No resample shows a kind of hit or miss that these boxes lack: the same outcome on all 8 buses
    # has no spread at all. So the mean may also be off by about one box of a typical class.
    one_box = math.hypot(*[100 / count for count in boxes]) / len(boxes) ** 1.5
    spread = math.sqrt(deviations @ deviations / (len(draws) - 1)) if len(draws) > 1 else 100
    margin = math.hypot(_NORMAL * spread, _NORMAL * _UNSEEN_BOXES * one_box, *other_margins)
    low, high = min(value, unbiased) - margin, max(value, unbiased) + margin
    return Estimate(value, max(low, -100 if difference else 0), min(high, 100))


@dataclass(frozen=True, eq=False)
class Draws:
    """The `scores` on a test set, and each class's AP on resamples of its images.

    `per_class[metric]` is [draws, classes] in percent, with columns in the order of `classes`. It
    is NaN where a resample has no box of the class. `resamples` identifies the images drawn.

    `b - a` is the paired difference, and `Draws.average(runs)` the mean over training seeds. Both
    are `Draws` again:

        gain = Draws.average(adapted) - Draws.average(baseline)
        value, low, high = gain.estimate("AP50", ["train", "tvmonitor"])
    """

    scores: Scores
    per_class: dict[str, Floats]
    resamples: str
    boxes: dict[str, int]  # to find, for each class
    difference: bool = False

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that have a box to find."""
        return tuple(self.scores.per_class)

    def means(self, metric: str = "AP50", classes: Iterable[str] | None = None) -> Floats:
        """Each draw's mean [draws] over those of `classes` that it has; NaN if it has none."""
        if metric not in self.per_class:
            raise InputError(f"{metric!r} was not drawn. Choose from {some(self.per_class)}.")
        wanted = set(self.classes if classes is None else classes)
        values = self.per_class[metric][:, [name in wanted for name in self.classes]]
        with np.errstate(invalid="ignore"):
            return np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)

    def estimate(
        self, metric: str = "AP50", classes: Iterable[str] | None = None
    ) -> Estimate | None:
        """`Scores.mean` with its 95% `interval`."""
        classes = self.classes if classes is None else tuple(classes)
        means, value = self.means(metric, classes), self.scores.mean(metric, classes)
        if value is None:
            return None
        if not len(means := means[np.isfinite(means)]):
            raise InputError(f"No resample has a box of {some(classes)}. Take more draws.")
        boxes = [count for name, count in self.boxes.items() if name in classes]
        return interval(value, means, boxes, difference=self.difference)

    def summary(self, missing: Iterable[str] = ()) -> dict[str, Estimate | None]:
        """`Scores.summary` with intervals, for the metrics that were drawn."""
        return {
            key: self.estimate(metric, classes)
            for key, (metric, classes) in self.scores.headlines(missing).items()
            if metric in self.per_class
        }

    def __sub__(self, other: "Draws") -> "Draws":
        return _weighted([self, other], [1, -1])

    @staticmethod
    def average(runs: Iterable["Draws"]) -> "Draws":
        """The mean of several runs. Its intervals cover the choice of images, not that of seeds."""
        runs = list(runs)
        return _weighted(runs, [1 / len(runs) for _ in runs])


def _weighted(runs: Sequence[Draws], weights: Sequence[float]) -> Draws:
    if (
        len({(run.resamples, run.scores.protocol, run.classes, *run.per_class) for run in runs})
        != 1
    ):
        raise InputError(
            "These draws are not paired. Give `bootstrap` the same truth, protocol, metrics, "
            "draws and seed for each run."
        )
    first, terms = runs[0], list(zip(weights, runs, strict=True))
    whole = {
        name: {key: sum(w * run.scores.per_class[name][key] for w, run in terms) for key in row}
        for name, row in first.scores.per_class.items()
    }
    drawn = {
        key: np.sum([w * run.per_class[key] for w, run in terms], axis=0) for key in first.per_class
    }
    difference = min(weights) < 0 or any(run.difference for run in runs)
    scores = Scores(first.scores.protocol, whole)
    return Draws(scores, drawn, first.resamples, first.boxes, difference)


def standard_deviation(values: Sequence[float]) -> float:
    """The sample's. `statistics.stdev` works in fractions, and takes many times as long."""
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))
