"""A track's test set and splits, on which entries are scored and against which they are checked."""

from functools import cache
from pathlib import Path

from missdet.bench.data.sets import load_parts
from missdet.bench.leaderboard.entry import SetFacts, SplitFacts
from missdet.bench.tracks.track import Track
from missdet.splits import Dataset, InputError, missing_classes, split
from missdet.splits.relabelling import box_counts


class TrackReference:
    """Reads annotations only, and writes nothing."""

    def __init__(self, track: Track, data: Path | None, on: str = "test") -> None:
        if on not in track.parts:
            raise InputError(f"The track {track.name} has no {on} set.")
        self.track = track
        self.parts = load_parts(track, data, Path("generated"))
        self.truth = self.parts[on].dataset
        self.classes = self.truth.classes
        self.test = self._facts(self.truth)
        self.split = cache(self._split)

    def _split(self, ratio: int) -> SplitFacts:
        gone = missing_classes(self.classes, ratio)
        sets = split(self.parts["source"].dataset, self.parts["target"].dataset, gone)
        s1, s2, t1, t2 = map(self._facts, (sets.s1, sets.s2, sets.t1, sets.t2))
        return SplitFacts(
            missing=ratio, missing_classes=gone, sets={"S1": s1, "S2": s2, "T1": t1, "T2": t2}
        )

    def _facts(self, dataset: Dataset) -> SetFacts:
        counts = box_counts(dataset)
        boxes = tuple(counts[name] for name in self.classes)
        return SetFacts(fingerprint=dataset.fingerprint(), images=len(dataset), boxes=boxes)
