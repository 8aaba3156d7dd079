"""Which of an output folder's runs may enter the leaderboard."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from operator import attrgetter
from pathlib import Path

from missdet.bench.data.missing_sets import MissingChoice
from missdet.bench.leaderboard.entry import slug
from missdet.bench.leaderboard.series import Series, read_series
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.experiment import DataCheck
from missdet.bench.tracks.track import Track, built_in_tracks, load_track
from missdet.splits import InputError
from missdet.splits.errors import some

log = logging.getLogger(__name__)

_data_keys = attrgetter("parts", "classes", "protocol", "partial")
_split_keys = attrgetter("missing", "rule", "rule_seed")


def chosen_series(
    out: Path, track: str | None, methods: Collection[str], experiment: str | None
) -> list[Series]:
    """Those with test scores that the options leave."""
    found = read_series(out)
    names = sorted({series.first.method for series in found})
    meant = {name: [chain for chain in names if _stands_for(name, chain)] for name in methods}
    if unknown := [name for name, chains in meant.items() if not chains]:
        raise InputError(f"--methods: {out} has no {some(unknown)}. It has {some(names, 30)}.")
    for name, chains in meant.items():
        if len(chains) > 1:
            raise InputError(f"--methods: '{name}' fits several chains. Name them: {some(chains)}.")
    wanted = [chains[0] for chains in meant.values()] or names
    found = [series for series in found if series.first.method in wanted]
    there = sorted({series.first.experiment for series in found})
    if experiment and not (found := [s for s in found if s.first.experiment == experiment]):
        raise InputError(f"--experiment: {out} has no '{experiment}'. It has {some(there, 20)}.")
    # With an experiment chosen, the track's file may have been given another name since.
    if track and not experiment and not (found := [s for s in found if s.first.track == track]):
        raise InputError(
            f"--track: {out} has no such runs on {track}. Leave the option out or, if the track "
            f"was renamed, add --experiment: {some(there, 20)}."
        )
    if not (chosen := [series for series in found if series.first.on == "test"]):
        raise InputError(f"{out} has only dev scores, which cannot enter. Run with --on test.")
    if dev := len(found) - len(chosen):
        log.warning("Left out %d rows of dev scores.", dev)
    return chosen


def _stands_for(name: str, chain: str) -> bool:
    """A bare plug-in, such as `+dcip`, stands for itself on any base."""
    return name in (chain, f"+{chain.partition('+')[2]}")


def eligible(found: list[Series], check: Callable[[Series], DataCheck]) -> list[Series]:
    """Those that saw exactly the data that their entries will state, one experiment a board."""
    boards: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for series in found:
        boards[series.first.track, series.first.detector].append(series)
    chosen = [series for board in boards.values() for series in _one_experiment(board, check)]
    for series in chosen:
        _require_whole(series)
    return chosen


def _one_experiment(board: list[Series], check: Callable[[Series], DataCheck]) -> list[Series]:
    faults = {}
    for series in board:
        if fault := next(filter(None, map(check(series).difference, series.cells)), None):
            remedy = "Name the runs' data with --data, or run them again"
            faults[series.first.experiment] = f"{series} {fault}", remedy
        elif not _has_the_tracks_classes(series.first, check(series).data.track):
            remedy = "Write `missing` or `rule` in a track file of your own, and run that"
            faults[series.first.experiment] = f"{series} has other missing classes", remedy
    fitting = sorted({series.first.experiment for series in board} - faults.keys())
    if not fitting:
        raise InputError("{}. {}.".format(*min(faults.values())))
    if len(fitting) > 1:
        raise InputError(
            f"The runs on {board[0].first.track} are from track files with different settings, or "
            "from different versions of missdet. Choose one --experiment of results.csv: "
            f"{some(fitting, 20)}."
        )
    for experiment, (fault, _) in faults.items():
        log.warning("Left out the experiment %s: %s.", experiment, fault)
    return [series for series in board if series.first.experiment in fitting]


def _has_the_tracks_classes(cell: CellRecord, track: Track) -> bool:
    own, named = MissingChoice.read(track), cell.missing_classes if cell.rule == "named" else ()
    return (cell.rule, cell.rule_seed, named) == (own.rule, own.seed, own.names)


def _require_whole(series: Series) -> None:
    """Leaving out the seeds that are out of date would let their scores choose the others."""
    if series.first.overtaken:
        raise InputError(
            f"{series} has runs that are out of date: {series.first.overtaken}. Run its whole "
            "matrix again, or give those up with `missdet clean --outdated`."
        )
    for cell in series.cells:
        absent = [name for name in cell.stages if name not in series.stages]
        if absent and cell.status == "ok":
            raise InputError(f"{series} needs {series.out.record_file(absent[0])}. Restore it.")
    if series.first.edited:
        log.warning("%s: %s. Give the code that ran with --code.", series, series.first.edited)


def require_built_in_data(reference: TrackReference, data: Path | None) -> None:
    """An entry goes on the board of its track's name, so a built-in name needs its data."""
    track = reference.track
    if slug(track.name) not in built_in_tracks():
        return
    built_in = load_track(slug(track.name))
    if _split_keys(track) != _split_keys(built_in):
        raise InputError(
            f"Your track is named like {built_in.name}, but has other missing classes. "
            "Give its file another name, and submit with --track and --experiment."
        )
    if track.name == built_in.name and _data_keys(track) == _data_keys(built_in):
        return
    try:
        real = TrackReference(built_in, data, index=reference.index)
        same = (real.test, real.split(0), built_in.protocol) == (
            reference.test,
            reference.split(0),
            track.protocol,
        )
        same = same and not real.other_pixels(reference.pixels)
    except InputError:  # its data is not here
        same = False
    if not same:
        raise InputError(
            f"Your track is named like {built_in.name}, but its data is not the built-in one's. "
            "Give its file another name, and submit with --track and --experiment."
        )
