"""The bootstrap over images. Detections are matched once; a resample only weighs the outcomes."""

import hashlib
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from missdet.evalkit.intervals import Draws
from missdet.evalkit.matching import FALSE, IGNORED, TRUE, Ranking, match
from missdet.evalkit.overlaps import Floats
from missdet.evalkit.precision import average_precision
from missdet.evalkit.protocols import METRICS, Protocol, levels_of, rules_of
from missdet.evalkit.scores import Scores
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError

MOST_DRAWS = 100_000
_BLOCK = 500_000  # weights held at once: memory does not grow with the draws, and the cache serves


def bootstrap(
    truth: Dataset,
    detections: pl.DataFrame,
    protocol: str = "voc07",
    *,
    metrics: Iterable[str] = tuple(METRICS),
    draws: int = 1000,
    seed: int = 0,
) -> Draws:
    """Score `detections`, and again on `draws` resamples of the images, taken with replacement.

    The resamples follow from `truth`'s images and `seed` alone, so any two calls with the same
    ones are paired draw for draw. `metrics=["AP50"]` is several times as fast as all three.
    """
    if not 1 <= draws <= MOST_DRAWS or seed < 0:
        raise InputError(
            f"Cannot take {draws} draws with seed {seed}. "
            f"Give 1 to {MOST_DRAWS:,} draws and a seed of 0 or more."
        )
    rules, levels = rules_of(protocol), {metric: levels_of(metric) for metric in metrics}
    needed = sorted({level for own in levels.values() for level in own})
    matched = match(truth, detections, rules)
    rankings = {name: own for name, own in matched.items() if len(own.positives)}

    rng, count = np.random.default_rng(seed), len(truth)
    step = max(1, _BLOCK // max(1, count, *(len(own.rows) for own in rankings.values())))
    per_class = {metric: np.empty((draws, len(rankings))) for metric in levels}
    for start in range(0, draws if rankings else 0, step):
        picks = (rng.integers(count, size=count) for _ in range(min(step, draws - start)))
        weights = np.array([np.bincount(pick, minlength=count) for pick in picks], np.int32)
        for column, ranking in enumerate(rankings.values()):
            ap = _weighted_ap(ranking, weights, needed, rules)
            for metric, own in levels.items():
                per_class[metric][start : start + step, column] = np.mean([ap[i] for i in own], 0)
    identity = repr((truth.images["id"].to_list(), draws, seed)).encode()
    boxes = {name: len(ranking.positives) for name, ranking in rankings.items()}
    resamples = hashlib.sha256(identity).hexdigest()
    return Draws(Scores.of(rankings, protocol), per_class, resamples, boxes)


def compare(
    truth: Dataset,
    baseline: pl.DataFrame,
    candidate: pl.DataFrame,
    protocol: str = "voc07",
    *,
    metrics: Iterable[str] = tuple(METRICS),
    draws: int = 1000,
    seed: int = 0,
) -> Draws:
    """`candidate` minus `baseline` in points of AP, both scored on the same resamples.

    A gain whose interval holds 0 may be no more than the luck of the test images.
    """
    metrics = tuple(metrics)
    before, after = (
        bootstrap(truth, detections, protocol, metrics=metrics, draws=draws, seed=seed)
        for detections in (baseline, candidate)
    )
    return after - before


def _weighted_ap(
    ranking: Ranking, weights: NDArray[np.int32], levels: list[int], rules: Protocol
) -> dict[int, Floats]:
    """AP [draws] at each level, with every image repeated as often as `weights` [draws, images]."""
    positives = weights.take(ranking.positives, axis=1).sum(axis=1, keepdims=True)
    absent = np.where(positives[:, 0], 0, np.nan)
    # Most detections are false at every threshold; of those, only the running total matters.
    hits = np.flatnonzero((ranking.outcomes != FALSE).any(axis=0))
    if not len(hits):
        return dict.fromkeys(levels, absent)
    each = weights.take(ranking.images[ranking.rows[: hits[-1] + 1]], axis=1)
    totals = np.add.reduceat(each, np.append(0, hits[:-1] + 1), 1, np.int32).cumsum(axis=1)
    each = each.take(hits, axis=1)
    ap = {}
    for level in levels:
        outcomes = ranking.outcomes[level, hits]
        true, ignored = np.flatnonzero(outcomes == TRUE), np.flatnonzero(outcomes == IGNORED)
        counted = totals.take(true, axis=1)
        if len(ignored):
            last = np.searchsorted(ignored, true) - 1  # -1 where none has been ignored yet
            skipped = each.take(ignored, axis=1).cumsum(axis=1).take(last[last >= 0], axis=1)
            counted[:, (last < 0).sum() :] -= skipped
        found = each.take(true, axis=1).cumsum(axis=1)
        ap[level] = average_precision(found, counted, positives, rules) + absent
    return ap
