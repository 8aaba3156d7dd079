"""Checking entries against the data and their own detections. Nothing in an entry is run."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from missdet.bench.leaderboard.entry import METADATA, Entry, EntryRun, read_entry, slug, unpack
from missdet.bench.leaderboard.packing import read_packed
from missdet.bench.leaderboard.scoring import measure, with_scores
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.tracks.track import Track, built_in_tracks, load_track
from missdet.splits import InputError
from missdet.splits.errors import some

_TOLERANCE = 0.0015
"""A step in the last stored digit, which another machine may round the other way."""


@dataclass(frozen=True)
class Verdict:
    folder: Path
    refusal: str | None


def verify(
    folders: Iterable[Path], data: Path | None = None, tracks: Iterable[str] = ()
) -> Iterator[Verdict]:
    """A verdict for each entry. `tracks` are the files of any tracks that are not built in."""
    own = {track.name: track for track in map(load_track, tracks)}
    reference = cache(lambda name: TrackReference(_track(name, own), data))
    for folder in folders:
        try:
            entry = read_entry(folder)
            _check_files(entry, folder)
            _check_data(entry, reference(entry.track))
            _check_pixels(entry, reference(entry.track), built_in=entry.track not in own)
            _check_scores(entry, folder, reference(entry.track))
        except InputError as error:
            yield Verdict(folder, str(error))
        else:
            yield Verdict(folder, None)


def _track(name: str, own: Mapping[str, Track]) -> Track:
    if name in own:
        return own[name]
    if name not in built_in_tracks():
        raise InputError(f"The track {name} is not built in. Name its file with --track.")
    return load_track(name)


def _check_files(entry: Entry, folder: Path) -> None:
    if folder.is_symlink() or slug(folder.name) != folder.name:
        raise InputError(f"Make it a plain folder with a name such as {slug(entry.name)}.")
    listed = {METADATA, ".DS_Store", *(run.detections for run in entry.runs)}
    if strays := sorted({file.name for file in folder.iterdir()} - listed):
        raise InputError(f"An entry holds only its metadata and detections. Remove {some(strays)}.")


def _check_data(entry: Entry, reference: TrackReference) -> None:
    dev = reference.parts.get("dev")
    if entry.test != reference.test and dev and entry.test.fingerprint == dev.dataset.fingerprint():
        raise InputError("It has dev scores. Only test scores can enter.")
    if entry.test != reference.test or entry.classes != reference.classes:
        raise InputError(
            f"It was scored on another test set, of {entry.test.images} images with fingerprint "
            f"{entry.test.fingerprint[:12]}; the track's has {reference.test.images} with "
            f"{reference.test.fingerprint[:12]}. Check both copies of the data."
        )
    if entry.protocol != reference.track.protocol:
        raise InputError(f"It states {entry.protocol}; the track uses {reference.track.protocol}.")
    for stated in entry.splits:
        if stated != (real := reference.split(stated.missing)):
            parts = [name for name, facts in real.sets.items() if stated.sets.get(name) != facts]
            raise InputError(
                f"It has another split at miss{stated.missing}, which differs from the track's in "
                f"{', '.join(parts) or 'the missing classes'}. Check both copies of the data."
            )


def _check_pixels(entry: Entry, reference: TrackReference, built_in: bool) -> None:
    if entry.boxes_to_find not in ((), reference.boxes_to_find):
        raise InputError("Its boxes_to_find were changed. Submit the entry again.")
    if entry.pixels and (other := reference.other_pixels(entry.pixels)):
        raise InputError(
            f"It ran on other images than the track's, in {', '.join(other)}. "
            "Check both copies of the data."
        )
    from_a_file = re.search(r"--track .*?\.toml", entry.command, re.IGNORECASE)
    if not entry.pixels and built_in and from_a_file:
        raise InputError(
            "It ran from a track file of its own, and does not state its images, as format 1 "
            "did not. Submit the entry again."
        )


def _check_scores(entry: Entry, folder: Path, reference: TrackReference) -> None:
    measured = cache(lambda name: measure(read_packed(folder / name, reference.truth), reference))
    for run in entry.runs:
        where = f"miss{run.missing}, seed {run.seed}"
        if bool(run.detections) != bool(run.scores):
            raise InputError(f"{where} needs both scores and detections, or neither.")
        if not run.detections:
            continue
        gone = reference.split(run.missing).missing_classes
        real = with_scores(run, measured(run.detections), reference.classes, gone)
        stated, found = _figures(run, entry), _figures(real, entry)
        for name in found | stated:
            a, b = stated.get(name), found.get(name)
            if a != b and (a is None or b is None or not math.isclose(a, b, abs_tol=_TOLERANCE)):
                raise InputError(
                    f"A score was changed: {where} states {name} = {a}, but its detections "
                    f"give {b}. Submit the entry again."
                )
        if run.draws.keys() != real.draws.keys() or not all(
            np.allclose(unpack(run.draws[name]), unpack(text), 0, 0.015, equal_nan=True)
            for name, text in real.draws.items()
        ):
            raise InputError(f"The draws of {where} were changed. Submit the entry again.")


def _figures(run: EntryRun, entry: Entry) -> dict[str, float | None]:
    classes = {f"AP50 of {name}": ap for name, ap in zip(entry.classes, run.per_class, strict=True)}
    return run.scores | classes
