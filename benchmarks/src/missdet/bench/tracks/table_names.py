"""Checking that each `[methods.NAME]` and `[with.NAME]` of a track is for something that exists."""

import logging
from collections.abc import Collection

from missdet.bench.tracks.track import Track, detector_name
from missdet.splits.errors import InputError
from missdet.splits.spelling import same_word, slip_for

log = logging.getLogger(__name__)

_SECTIONS = ("schedule", "augment", "detector", "sizing", "methods", "all")


def check_table_names(track: Track, methods: Collection[str], detectors: Collection[str]) -> None:
    """A table may be for a method or detector in a file that this run lacks, which gets a notice.

    One whose name is a slip for a known one, or that is in the wrong place, would be lost.
    """
    has = f"The track {track.name} has"
    tables = {name: f"[methods.{name}]" for name in track.methods}
    for detector, overlay in track.with_.items():
        tables |= {name: f"[with.{detector}.methods.{name}]" for name in overlay.get("methods", ())}
    for name, table in tables.items():
        if name in methods or name in track.templates:
            continue
        if meant := same_word(name, methods):
            raise InputError(f"{has} {table}. Write [methods.{meant}].")
        if "+" in name:
            raise InputError(
                f"{has} {table}, but settings go by method and not by chain. "
                f"Write [methods.{name.rpartition('+')[2]}]."
            )
        if name.endswith(".py") or ".py:" in name:
            raise InputError(f"{has} {table}. Name the method, and not its file.")
        if name in _SECTIONS:
            remedy = "[schedule]" if name == "all" else f"[{name}]"
            raise InputError(f"{has} {table}, which is no method. For all methods, write {remedy}.")
        if name in detectors:
            raise InputError(f"{has} {table}, which is a detector. Write [with.{name}.schedule].")
        if meant := slip_for(name, methods):
            raise InputError(
                f"{has} {table}. Write [methods.{meant}]; or, for a method of your own by that "
                "name, add its file to --methods or to the track's `rows`."
            )
        log.warning("%s %s, for a method that is not in this run.", has, table)

    for name in track.with_:
        if name in detectors:
            continue
        if name in (*methods, *_SECTIONS):
            raise InputError(f"{has} [with.{name}], but `with` takes a detector's name first.")
        meant = detector_name(name)
        if meant == name:
            meant = same_word(name, detectors) or slip_for(name, detectors)
        if meant:
            raise InputError(f"{has} [with.{name}]. Write [with.{meant}].")
        log.warning("%s [with.%s], for a detector that is not in this run.", has, name)
