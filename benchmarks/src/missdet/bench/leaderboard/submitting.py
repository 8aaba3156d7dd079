"""From finished runs to entries on disk."""

import json
import logging
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import polars as pl

from missdet.adapters.declaration import ACCESS
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.track_data import TrackData
from missdet.bench.hashing import digest
from missdet.bench.leaderboard.entry import (
    METADATA,
    MOST_BYTES,
    Credit,
    Entry,
    EntryRun,
    entry_json,
    parse_entry,
    slug,
)
from missdet.bench.leaderboard.packing import pack_detections, unpack_detections
from missdet.bench.leaderboard.scoring import Measured, measure, with_scores
from missdet.bench.leaderboard.series import Series, read_series
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import stored_detections
from missdet.bench.tracks.track import load_track
from missdet.splits import InputError
from missdet.splits.errors import some
from missdet.splits.text import read_bytes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draft:
    """An entry that is ready to be written."""

    folder: Path  # relative to the leaderboard
    entry: Entry
    files: Mapping[str, bytes]


@dataclass
class Drafter:
    """Packs and scores one entry's detections. Runs that share a file share it in the entry."""

    reference: TrackReference
    files: dict[str, bytes] = field(default_factory=dict)
    known: dict[Path, tuple[str, Measured]] = field(default_factory=dict)

    def add(self, run: EntryRun, source: Path, detections: pl.DataFrame) -> EntryRun:
        reference = self.reference
        if source not in self.known:
            name = f"miss{run.missing}-seed{run.seed}.parquet"
            self.files[name] = pack_detections(detections, reference.truth, str(source))
            stored = unpack_detections(self.files[name], reference.truth, str(source))
            self.known[source] = name, measure(stored, reference)
        name, measured = self.known[source]
        gone = reference.split(run.missing).missing_classes
        return with_scores(replace(run, detections=name), measured, reference.classes, gone)

    def draft(self, entry: Entry) -> Draft:
        files = self.files | {METADATA: entry_json(entry)}
        parse_entry(files[METADATA], f"The entry {entry.name!r}")
        if not entry.credit.authors.strip() or not entry.name.strip():
            raise InputError("An entry needs --authors, and a --name that is not blank.")
        for file, content in files.items():
            if len(content) > MOST_BYTES:
                raise InputError(f"{entry.name}: {file} would pass {MOST_BYTES:,} bytes.")
        name = slug(entry.name)[:60] or digest(entry.name)[:6]
        if entry.changes:
            name += f"-{digest(entry.changes)[:6]}"
        if entry.detector != self.reference.track.detector_name:
            name += f"@{entry.detector}"
        return Draft(Path("entries", slug(entry.track), slug(name)), entry, files)


def draft_runs(
    out: Path,
    credit: Credit,
    *,
    data: Path | None = None,
    track: str | None = None,
    methods: Collection[str] = (),
    name: str | None = None,
    commit: str = "",
) -> list[Draft]:
    """An entry for each chain that `out` has scored on test, or for those in `methods`.

    `track` limits them to one track, and can say where a track's file is now. `commit` stands
    in where the runs recorded none, as outside a git checkout.
    """
    chosen = _choose(read_series(out), out, track, methods)
    if name is not None and len({series.first.method for series in chosen}) > 1:
        raise InputError(f"--name fits one method; {out} has {some(chosen)}. Use --methods.")

    @cache
    def load(argument: str) -> tuple[TrackReference, TrackData]:
        reference = TrackReference(load_track(argument), data)
        return reference, TrackData(reference.parts, FileIndex(Output(out).file_index))

    drafts = []
    for series in chosen:
        reference, held = load(track or series.first.track_argument)
        _check(series, reference, held)
        drafter, runs = Drafter(reference), []
        for cell in series.cells:
            run, file = series.run(cell), out / cell.detections
            if run.status == "ok":
                run = drafter.add(run, file, stored_detections(series.out, cell))
            runs.append(run)
        splits = map(reference.split, sorted({run.missing for run in runs}))
        entry = series.entry(runs, reference.classes, reference.test, splits)
        own = replace(credit, paper=credit.paper or entry.credit.paper)
        commits = entry.commits or ((commit,) if commit else ())
        shown = entry.name if name is None else name
        drafts.append(drafter.draft(replace(entry, name=shown, credit=own, commits=commits)))
    return drafts


def _choose(
    found: list[Series], out: Path, track: str | None, methods: Collection[str]
) -> list[Series]:
    names = sorted({series.first.method for series in found})
    if unknown := [name for name in methods if name not in names]:
        raise InputError(f"--methods: {out} has no {some(unknown)}. It has {some(names, 30)}.")
    found = [series for series in found if series.first.method in (methods or names)]
    if track:
        name = load_track(track).name
        if not (found := [series for series in found if series.first.track == name]):
            raise InputError(f"--track: {out} has no such runs on {name}. Leave the option out.")
    if not (chosen := [series for series in found if series.first.on == "test"]):
        raise InputError(f"{out} has only dev scores, which cannot enter. Run with --on test.")
    if dev := len(found) - len(chosen):
        log.warning("Left out %d rows of dev scores.", dev)
    return chosen


def _check(series: Series, reference: TrackReference, held: TrackData) -> None:
    """Refuse runs that did not see exactly the data whose fingerprints the entry will state."""
    remedy = "Submit with the data and the missdet that made the runs, or run them again."
    if series.first.truth != reference.test.fingerprint:
        raise InputError(f"{series} was scored on another test set. {remedy}")
    if series.first.protocol != reference.track.protocol:
        raise InputError(f"{series} was not scored by {reference.track.protocol}. {remedy}")
    scored = [cell for cell in series.cells if cell.status == "ok"]
    for cell in scored:
        if absent := [name for name in cell.stages if name not in series.stages]:
            raise InputError(f"{series} needs {series.out.record_file(absent[0])}. Restore it.")
        gone = reference.split(cell.missing).missing_classes
        kinds = ACCESS[: ACCESS.index(cell.access) + 1]
        kinds = ("source", "oracle") if cell.access == "oracle" else kinds
        allowed = json.loads(json.dumps([held.grant(kind, gone).digests for kind in kinds]))
        for name in cell.stages:
            if series.stages[name].data not in allowed:
                raise InputError(f"{series}: {name} was trained on another split. {remedy}")
    if len({digest(series.settings(cell)) for cell in scored}) > 1:
        raise InputError(
            f"{series}: its runs differ in their settings, so the track or a default changed "
            "between them. Run its whole matrix again, or delete the old records in cells/."
        )
    if len({tuple(series.stages[name].code for name in cell.stages) for cell in scored}) > 1:
        raise InputError(
            f"{series}: the code changed between its runs. Run its whole matrix again, or delete "
            "the old records in cells/."
        )


def write_drafts(drafts: Sequence[Draft], leaderboard: Path, overwrite: bool = False) -> list[Path]:
    """The entries' folders. Nothing is written unless every entry can be."""
    folders = [leaderboard / draft.folder for draft in drafts]
    for draft, folder in zip(drafts, folders, strict=True):
        if folders.count(folder) > 1:
            raise InputError(f"Two entries would be {folder}. Submit them apart, with --name.")
        if folder.exists() and not (overwrite or _holds(folder, draft.files)):
            raise InputError(f"{folder} exists. Choose another --name, or pass --replace.")
    try:
        for draft, folder in zip(drafts, folders, strict=True):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
                (new := Path(scratch, "new")).mkdir()
                for name, content in draft.files.items():
                    (new / name).write_bytes(content)
                if folder.exists():
                    shutil.move(folder, Path(scratch, "old"))
                new.rename(folder)
    except OSError as error:
        raise InputError(f"--leaderboard: cannot write to {leaderboard}: {error}.") from None
    return folders


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    return all((folder / n).is_file() and read_bytes(folder / n) == c for n, c in files.items())
