"""Each cell's AP50 on resampled test sets, from which its intervals follow.

The draws are cached in the output folder, so only the first table of a stage needs the data.
"""

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from missdet.adapters.atomic_files import replacing
from missdet.bench.data.file_index import FileIndex
from missdet.bench.hashing import digest
from missdet.bench.leaderboard.entry import DRAWS
from missdet.bench.leaderboard.scoring import Measured, measure
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import stored_detections
from missdet.bench.tracks.track import load_track
from missdet.evalkit import Draws, Scores
from missdet.splits import InputError

log = logging.getLogger(__name__)


class Measurer:
    """For the cells of one output folder. `data` is the folder of data sets."""

    def __init__(self, out: Path, data: Path | None) -> None:
        self.out, self.data = Output(out), data
        self._measured: dict[tuple[str, tuple[str, ...]], Measured] = {}
        self._track, self._unchanged = cache(self._load), cache(self._check)

    def reference(self, cell: CellRecord) -> TrackReference | None:
        """The set that the cell was scored on, unless it is absent or has changed."""
        return self._unchanged(cell.track_argument, cell.on, cell.truth, cell.protocol)

    def measured(self, cell: CellRecord) -> Measured:
        """A scored cell's recorded scores, with draws if they are cached or can be taken."""
        if (key := (cell.detections, cell.checksums)) not in self._measured:
            scores = Scores(cell.protocol, cell.per_class)
            draws = self._cached(cell, scores) or self._drawn(cell)
            self._measured[key] = Measured(scores, draws)
        return self._measured[key]

    def _load(self, track: str, on: str) -> TrackReference | None:
        try:
            return TrackReference(load_track(track), self.data, on, FileIndex(self.out.file_index))
        except InputError as error:
            log.warning("No intervals or class counts: %s", error)
            return None

    def _check(self, track: str, on: str, truth: str, protocol: str) -> TrackReference | None:
        found = self._track(track, on)
        if found and (found.test.fingerprint, found.track.protocol) != (truth, protocol):
            log.warning("No intervals or class counts: the %s set of %s has changed.", on, track)
            return None
        return found

    def _file(self, cell: CellRecord) -> Path:
        name = digest(cell.detections, cell.checksums, cell.truth, cell.per_class, DRAWS)
        return self.out.root / "draws" / f"{name}.npz"

    def _cached(self, cell: CellRecord, scores: Scores) -> Draws | None:
        try:
            with self._file(cell).open("rb") as file, np.load(file) as stored:
                boxes = dict(zip(cell.per_class, stored["boxes"].tolist(), strict=True))
                return Draws(scores, {"AP50": stored["AP50"]}, str(stored["resamples"]), boxes)
        except (OSError, EOFError, ValueError, KeyError, BadZipFile):
            return None

    def _drawn(self, cell: CellRecord) -> Draws | None:
        if not (reference := self.reference(cell)):
            return None
        try:
            draws = measure(stored_detections(self.out, cell), reference).draws
        except InputError as error:
            log.warning("No interval for %s: %s", cell.method, error)
            return None
        assert draws
        boxes = [draws.boxes[name] for name in draws.classes]
        with (
            suppress(OSError),  # the folder may be another user's
            replacing(self._file(cell), durable=False) as partial,
            partial.open("wb") as file,
        ):
            np.savez(file, AP50=draws.per_class["AP50"], boxes=boxes, resamples=draws.resamples)
        return draws
