"""Estimating what adapting gains on classes that the target lacks, without a label of them.

A fold treats some kept classes as missing too. That frees the target images that show them, and
the detectors from before and after adapting are scored on those.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats

from missdet.evalkit import Estimate, score
from missdet.evalkit.counts import boxes_to_find
from missdet.evalkit.overlaps import Floats
from missdet.splits import Dataset
from missdet.splits.ratios import alphabetical

MOST_FOLDS = 2
FEWEST_BOXES = 8  # of a class to rehearse
_MOST_FREED = 0.5  # of the target's images, in one fold
_MOST_FREED_IF_NEEDED = 0.8  # for the folds to have two classes
_MOST_CLASSES = 0.25  # of the kept ones, in one fold
_FEWEST_FOR_A_LINE = 5  # rehearsed classes
_ONE_IN = 5  # of the other images is held out too, to count false positives on


@dataclass(frozen=True)
class Fold:
    classes: tuple[str, ...]
    freed: frozenset[str]  # the ids of the target images that show them
    sampled: frozenset[str]  # of the other images that are held out
    training: frozenset[str]

    @property
    def held_out(self) -> frozenset[str]:
        return self.freed | self.sampled


@dataclass(frozen=True)
class Rehearsed:
    """AP50 in percent. The estimates are for the mean over the classes that are really missing."""

    method: str
    before: Estimate
    after: Estimate
    gain: Estimate
    per_class: dict[str, tuple[float, float]]  # each rehearsed class's AP50 before and after


def _with_enough_boxes(target: Dataset, learnt: Collection[str], protocol: str) -> list[str]:
    boxes = boxes_to_find(target, protocol)
    return [name for name in boxes if boxes[name] >= FEWEST_BOXES and name in learnt]


def choose_folds(
    source: Dataset, target: Dataset, protocol: str, count: int, seed: int
) -> list[Fold]:
    """Up to `count`, which share no class. None unless they have two classes between them."""
    showing = {label: set(ids) for label, ids in target.boxes.group_by("label").agg("image").rows()}
    random, everything = np.random.default_rng(seed), set(target.images["id"])
    waiting = _with_enough_boxes(target, set(source.boxes["label"]), protocol)
    waiting = [waiting[at] for at in random.permutation(len(waiting))]
    fewest = math.ceil(2 / count)
    most = max(fewest, round(_MOST_CLASSES * len(showing)))
    folds = []
    for _ in range(count):
        chosen, freed = list[str](), set[str]()
        for name in waiting:
            grown = freed | showing[name]
            room = (_MOST_FREED_IF_NEEDED if len(chosen) < fewest else _MOST_FREED) * len(target)
            labels_stay = any(ids - grown for ids in showing.values())
            if len(chosen) < most and len(grown) <= room and labels_stay:
                chosen, freed = [*chosen, name], grown
        waiting = [name for name in waiting if name not in chosen]
        others = random.permutation(sorted(everything - freed)).tolist()
        sampled = frozenset(others[::_ONE_IN])
        training = frozenset(others) - sampled
        if chosen and any(ids & training for ids in showing.values()):
            folds.append(Fold(tuple(alphabetical(chosen)), frozenset(freed), sampled, training))
    return folds if sum(len(fold.classes) for fold in folds) >= 2 else []


def fold_scores(
    fold: Fold, target: Dataset, found: pl.DataFrame, protocol: str
) -> dict[str, float]:
    """Each of the fold's classes' AP50, as it would be on the whole target.

    A detection on a sampled image is a false positive, and stands for those on the images that
    trained.
    """
    own = found.filter(pl.col("label").is_in(fold.classes))
    freed, sampled = (own.filter(pl.col("image").is_in(ids)) for ids in (fold.freed, fold.sampled))
    scores = score(target.subset(fold.held_out), pl.concat([freed, *[sampled] * _ONE_IN]), protocol)
    return {name: scores.per_class[name]["AP50"] for name in fold.classes}


def kept_scores(
    target: Dataset, found: pl.DataFrame, protocol: str, learnt: Collection[str]
) -> dict[str, float]:
    """The AP50 before adapting, of every class that could be rehearsed."""
    per_class = score(target, found, protocol).per_class
    return {name: per_class[name]["AP50"] for name in _with_enough_boxes(target, learnt, protocol)}


def estimate(
    method: str, before: dict[str, float], after: dict[str, float], missing: int
) -> Rehearsed:
    """For the mean over `missing` other classes. `before` has more classes than were rehearsed."""
    per_class = {name: (before[name], after[name]) for name in alphabetical(after)}
    start, end = np.array(list(per_class.values())).T
    known = np.array(list(before.values()))
    return Rehearsed(
        method,
        predicted(known, known, known, missing, 0),
        predicted(end, start, known, missing, 0),
        predicted(end - start, start, known, missing, -100),
        per_class,
    )


def predicted(values: Floats, start: Floats, known: Floats, count: int, least: float) -> Estimate:
    """The 95% prediction interval for the mean of `values` over `count` further classes.

    A class gains more the lower its `start`, and the rehearsed ones may happen to start low or
    high. So the values are regressed on their starts, and the line is read at the mean of all
    `known` starts. The spread of classes also holds the luck of their images.
    """
    centred, shift = start - start.mean(), known.mean() - start.mean()
    spread = centred @ centred
    fitted = len(values) >= _FEWEST_FOR_A_LINE and spread > 0
    slope = centred @ values / spread if fitted else 0
    residuals, freedom = values - values.mean() - slope * centred, len(values) - 1 - fitted
    from_line = 1 / len(values) + 1 / count + (shift**2 / spread if fitted else 0)
    from_starts = slope**2 * known.var(ddof=1) * (1 / len(known) + 1 / count)
    margin = math.hypot(
        stats.t.ppf(0.975, freedom) * math.sqrt(from_line * (residuals @ residuals) / freedom),
        stats.t.ppf(0.975, len(known) - 1) * math.sqrt(from_starts),
    )
    mean = float(values.mean() + slope * shift)
    low, value, high = (min(max(end, least), 100) for end in (mean - margin, mean, mean + margin))
    return Estimate(value, low, high)
