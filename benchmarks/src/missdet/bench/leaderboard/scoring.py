"""A run's scores, intervals and draws. Submitting and verifying share this one computation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from missdet.bench.leaderboard.entry import DRAWS, MEANS, SCORES, EntryRun, pack
from missdet.bench.leaderboard.track_truth import TrackTruth
from missdet.evalkit import Draws, Scores, bootstrap


@dataclass(frozen=True)
class Measured:
    """All that does not depend on the ratio."""

    scores: Scores
    draws: Draws | None = None


def measure(detections: pl.DataFrame, ground: TrackTruth) -> Measured:
    draws = bootstrap(
        ground.truth, detections, ground.track.protocol, metrics=["AP50"], draws=DRAWS
    )
    return Measured(draws.scores, draws)


def with_scores(
    run: EntryRun, measured: Measured, classes: Sequence[str], gone: Sequence[str]
) -> EntryRun:
    scores = measured.scores
    means, intervals, packed = scores.summary(gone), {}, {}
    for name in MEANS:
        if measured.draws and (mean := means[name]) is not None:
            draws = measured.draws.means(*scores.headlines(gone)[name])
            margin = 1.96 * float(np.nanstd(draws, ddof=1))
            intervals[name] = round(max(mean - margin, 0), 3), round(min(mean + margin, 100), 3)
            packed[name] = pack(draws)
    return replace(
        run,
        status="ok",
        scores={name: _rounded(means[name]) for name in SCORES},
        intervals=intervals,
        per_class=tuple(_rounded(scores.mean("AP50", [name])) for name in classes),
        draws=packed,
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
