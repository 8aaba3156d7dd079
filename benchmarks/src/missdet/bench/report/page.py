"""The leaderboard's page for a user's own output folder."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from missdet.bench.leaderboard.entry import Entry, SetFacts, SplitFacts
from missdet.bench.leaderboard.render.boards import arrange
from missdet.bench.leaderboard.render.page import write_page
from missdet.bench.leaderboard.scoring import Measured, measure, with_scores
from missdet.bench.leaderboard.series import Series, read_series
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import stored_detections
from missdet.bench.tracks.track import load_track
from missdet.evalkit import Scores
from missdet.splits import InputError

log = logging.getLogger(__name__)


def runs_page(out: Path, folder: Path, data: Path | None, figures: Mapping[str, Path]) -> Path:
    """Write `folder/index.html` for every cell in `out`, with `figures` under their captions.

    Each experiment gets a board of its own, and cells that failed or are out of date are marked.
    The scores are those of results.csv.
    Without a track's data, its intervals and class counts are left out.
    """

    @cache
    def load(argument: str, on: str) -> TrackReference | None:
        try:
            return TrackReference(load_track(argument), data, on)
        except InputError as error:
            log.warning("No intervals or class counts: %s", error)
            return None

    @cache
    def reference(argument: str, on: str, fingerprint: str, protocol: str) -> TrackReference | None:
        found = load(argument, on)
        if found and (found.test.fingerprint, found.track.protocol) != (fingerprint, protocol):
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
        found = reference(cell.track_argument, cell.on, cell.truth, cell.protocol)
        classes = found.classes if found else tuple(sorted(scored[cell.truth]))
        entries.append(_entry(series, classes, found))
    return write_page(folder, arrange(entries), own=True, figures=figures)


def _entry(series: Series, classes: tuple[str, ...], reference: TrackReference | None) -> Entry:
    runs, splits = [], {}
    measured: dict[str, Measured] = {}  # by the detections' file
    for cell in series.cells:
        run = series.run(cell)
        ratio, gone = run.missing, cell.missing_classes
        bare = SplitFacts(missing=ratio, missing_classes=gone, sets={})
        splits[ratio] = reference.split(ratio) if reference else bare
        if run.status == "ok":
            if cell.detections not in measured:
                measured[cell.detections] = _measure(series.out, cell, reference)
            run = with_scores(run, measured[cell.detections], classes, gone)
        elif cell.cause:
            run = replace(run, cause=cell.cause)
        runs.append(run)
    unknown = SetFacts(fingerprint=series.first.truth, images=0, boxes=())
    entry = series.entry(runs, classes, reference.test if reference else unknown, splits.values())
    mark = f"out of date: {series.out_of_date}" if series.out_of_date else ""
    return replace(
        entry,
        changes="; ".join(filter(None, [entry.changes, mark])),
        boxes_to_find=reference.boxes_to_find if reference else (),
        experiment=series.first.experiment,
    )


def _measure(out: Output, cell: CellRecord, reference: TrackReference | None) -> Measured:
    """With draws if its detections and the truth are at hand, and else as it was recorded."""
    if reference:
        try:
            return measure(stored_detections(out, cell), reference)
        except InputError as error:
            log.warning("No interval for %s: %s", cell.method, error)
    return Measured(Scores(cell.protocol, cell.per_class))
