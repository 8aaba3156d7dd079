"""The leaderboard's page for a user's own output folder."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from missdet.bench.files import whole_parquet
from missdet.bench.leaderboard.entry import Entry, SetFacts, SplitFacts
from missdet.bench.leaderboard.render.boards import arrange
from missdet.bench.leaderboard.render.page import write_page
from missdet.bench.leaderboard.scoring import Measured, measure, with_scores
from missdet.bench.leaderboard.series import Series, read_series
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.tracks.track import load_track
from missdet.evalkit import Scores
from missdet.splits import InputError

log = logging.getLogger(__name__)


def runs_page(out: Path, folder: Path, data: Path | None, figures: Mapping[str, Path]) -> Path:
    """Write `folder/index.html` for every cell in `out`, with `figures` under their captions.

    Dev runs get boards of their own, and failed cells are marked. The scores are those of
    results.csv. Without a track's data, its intervals and class counts are left out.
    """

    @cache
    def reference(argument: str, on: str, fingerprint: str) -> TrackReference | None:
        try:
            found = TrackReference(load_track(argument), data, on)
        except InputError as error:
            log.warning("No intervals or class counts: %s", error)
            return None
        if found.test.fingerprint != fingerprint:
            log.warning("No intervals or class counts: the %s set of %s has changed.", on, argument)
            return None
        return found

    every = read_series(out)
    scored: dict[str, set[str]] = defaultdict(set)  # the classes that have an AP, by test set
    for cell in (cell for series in every for cell in series.cells):
        scored[cell.truth].update(cell.per_class)
    entries = []
    for series in every:
        cell = series.first
        found = reference(cell.track_argument, cell.on, cell.truth)
        classes = found.classes if found else tuple(sorted(scored[cell.truth]))
        entries.append(_entry(series, classes, found))
    return write_page(folder, arrange(entries), own=True, figures=figures)


def _entry(series: Series, classes: tuple[str, ...], reference: TrackReference | None) -> Entry:
    runs, splits = [], {}
    resampled = cache(lambda file, on: measure(pl.read_parquet(file.read_bytes()), on))
    for cell in series.cells:
        run, file = series.run(cell), series.out.root / cell.detections
        ratio, gone = run.missing, cell.missing_classes
        bare = SplitFacts(missing=ratio, missing_classes=gone, sets={})
        splits[ratio] = reference.split(ratio) if reference else bare
        if run.status == "ok":
            recorded = Measured(Scores(cell.protocol, cell.per_class))
            measured = resampled(file, reference) if reference and whole_parquet(file) else recorded
            run = with_scores(run, measured, classes, gone)
        elif cell.cause:
            run = replace(run, cause=cell.cause)
        runs.append(run)
    unknown = SetFacts(fingerprint=series.first.truth, images=0, boxes=())
    return series.entry(runs, classes, reference.test if reference else unknown, splits.values())
