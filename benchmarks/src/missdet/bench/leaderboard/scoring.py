"""A run's scores and draws. Submitting and verifying share this one computation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from missdet.bench.leaderboard.entry import DRAWS, MEANS, SCORES, EntryRun, pack
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.evalkit import Draws, Scores, bootstrap


@dataclass(frozen=True)
class Measured:
    """All that does not depend on the ratio."""

    scores: Scores
    draws: Draws | None = None


def measure(detections: pl.DataFrame, reference: TrackReference) -> Measured:
    draws = bootstrap(
        reference.truth, detections, reference.track.protocol, metrics=["AP50"], draws=DRAWS
    )
    return Measured(draws.scores, draws)


def with_scores(
    run: EntryRun, measured: Measured, classes: Sequence[str], gone: Sequence[str]
) -> EntryRun:
    scores = measured.scores
    means, groups = scores.summary(gone), scores.headlines(gone)
    packed = {
        name: pack(measured.draws.means(*groups[name]))
        for name in MEANS
        if measured.draws and means[name] is not None
    }
    return replace(
        run,
        status="ok",
        scores={name: means[name] for name in SCORES},  # rounding twice can change a shown digit
        per_class=tuple(_rounded(scores.mean("AP50", [name])) for name in classes),
        draws=packed,
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
