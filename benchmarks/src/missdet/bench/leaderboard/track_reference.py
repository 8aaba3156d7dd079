"""A track's test set and splits, on which entries are scored and against which they are checked."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.missing_sets import MissingChoice
from missdet.bench.data.pixels import PixelFacts, differing_sets, pixel_facts
from missdet.bench.data.sets import load_parts
from missdet.bench.data.track_data import TrackData
from missdet.bench.leaderboard.entry import SetFacts, SetName, SplitFacts
from missdet.bench.tracks.track import Track
from missdet.evalkit.counts import boxes_to_find
from missdet.splits import Dataset, InputError, split
from missdet.splits.relabelling import box_counts


class TrackReference:
    """Only `data` and `pixels` read the images. Nothing is written but the user's cache."""

    def __init__(
        self, track: Track, data: Path | None, on: str = "test", index: FileIndex | None = None
    ) -> None:
        if on not in track.parts:
            raise InputError(f"The track {track.name} has no {on} set.")
        self.track = track
        self.parts = load_parts(track, data, Path("generated"), for_training=False)
        self.index = index or FileIndex()
        self.truth = self.parts[on].dataset if on == "test" else self.data.sets[on]
        self.classes = self.truth.classes
        self.test = self._facts(self.truth)
        self.split = cache(self._split)

    @cached_property
    def data(self) -> TrackData:
        return TrackData(self.track, self.parts, self.index, for_training=False)

    @cached_property
    def pixels(self) -> dict[SetName, PixelFacts]:
        names: tuple[SetName, ...] = "source", "target", "test"
        return {name: pixel_facts(self.parts[name], self.index) for name in names}

    @cached_property
    def boxes_to_find(self) -> tuple[int, ...]:
        counts = boxes_to_find(self.truth, self.track.protocol)
        return tuple(counts.get(name, 0) for name in self.classes)

    def other_pixels(self, stated: Mapping[SetName, PixelFacts]) -> list[str]:
        """The sets whose images are not these."""
        return list(differing_sets(self.pixels, stated))

    def _split(self, ratio: int) -> SplitFacts:
        source, target = self.parts["source"].dataset, self.parts["target"].dataset
        choice = replace(MissingChoice.read(self.track), ratios=(ratio,))
        if choice.rule == "rarest":  # as `bench` counts them, without copies of scored images
            (missing,) = choice.sets(self.data.sets["target"])
        else:
            (missing,) = choice.sets(target)
        if missing.ratio != ratio:
            raise InputError(
                f"The track {self.track.name} names its missing classes, so its one ratio is "
                f"miss{missing.ratio}, and not miss{ratio}."
            )
        sets = split(source, target, gone := missing.classes)
        s1, s2, t1, t2 = map(self._facts, (sets.s1, sets.s2, sets.t1, sets.t2))
        return SplitFacts(
            missing=ratio, missing_classes=gone, sets={"S1": s1, "S2": s2, "T1": t1, "T2": t2}
        )

    def _facts(self, dataset: Dataset) -> SetFacts:
        counts = box_counts(dataset)
        boxes = tuple(counts[name] for name in self.classes)
        return SetFacts(fingerprint=dataset.fingerprint(), images=len(dataset), boxes=boxes)
